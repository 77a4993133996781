"""srun as a child: started within the site's limits, tried again if Slurm refuses, and never left behind."""

import contextlib
import math
import os
import re
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from orchestrator.errors import Stopped
from orchestrator.launchers import slurm_client, srun
from orchestrator.launchers.base import POLL_S, Process, ProcessLauncher
from orchestrator.launchers.child import Child
from orchestrator.launchers.slurm_limits import Limits, ports_for
from orchestrator.store import this_process

# Shell for each task, so that the output shows on which hosts the step has begun.
SAY_STARTED = '[ "$SLURM_LOCALID" != 0 ] || echo "# started on $SLURMD_NODENAME"'
TRIES = 3
RETRY_AFTER_S = 1.0
SIGNAL_S = 1  # scancel reaches the live nodes at once, and then waits long for a dead one
_STARTED = re.compile(rb"# started on (\S*)\n")
_CREATED = b"srun: launching "  # with --verbose
_NO_PORT = "all ports in range"
_NODE_FAILED = re.compile(r"(?:Task launch for|Application launch).* failed|timeout waiting for task launch")


@dataclass(frozen=True, eq=False)
class Request:
    argv: Sequence[str]  # srun's options and the command
    hosts: Sequence[str]
    log: Path
    hostfile: str | None = None
    piped: bool = False  # it reads our input
    salloc: Sequence[str] = ()  # the options for a job of its own
    wrapper: Sequence[str] = ()  # goes before srun

    def command(self, name: str) -> list[str]:
        job = ["salloc", "--quiet", f"--job-name={name}", *self.salloc] if self.salloc else []
        return [*job, *self.wrapper, "srun", f"--job-name={name}", *self.argv]


class Srun(Child):
    def __init__(self, request: Request, name: str, env: dict[str, str]) -> None:
        stdin = subprocess.PIPE if request.piped else subprocess.DEVNULL
        super().__init__(request.command(name), request.log, env, stdin)
        self.request, self.name = request, name
        self._read, self._created = 0, False
        self._started_on: set[bytes] = set()

    def created(self) -> bool:
        """The controller has granted the step, so any delay from here on is the nodes'."""
        self._listen()
        return self._created or bool(self._started_on)

    def started(self) -> bool:
        self._listen()
        return len(self._started_on) >= len(self.request.hosts)

    def lacked_a_port(self) -> bool:
        return _NO_PORT in self.output()

    def refused(self) -> bool:
        """It failed before any node was involved."""
        if not self.poll():
            return False
        return self.lacked_a_port() or not (self.created() or _NODE_FAILED.search(self.output()))

    def output(self) -> str:
        return self.request.log.read_text(errors="replace")

    def _listen(self) -> None:
        with self.request.log.open("rb") as file:
            file.seek(self._read)
            lines = b"".join(line for line in file if line.endswith(b"\n"))
        self._read += len(lines)
        self._created |= _CREATED in lines
        self._started_on.update(_STARTED.findall(lines))


