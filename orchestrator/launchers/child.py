"""A launching program, such as srun or mpirun, as a child of this process."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO

from orchestrator.errors import InputError

# Reads "+PID" and "-PID". Its input ends when we do, even by kill -9, and it then ends what we left running.
GUARDIAN = """
while read -r line; do
  if [[ $line == +* ]]; then live[${line:1}]=1; else unset "live[${line:1}]"; fi
done
kill -TERM "${!live[@]}"
"""


@cache
def _guardian() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["bash", "-c", GUARDIAN], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        bufsize=0, start_new_session=True, cwd="/",
    )  # fmt: skip


def _tell_guardian(line: str) -> None:
    pipe = _guardian().stdin
    assert pipe
    with contextlib.suppress(BrokenPipeError):  # Slurm ends it with the job
        pipe.write(f"{line}\n".encode())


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
        self._guarded = True
        _tell_guardian(f"+{self.pid}")

    def poll(self) -> int | None:
        code = self._popen.poll()
        if code is not None and self._guarded:
            self._guarded = False
            _tell_guardian(f"-{self.pid}")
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
        self.poll()
        self.end_input()

    def end_input(self) -> None:
        if self._popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._popen.stdin.close()


def allow_many_files() -> None:
    """Each launch and each connection holds a file open, as does mpirun for each of its hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
