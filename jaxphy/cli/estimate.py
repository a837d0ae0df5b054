"""`jaxphy estimate`."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from jaxphy._files.text import printable
from jaxphy.cli.outputs import PLOT_SUFFIXES, check_output, save_plot, warn

if TYPE_CHECKING:
    from jaxphy.nr.files.settings import Settings
    from jaxphy.nr.files.settings_sources import Source

_WORDS = ("delay", "hopping")  # Every other flag of text is a list of integers.
_MMSE_KEYS = ("delay", "delay_width", "delay_center", "noise_var")


def _in_panel(panel: str, text: str, **options: Any) -> Any:
    return Option(help=text, rich_help_panel=panel, show_default=False, **options)


_raw = functools.partial(_in_panel, "Raw buffer")
_allocation = functools.partial(_in_panel, "Allocation")
_list = functools.partial(_allocation, metavar="N,N...")
_filter = functools.partial(_in_panel, "Filter, for --method mmse")


def estimate(
    context: Context,
    grid: Annotated[Path, Argument(help="The received slot: .npy, .npz, .mat, HDF5 or raw.")],
    out: Annotated[Path | None, Option(help="The .npz file to write, with the key h.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the estimate: .png, .svg or .pdf.")] = None,
    key: Annotated[str | None, Option(help="The grid's name in the file.")] = None,
    axes: Annotated[
        str | None,
        Option(
            help="The grid's axis order. Default: antenna,symbol,subcarrier, or for a .mat that "
            "fits no other, subcarrier,symbol,antenna, which is also pyAerial's."
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="A JSON or TOML file of settings.")] = None,
    method: Annotated[
        str | None,
        Option(
            help="auto, which designs its filters from the slot; mmse, as in cuPHY; or adaptive, "
            "which also learns the channel's motion. Default: auto, or mmse with a filter setting."
        ),
    ] = None,
    implementation: Annotated[str, Option(help="auto, xla or pallas.")] = "auto",
    shape: Annotated[
        str | None,
        _raw("Read cuPHY's raw bytes, of sizes subcarrier,symbol,antenna.", metavar="N,N..."),
    ] = None,
    dtype: Annotated[
        str | None, _raw("complex_float16 (default), complex64, or complex_int8, 16 or 32.")
    ] = None,
    strides: Annotated[
        str | None,
        _raw("In elements. Default: the first axis fastest, tight or padded.", metavar="N,N..."),
    ] = None,
    dmrs_symbols: Annotated[str | None, _list("The DM-RS symbols, from 0. No default.")] = None,
    dmrs_length: Annotated[int | None, _allocation("1 (default), or 2 for pairs.")] = None,
    config_type: Annotated[int | None, _allocation("DM-RS type 1 (default) or 2.")] = None,
    num_cdm_groups_without_data: Annotated[int | None, _allocation("Default 2.")] = None,
    transform_precoding: Annotated[bool | None, _allocation("DFT-s-OFDM. Default off.")] = None,
    hopping: Annotated[str | None, _allocation("none (default), group or sequence.")] = None,
    ports: Annotated[str | None, _list("The port of each layer. Default 0.")] = None,
    layers_per_ue: Annotated[str | None, _list("Default: one UE has them all.")] = None,
    prg_size: Annotated[int | None, _allocation("PRBs to a precoder. Default: all.")] = None,
    start_prb: Annotated[int | None, _allocation("Default: where the grid begins.")] = None,
    num_prb: Annotated[int | None, _allocation("Default: the rest of the grid.")] = None,
    grid_start_prb: Annotated[int | None, _allocation("The grid's first PRB. Default 0.")] = None,
    start_symbol: Annotated[int | None, _allocation("Of the PUSCH. Default 0.")] = None,
    num_symbols: Annotated[int | None, _allocation("Default: the rest of the slot.")] = None,
    slot_number: Annotated[int | None, _allocation("The slot in the frame. Default 0.")] = None,
    n_id: Annotated[str | None, _list("Scrambling identity, or one a layer. Default 0.")] = None,
    n_scid: Annotated[str | None, _list("0 (default) or 1, or one a layer.")] = None,
    subcarrier_spacing_khz: Annotated[float | None, _allocation("Default 30.")] = None,
    delay: Annotated[str | None, _filter("tracked (default) or fixed.")] = None,
    delay_width: Annotated[float | None, _filter("In seconds. Default 1e-6.")] = None,
    delay_center: Annotated[float | None, _filter("In seconds. Default 7/16 of the width.")] = None,
    noise_var: Annotated[float | None, _filter("Relative to the channel. Default 1e-3.")] = None,
) -> None:
    """Estimate the channel of a received PUSCH slot.

    Flags override the --config file, which overrides a config entry in the grid's file.
    """
    if out:
        check_output("--out", out, (".npz",), inputs=(grid, config))
    if plot:
        check_output("--plot", plot, PLOT_SUFFIXES, inputs=(grid, config))

    import numpy as np

    from jaxphy import nr
    from jaxphy._core import checks
    from jaxphy.cli.estimate_report import print_adaptive, print_allocation, print_auto, print_mmse
    from jaxphy.nr.files.buffers import read_raw_grid
    from jaxphy.nr.files.grids import write_estimate
    from jaxphy.nr.files.settings_sources import Source
    from jaxphy.nr.grid.numerology import SUBCARRIERS_PER_PRB
    from jaxphy.plot import channel_estimate

    if method is not None:
        checks.choice("--method", method, ("auto", "mmse", "adaptive"))
    if shape is None and (dtype or strides):
        raise ValueError("--dtype and --strides describe a raw buffer, which also needs --shape")
    if shape is None:
        rx_grid, embedded = _read_arrays(grid, key, axes)
    elif key is not None:
        raise ValueError("--shape is for a raw buffer, which has no --key; pass one or the other")
    else:
        steps = None if strides is None else _integers("strides", strides)
        rx_grid = read_raw_grid(grid, _integers("shape", shape), dtype, axes, steps)
        embedded = Source(str(grid), {})
    settings, for_filters = _gather_settings(embedded, config, context.params)
    method = method or ("mmse" if for_filters else "auto")
    group = settings.group(num_grid_prb=rx_grid.shape[-1] // SUBCARRIERS_PER_PRB)
    options: Any = {"grid_start_prb": settings.grid_start_prb, "implementation": implementation}
    options["subcarrier_spacing"] = settings.subcarrier_spacing
    result: nr.AdaptiveEstimate | nr.AutoEstimate | nr.ChannelEstimate
    if method == "adaptive":
        result = nr.estimate_adaptive(rx_grid, group, **options)
    elif method == "mmse":
        filters = settings.filters()
        result = nr.estimate_channel(rx_grid, group, filters, delay=settings.delay, **options)
    else:
        result = nr.estimate_channel(rx_grid, group, **options)

    h = np.asarray(result.h)
    if embedded.ignored:
        warn(embedded.ignored)
    _warn_of_idle_settings(settings, method, for_filters)
    if not np.isfinite(h).all():
        warn("the estimate is not finite everywhere: the pilots hold NaN or infinity")
    elif not h.any():
        warn("the estimate is all zeros: nothing was received on these DM-RS symbols and PRBs")
    elif isinstance(result, nr.AutoEstimate) and not result.detected.any():
        warn("no UE was detected; check the allocation, the ports, n_id and slot_number")
    if out:
        write_estimate(out, result)
    if plot:
        first_pilots = group.dmrs.symbols[0] if method == "adaptive" else 0
        draw = functools.partial(channel_estimate, position=first_pilots)
        save_plot(plot, draw, h.reshape(-1, *h.shape[-4:])[0])
    print_allocation(group)
    if isinstance(result, nr.AdaptiveEstimate):
        print_adaptive(result)
    elif isinstance(result, nr.AutoEstimate):
        print_auto(result)
    else:
        print_mmse(result, settings.delay)
    for path in filter(None, (out, plot)):
        print(f"Saved {printable(path)}")
    if not (out or plot):
        warn("nothing was saved; pass --out H.npz to keep the estimate")


def _warn_of_idle_settings(settings: "Settings", method: str, for_filters: list[str]) -> None:
    if method != "mmse" and for_filters:
        warn(f"--method {method} designs its own filters, and ignores {', '.join(for_filters)}")
    elif settings.delay == "tracked" and settings.delay_center is not None:
        warn("delay_center has no effect on a tracked delay; pass --delay fixed to use it")


def _read_arrays(path: Path, key: str | None, axes: str | None) -> tuple[Any, "Source"]:
    """Return the grid, and the settings in the file's config entry."""
    from jaxphy._files.arrays import UnknownFormatError, open_arrays
    from jaxphy.nr.files.grids import read_grid
    from jaxphy.nr.files.settings_sources import embedded_settings

    try:
        with open_arrays(path) as file:
            return read_grid(file, key, axes), embedded_settings(file)
    except UnknownFormatError as error:
        raise ValueError(f"{error}; a raw buffer needs --shape") from None