class Sruns:
    def __init__(self, launcher: ProcessLauncher, limits: Limits, job: str | None) -> None:
        """Without a `job`, each request must ask for one of its own."""
        self.limits, self.count = limits, 0
        self._launcher, self._job = launcher, job
        self._scratch = tempfile.TemporaryDirectory(prefix="busbw-")
        self._numbers = count(1)
        self._live: list[Srun] = []
        self._next_start = -math.inf
        self._env = {name: value for name, value in os.environ.items() if name not in srun.INHERITED}

    def start(self, request: Request) -> Srun:
        self._wait_for_turn()
        self.count += 1
        env = self._env
        if request.hostfile:
            hostfile = self.scratch_file()
            hostfile.write_text(request.hostfile)
            env = env | {"SLURM_HOSTFILE": str(hostfile)}
        self._live.append(Srun(request, f"busbw@{this_process()}#{self.count}", env))
        return self._live[-1]

    def free_ports(self) -> float:
        self._live = [each for each in self._live if each.poll() is None]
        return self.limits.ports - sum(ports_for(len(each.request.hosts)) for each in self._live)

    def waves(
        self, requests: Sequence[Request], ready: Callable[[Srun], bool], patience_s: float
    ) -> Iterator[list[Srun]]:
        """Yields as many as the ports allow, once each is `ready` or has failed to get there.

        `patience_s` counts from the last sign of progress. The caller ends a wave before it takes the next.
        """
        queue, most = deque(requests), len(requests)
        while queue:
            wave: dict[Request, Srun] = {}
            try:
                if later := self._gather(wave, self._take(queue, most), ready, patience_s):
                    queue.extendleft(reversed(later))
                    most = len(wave)
            except BaseException:
                self._launcher.stop(wave.values())
                raise
            yield list(wave.values())

    def cancel(self, ended: Collection[Process]) -> None:
        """A step outlives an srun that had to be killed, and a job one that was still in its Prolog."""
        ours = [each for each in ended if isinstance(each, Srun)]
        names = {each.name for each in ours if not self._job or each.poll() in (None, 137)}
        if not names:
            return
        which = ["--steps", f"--jobs={self._job}"] if self._job else [f"--user={os.geteuid()}"]
        with contextlib.suppress(Stopped):
            listed = slurm_client.ask("squeue", *which, "--noheader", "--format=%i %j")
            found = (line.partition(" ") for line in listed.splitlines())
            if left := [number for number, _, name in found if name in names]:
                if self._job:
                    slurm_client.ask("scancel", "--signal=KILL", *left, timeout_s=SIGNAL_S)
                else:
                    slurm_client.ask("scancel", *left)

    def scratch_file(self) -> Path:
        return Path(self._scratch.name, str(next(self._numbers)))

    def close(self) -> None:
        self._scratch.cleanup()

    def _gather(
        self, wave: dict[Request, Srun], due: list[Request], ready: Callable[[Srun], bool], patience_s: float
    ) -> list[Request]:
        """Fills `wave`. Returns those that must wait for its ports, because someone else holds some too."""
        later: list[Request] = []
        for attempt in range(TRIES):
            self._pause(RETRY_AFTER_S * attempt)
            for request in due:
                request.log.write_bytes(b"")
                wave[request] = self.start(request)
            self._await([wave[request] for request in due], ready, patience_s)
            refused = [request for request in due if wave[request].refused()]
            for request in refused:
                wave[request].end_input()
                if len(wave) > 1 and wave[request].lacked_a_port():
                    del wave[request]
                    later.append(request)
            # Outside a job, a refusal is the scheduler's answer, and would only be given again.
            if not (due := [request for request in refused if request in wave and self._job]):
                break
        if len(wave) == 1 and (only := next(iter(wave.values()))).lacked_a_port():
            raise Stopped(f"Slurm starts no step: {why_not_started(only.output())}")
        return later

    def _take(self, queue: deque[Request], most: int) -> list[Request]:
        taken = [queue.popleft()]
        free = self.free_ports() - ports_for(len(taken[0].hosts))
        while queue and len(taken) < most and (free := free - ports_for(len(queue[0].hosts))) >= 0:
            taken.append(queue.popleft())
        return taken

    def _await(self, waiting: list[Srun], ready: Callable[[Srun], bool], patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while True:
            still = [each for each in waiting if each.poll() is None and not ready(each)]
            if len(still) < len(waiting):
                waiting, deadline = still, time.monotonic() + patience_s
            if not waiting or time.monotonic() > deadline:
                return
            self._pause(POLL_S * (1 + len(waiting) // 10))

    def _wait_for_turn(self) -> None:
        now, limits = time.monotonic(), self.limits
        self._next_start = max(self._next_start, now - limits.burst / limits.starts_per_s)
        self._next_start += 1 / limits.starts_per_s
        self._pause(self._next_start - now)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._launcher.checkpoint()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.1))
            self._launcher.checkpoint()


def errors_in(output: str) -> list[str]:
    return re.findall(r"^(?:srun|salloc): (?:error|fatal): (.*)$", output, re.MULTILINE)


def why_not_started(output: str) -> str | None:
    """srun's own words for a step that it could not start, and the way out where there is a known one."""
    for error in errors_in(output):
        if _NO_PORT in error:
            return f"{error}. Other sruns on this machine hold the ports; end them, or have SrunPortRange widened"
        if error.startswith("Unable to") or _NODE_FAILED.search(error):
            return error
    return None
