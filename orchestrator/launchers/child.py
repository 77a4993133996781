"""A launching program, such as srun or mpirun, as a child of this process."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from orchestrator.errors import InputError


class Child:
    """A `Process` on this machine."""

    def __init__(
        self,
        argv: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        stdin: IO[bytes] | int = subprocess.DEVNULL,  # subprocess.PIPE allows `send`
        stdout: IO[bytes] | None = None,  # where it is not to go to the log
    ) -> None:
        with log.open("ab") as output:
            try:
                # Its own session: Ctrl-C reaches us alone, and we end the ranks in good order.
                self._popen = subprocess.Popen(
                    argv,
                    stdin=stdin,
                    stdout=stdout or output,
                    stderr=output,
                    env=env,
                    start_new_session=True,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(f"cannot start {argv[0]}: {error.strerror}") from None
        self.pid = self._popen.pid

    def poll(self) -> int | None:
        code = self._popen.poll()
        return 128 - code if code is not None and code < 0 else code

    def send(self, data: bytes) -> None:
        assert self._popen.stdin, "not started as interactive"
        with contextlib.suppress(BrokenPipeError):  # poll() tells how it ended
            self._popen.stdin.write(data)
            self._popen.stdin.flush()

    def terminate(self) -> None:
        self._popen.terminate()

    def reap(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(max(deadline - time.monotonic(), 0))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(1)
        if self._popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._popen.stdin.close()
