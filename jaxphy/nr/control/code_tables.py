"""TS 38.212 Tables 5.3.1.2-1, 5.3.3.3-1 and 5.4.1.1-1.

The values are those of python_5gtoolbox and of NVIDIA Aerial's 5GModel, which agree.
"""

import functools
from importlib import resources

import numpy as np


@functools.cache
def code_table(name: str) -> np.ndarray:
    """int32 `[row, column]`, without the column that numbers the rows."""
    lines = resources.files(__package__).joinpath(f"{name}.csv").read_text("utf-8").splitlines()
    return np.loadtxt(lines, np.int32, delimiter=",", skiprows=1)[:, 1:]
