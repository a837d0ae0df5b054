"""Nested dicts of arrays, saved as each program would."""

import h5py
import numpy as np
import scipy.io


def records(grid, real, imag, dtype):
    joined = np.empty(grid.shape, [(real, dtype), (imag, dtype)])
    joined[real], joined[imag] = grid.real, grid.imag
    return joined


def save_hdf5(
    path, content, userblock_size=0, store=lambda group, name, x: group.update({name: x})
):
    def fill(group, fields):
        for name, value in fields.items():
            if isinstance(value, dict):
                fill(group.create_group(name), value)
            else:
                store(group, name, value)

    with h5py.File(path, "w", userblock_size=userblock_size) as file:
        fill(file, content)


def save_v73(path, content):
    def store(group, name, value):
        if isinstance(value, str):
            group[name] = np.array([[ord(c)] for c in value], np.uint16)
            group[name].attrs["MATLAB_class"] = np.bytes_("char")
            return
        value = np.atleast_2d(value).T
        group[name] = records(value, "real", "imag", "f8") if value.dtype.kind == "c" else value

    save_hdf5(path, content, 512, store)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_npz(path, content):
    with open(path, "wb") as file:
        np.savez(file, **content)


MATLAB = {"v7": lambda path, x: scipy.io.savemat(path, x, appendmat=False), "v7.3": save_v73}
NESTED = MATLAB | {"hdf5": save_hdf5}
ALL = NESTED | {"npz": save_npz}
