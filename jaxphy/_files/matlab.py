"""MATLAB's files: up to version 7 through SciPy, and version 7.3, which is HDF5, through h5py.

Arrays keep every axis, in the order that MATLAB shows. That rules out the packages that read both
versions: they drop axes of length 1, or load a whole variable before its size can be checked.
"""

import contextlib
import functools
from typing import IO, Any

import numpy as np

from jaxphy._files import hdf5
from jaxphy._files.entries import Entry, Record, Stored, UnreadableError, unreadable

_NOT_PLAIN = "a MATLAB {}; save numbers as a full array, text as 'char', and one struct at a time"


def v7_entries(file: IO[bytes], _: contextlib.ExitStack) -> dict[str, Entry]:
    import scipy.io

    def load(name: str) -> Entry:
        file.seek(0)
        return _v7_entry(scipy.io.loadmat(file, variable_names=[name])[name])

    def entry(name: str, shape: tuple[int, ...], kind: str) -> Entry:
        loaded: Any = functools.cache(functools.partial(load, name))
        if kind == "struct" and shape == (1, 1):
            return Record(lambda: loaded().fields() if isinstance(loaded(), Record) else {})
        if kind in ("struct", "cell"):
            return unreadable(_NOT_PLAIN.format(f"{kind} array"))
        # The header gives a class, but not whether it is complex.
        return Stored(shape, 8 if kind == "single" else 16, lambda: loaded().load())

    return {variable[0]: entry(*variable) for variable in _v7_variables(file)}


def _v7_variables(file: IO[bytes]) -> list[tuple[str, tuple[int, ...], str]]:
    import scipy.io

    with contextlib.suppress(TypeError):
        return scipy.io.whosmat(file)
    # SciPy cannot list a string or an object, such as a carrier's settings. Pass over those.
    variables = []
    for _, alone in scipy.io.matlab.varmats_from_mat(file):
        with contextlib.suppress(TypeError):
            variables += scipy.io.whosmat(alone)
    return variables


def _v7_entry(value: Any) -> Entry:
    if type(value) is not np.ndarray:
        return unreadable(_NOT_PLAIN.format("string, object or sparse matrix"))
    if value.dtype.names and value.size == 1:
        return Record(lambda: {name: _v7_entry(value[name].item()) for name in value.dtype.names})
    if value.dtype.names:
        return unreadable(_NOT_PLAIN.format("struct array"))
    if value.dtype.hasobject:
        return _cell([_v7_entry(item) for item in value.flat])
    return Stored(value.shape, value.itemsize, lambda: value)


def v73_entries(file: IO[bytes], stack: contextlib.ExitStack) -> dict[str, Entry]:
    root = hdf5.open_root(file, stack)
    # Names with a # hold what cells and objects refer to.
    return {name: _v73_entry(x, root) for name, x in hdf5.members(root) if name[0] != "#"}


def _v73_entry(node: Any, *above: Any) -> Entry:
    import h5py

    kind = np.array(node.attrs.get("MATLAB_class", ""), str).item()
    if "MATLAB_object_decode" in node.attrs or "MATLAB_sparse" in node.attrs:
        return unreadable(_NOT_PLAIN.format("string, object or sparse matrix"))
    if isinstance(node, h5py.Group):
        line = node, *above
        return Record(lambda: {name: _v73_entry(x, *line) for name, x in hdf5.members(*line)})
    if node.attrs.get("MATLAB_empty"):  # The dataset then holds the array's sizes.
        return Stored((0, 0), 0, lambda: np.zeros((0, 0)))
    if h5py.check_ref_dtype(node.dtype):
        if kind != "cell":
            return unreadable(_NOT_PLAIN.format("struct array"))
        return Stored((), 8 * node.size, lambda: _v73_cell(node).load())
    if kind == "char":
        return Stored(
            (), 2 * node.size, lambda: node[()].astype("<u2").tobytes().decode("utf-16le")
        )
    return Stored(node.shape[::-1], node.dtype.itemsize, lambda: node[()].T)


def _v73_cell(node: Any) -> Stored:
    return _cell([_v73_entry(node.file[reference]) for reference in node[()].T.flat])


def _cell(items: list[Any]) -> Stored:
    """A cell of single values, such as {0, 1} or {'group'}, stands for their list."""

    def load() -> np.ndarray:
        if any(isinstance(item, Record) or np.prod(item.shape) != 1 for item in items):
            raise UnreadableError(_NOT_PLAIN.format("cell array"))
        return np.array([np.ravel(item.load())[0] for item in items])

    return Stored((len(items),), 8, load)
