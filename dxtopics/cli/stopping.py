"""Ctrl-C, a scheduler's SIGTERM and a closed terminal all stop a command in the same way."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A launcher passes on a signal that the whole process group has had already. That echo must not cut the saving short.
_ECHO_SECONDS = 2.0


@contextmanager
def stopped_by_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt at a signal, so that work is saved and drafts removed. Then exit as a shell expects."""
    received: list[tuple[int, float]] = []

    def interrupt(number: int, _frame: object) -> None:
        if not received or time.monotonic() > received[-1][1] + _ECHO_SECONDS:
            received.append((number, time.monotonic()))
            raise KeyboardInterrupt

    # A signal that the caller ignores, as nohup does, stays ignored.
    before = {
        number: signal.signal(number, interrupt) for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        # Libraries turn an interrupt into errors of their own, so the signal decides how the command ends.
        if received:
            print(f"Stopped by {signal.Signals(received[0][0]).name}.", file=sys.stderr)
            sys.exit(128 + received[0][0])
