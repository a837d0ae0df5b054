"""The check of a file name that is a call's first argument."""

import os
from pathlib import Path


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must be a file name, got {type(path).__name__}; it comes first")
    return Path(path)
