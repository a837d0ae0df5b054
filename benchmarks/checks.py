"""A wrong result is never timed."""

from typing import Any

import numpy as np


def require(right: Any, what: str) -> None:
    if not np.all(right):
        raise SystemExit(f"wrong result: {what}")
