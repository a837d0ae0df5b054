"""TS 38.212 Tables 5.3.1.2-1, 5.3.3.3-1 and 5.4.1.1-1.

The values are those of python_5gtoolbox and of NVIDIA Aerial's 5GModel, which agree.
"""

import functools

import numpy as np

from jaxphy._files.tables import table


@functools.cache
def code_table(name: str) -> np.ndarray:
    """int32 `[row, column]`, without the column that numbers the rows."""
    return np.array([list(row.values())[1:] for row in table(__package__, name)], np.int32)
