"""A log that a full disk cut short would read as a failed trial, and a probe's as a hung rank."""

import errno
import os
import shutil
import time

from orchestrator.store import Run

LEAST_FREE_BYTES = 256 * 2**10
LOOK_EVERY_S = 2.0  # the folder may be on a shared file system


class Disk:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._next_look = time.monotonic() + LOOK_EVERY_S

    def checkpoint(self) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_S
            self.require_room()

    def require_room(self) -> None:
        """Raises the OSError of a write that fails."""
        if shutil.disk_usage(self._run.path).free < LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        try:  # a quota shows only to a write
            self._run.write_test_file.write_bytes(os.urandom(4096))
        finally:
            self._run.write_test_file.unlink(missing_ok=True)
