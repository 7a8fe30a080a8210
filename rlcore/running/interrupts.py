"""Holds Ctrl-C and SIGTERM back until the step under way is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import Any

_IMPATIENCE_SECONDS = 1.0  # launchers forward a signal that the terminal has just sent too


class Interrupts:
    """Signals that have come, for a loop to look at between its steps."""

    def __init__(self) -> None:
        self.pending: dict[int, float] = {}
        """When each undelivered signal came."""
        self._in_step = False
        self._previous: dict[int, Any] = {}

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Mark a block that may hang, and that a repeated signal may therefore break off."""
        self._in_step = True
        try:
            yield
        finally:
            self._in_step = False

    @contextmanager
    def holding(self, numbers: tuple[int, ...]) -> Iterator[None]:
        """Hold these signals back. Only the main thread gets signals, or may handle them."""
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in numbers}
            self._previous = {n: h for n, h in handlers.items() if h not in (None, signal.SIG_IGN)}
        self._install()
        try:
            yield
        finally:
            self._release()

    def deliver(self) -> None:
        """Give the waiting signals their usual effect. If their handlers return, hold on."""
        self._release()
        self._install()

    def _install(self) -> None:
        for number in self._previous:
            signal.signal(number, self._hold)

    def _release(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        waiting = list(self.pending)
        self.pending.clear()
        for number in sorted(waiting, reverse=True):  # SIGTERM first, as Ctrl-C raises
            signal.raise_signal(number)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        first = self.pending.setdefault(number, monotonic())
        if self._in_step and monotonic() - first > _IMPATIENCE_SECONDS:
            self.deliver()  # the step hangs, and the user has asked again
