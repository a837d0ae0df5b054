"""Standard error, for messages that must not cost a result."""

import os
import sys
from collections.abc import Callable
from typing import Any


class _Stderr:
    """Drops what it is given once its terminal has closed, where `sys.stderr` would raise."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        self._attempt(lambda: sys.stderr.write(text))

    def flush(self) -> None:
        self._attempt(sys.stderr.flush)

    def _attempt(self, action: Callable[[], Any]) -> None:
        try:
            action()
        except OSError:
            # Python flushes once more as it exits, and a failure then would change the status.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), sys.stderr.fileno())


stderr: Any = _Stderr()
