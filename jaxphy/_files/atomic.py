"""Files that appear whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Refuse what `open` would: replacing a file needs only its folder's permission."""
    if path.is_file():
        os.close(os.open(path, os.O_WRONLY))
    elif path.exists():
        raise ValueError(f"cannot write {path}: it exists and is not a regular file")


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. On failure `path` is left as it was."""
    check_writable(path)
    target = path.resolve()  # Write through a symbolic link, not over it.
    draft = target.with_name(f".jaxphy-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
