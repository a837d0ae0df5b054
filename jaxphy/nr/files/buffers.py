"""A received grid from a raw dump of a cuPHY tensor."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxphy import tensor
from jaxphy._core import checks
from jaxphy._files import arrays
from jaxphy.nr.files.axes import MAX_LIKELY_ANTENNAS, is_slot, parse_axes
from jaxphy.nr.grid.layouts import AERIAL_GRID_AXES, GRID_AXES
from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB, SYMBOLS_PER_SLOT
from jaxphy.tensor import elements
from jaxphy.tensor.descriptor import span

_TYPES = (*elements.PAIR_TYPES, "complex64")
_CUPHY_ROW_ALIGNMENT = 128


def read_raw_grid(
    path: Path,
    shape: Sequence[int],
    dtype: str | None,
    axes: str | None,
    strides: Sequence[int] | None,
) -> np.ndarray:
    """Return complex64 `[..., antenna, symbol, subcarrier]` from little-endian bytes.

    Without `strides` the first axis is fastest, and the file's size tells whether rows are padded.
    """
    dtype = "complex_float16" if dtype is None else dtype
    checks.choice("--dtype", dtype, _TYPES)
    names = _name_axes(shape, axes)
    described = tensor.Descriptor(shape, dtype, names, strides)
    batch = [name for name in reversed(names) if name not in GRID_AXES]
    order = [*batch, *(name for name in GRID_AXES if name in names)]
    sizes = dict(zip(names, shape, strict=True))
    misread = f"--shape {_listed(shape)} is read as {_listed(names)}"
    if not is_slot(sizes["symbol"], sizes["subcarrier"]) or 0 in shape:
        raise ValueError(
            f"{misread}; expected {SYMBOLS_PER_SLOT} symbols and a multiple of "
            f"{SUBCARRIERS_PER_PRB} subcarriers"
        )
    if axes is None and sizes.get("antenna", 1) > MAX_LIKELY_ANTENNAS:
        raise ValueError(
            f"{misread}, which makes {sizes['antenna']} antennas; list the fastest axis first, or "
            "confirm that with --axes"
        )

    if strides is not None:
        layouts = [described]
    elif order == names[::-1]:
        layouts = [described.column_major(row_alignment=n) for n in (1, _CUPHY_ROW_ALIGNMENT)]
    else:
        raise ValueError(f"--axes {axes} is not cuPHY's order, so give its --strides too")
    layout = _matching(path, layouts).transpose(order)
    buffer = np.fromfile(path, elements.part_type(dtype).newbyteorder("<"))
    grid = tensor.unpack(buffer, layout)
    grid = checks.join_pairs(grid) if dtype in elements.PAIR_TYPES else grid
    return np.asarray(grid if "antenna" in layout.axes else grid[..., None, :, :])


def _name_axes(shape: Sequence[int], axes: str | None) -> list[str]:
    """In cuPHY's order, further axes come last."""
    usual = [*AERIAL_GRID_AXES, *["batch"] * len(shape)][: max(len(shape), 2)]
    names = usual if axes is None else parse_axes(axes)
    if len(names) != len(shape):
        raise ValueError(f"--shape needs a size for each of {_listed(names)}, got {_listed(shape)}")
    return [f"batch {i}" if name == "batch" else name for i, name in enumerate(names)]


def _matching(path: Path, layouts: Sequence[tensor.Descriptor]) -> tensor.Descriptor:
    if arrays.reader_for(path):
        raise ValueError(f"{path} describes its own arrays; --shape is for raw buffers only")
    num_bytes = path.stat().st_size
    if num_bytes > arrays.MAX_ARRAY_BYTES:
        raise ValueError(
            f"{path} is over the limit of {arrays.MAX_ARRAY_BYTES // 2**30} GiB; split the file"
        )
    for layout in layouts:
        if num_bytes in (layout.num_bytes, span(layout) * elements.item_bytes(layout.dtype)):
            return layout
    sizes = " or ".join(dict.fromkeys(f"{layout.num_bytes:,}" for layout in layouts))
    raise ValueError(
        f"{path} has {num_bytes:,} bytes, but such a tensor of {layouts[0].dtype} takes {sizes}; "
        "check --shape, --dtype and --strides"
    )


def _listed(values: Sequence[object]) -> str:
    return ",".join(map(str, values))
