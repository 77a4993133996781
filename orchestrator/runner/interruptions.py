"""Signals and `busbw cancel`, turned into `Stopped` at the next point where it is safe to stop."""

import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from orchestrator.errors import Stopped

REASONS = {
    signal.SIGINT: "interrupted by Ctrl-C",
    signal.SIGHUP: "its terminal was closed",
    signal.SIGTERM: "it was told to end (SIGTERM)",
    signal.SIGUSR2: "it was told to end (SIGUSR2)",
}
CANCELLED = "cancelled by `busbw cancel`"
LOOK_EVERY_S = 0.25  # the folder may be on a shared file system


class Interruptions:
    def __init__(self, cancel_file: Path) -> None:
        self.signal: int | None = None
        self._cancel_file = cancel_file
        self._next_look = 0.0

    def checkpoint(self) -> None:
        if self.signal is not None:
            raise Stopped(REASONS[signal.Signals(self.signal)])
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_S
            if self._cancel_file.exists():
                raise Stopped(CANCELLED)

    @contextmanager
    def listening(self) -> Iterator["Interruptions"]:
        # A signal that is ignored, as under nohup, stays so.
        wanted = [number for number in REASONS if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._note) for number in wanted}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = self.signal or number
        if number == signal.SIGHUP:  # printing to a terminal that is gone would fail the clean-up
            with Path(os.devnull).open("wb") as nowhere:
                for stream in filter(lambda stream: not _is_file(stream), (1, 2)):
                    os.dup2(nowhere.fileno(), stream)


def _is_file(descriptor: int) -> bool:
    return stat.S_ISREG(os.fstat(descriptor).st_mode)
