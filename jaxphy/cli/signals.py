"""Ending a long command without losing its results."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Ended(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextlib.contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Let `kill` and a closed terminal act as Ctrl-C, unless they are ignored, as by `nohup`."""

    def end(signal_number: int, _: Any) -> None:
        raise _Ended(signal_number)

    with contextlib.ExitStack() as handlers:
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                handlers.callback(signal.signal, number, signal.signal(number, end))
        yield


def exit_status(interrupt: KeyboardInterrupt) -> int:
    return 128 + (interrupt.signal_number if isinstance(interrupt, _Ended) else signal.SIGINT)