def _gather_settings(
    embedded: "Source", config: Path | None, flags: dict[str, Any]
) -> tuple["Settings", list[str]]:
    """Also return the keys among them that describe a filter."""
    from jaxphy.nr.files.settings import FIELDS, Settings
    from jaxphy.nr.files.settings_sources import Source, combine, read_settings

    values = {name: flags[name] for name in FIELDS}
    for name, value in values.items():
        if isinstance(value, str) and name not in _WORDS:
            values[name] = _integers(name, value)
    from_file = [read_settings(config)] if config else []
    given = combine(embedded, *from_file, Source("the flags", values))
    if "dmrs_symbols" not in given:
        raise ValueError(
            f"found no dmrs_symbols for {flags['grid']}; give the allocation with flags (such as "
            "--dmrs-symbols 2,11 --ports 0,1 --n-id 41), with --config, or in a config entry"
            + (f" ({embedded.ignored})" if embedded.ignored else "")
        )
    return Settings(**given), [key for key in _MMSE_KEYS if key in given]


def _integers(name: str, text: str) -> list[int]:
    if not re.fullmatch(r"\s*-?\d+([,\s]+-?\d+)*\s*", text):
        flag = "--" + name.replace("_", "-")
        raise ValueError(f"{flag} must be integers with commas between, such as 0,1, got {text!r}")
    return [int(number) for number in re.findall(r"-?\d+", text)]
