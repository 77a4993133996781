"""What a launcher is: the thing that starts ranks on hosts."""

import math
import shlex
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from orchestrator.config.inventory import Inventory
from orchestrator.model import TIMED_OUT, Step

POLL_S = 0.005


@dataclass(frozen=True, slots=True)
class Launch:
    """One MPI job: a rank of `argv` for each listed GPU on each host, hosts in the order given."""

    id: str
    hosts: tuple[str, ...]
    gpus: tuple[int, ...]
    argv: tuple[str, ...]
    env: Mapping[str, str]
    log: Path
    unset: tuple[str, ...] = ()  # variables that must not reach the ranks from the user's shell
    on_gpus: bool = True  # False for host-memory ranks, which `gpus` only counts
    amd: bool = False

    def rank_command(self) -> list[str]:
        """What each rank runs.

        Settings go through `env`, because that is the one way that reaches every rank under every
        launcher, keeps commas, and wins over a container image's own variables.
        """
        env = dict(self.env)
        if self.on_gpus:
            # nccl-tests takes the Nth visible GPU for a host's Nth rank.
            env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
            if self.gpus != tuple(range(len(self.gpus))):
                env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self.gpus))
                if self.amd:  # ROCR_VISIBLE_DEVICES is left to the scheduler: it would filter a second time
                    env["HIP_VISIBLE_DEVICES"] = env["CUDA_VISIBLE_DEVICES"]
        unset = [word for name in self.unset for word in ("-u", name)]
        return ["env", *unset, *(f"{name}={value}" for name, value in env.items()), *self.argv]


@dataclass(frozen=True)
class Replies:
    """What a script printed on each host, and why the other hosts gave nothing."""

    output: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class Process(Protocol):
    """A launch under way. Its output, both streams, is appended to its log as it comes."""

    def poll(self) -> int | None:
        """The exit code, or None while it runs."""

    def send(self, data: bytes) -> None:
        """Writes to rank 0's standard input, if it was started with `interactive`."""

    def terminate(self) -> None:
        """Asks every rank to end, and returns at once."""

    def reap(self, deadline: float) -> None:
        """Waits until `deadline` on the monotonic clock, then forces what is left of our own ranks."""


class Launcher(ABC):
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        # Called again and again during any wait. The runner makes it raise when the run is cancelled.
        self.checkpoint: Callable[[], None] = lambda: None
        self.say: Callable[[str], None] = partial(print, file=sys.stderr)

    @abstractmethod
    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        """Starts the launches together, and ends whatever still runs after `timeout_s`."""

    @abstractmethod
    def script(self, launch: Launch, timeout_s: float) -> str:
        """Bash that repeats one launch by hand, and prints its output."""

    def shell(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        """Runs a bash script once on each host, all at once. Empty where a launcher cannot."""
        return Replies()

    def prepare(self) -> None:  # noqa: B027
        """Work to be done once, before any trial's clock runs."""

    def require_service(self) -> None:  # noqa: B027
        """Raises `Stopped` if the launcher itself is going away: trials that fail then say nothing of nodes."""

    def close(self) -> None:  # noqa: B027
        """Frees connections."""


class ProcessLauncher(Launcher):
    """A launcher whose launches we watch ourselves, and which can keep a probe running."""

    grace_s = 10.0  # between asking ranks to end and forcing them

    @abstractmethod
    def start(self, launch: Launch, interactive: bool = False) -> Process: ...

    def room(self) -> float:
        """How many more launches on all the hosts may be up at once."""
        return math.inf

    def why_not_started(self, output: str) -> str | None:
        """The reason, if a launch's output shows that the launcher itself failed."""
        return None

    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        return self.watch([(launch.id, partial(self.start, launch)) for launch in launches], timeout_s)

    def watch(
        self,
        starts: Iterable[tuple[str, Callable[[], Process]]],
        timeout_s: float,
        grace_s: float | None = None,
    ) -> dict[str, Step]:
        """The watchdog: starts each named process, and leaves none running however it ends."""
        running: dict[str, tuple[Process, float]] = {}
        steps: dict[str, Step] = {}
        epoch = time.time() - time.monotonic()

        def ended(code: int, began: float) -> Step:
            now = time.monotonic()
            return Step(code, now - began, started=epoch + began, ended=epoch + now)

        try:
            for name, start in starts:
                self.checkpoint()
                running[name] = start(), time.monotonic()
            deadline = time.monotonic() + timeout_s
            while True:
                for name, (process, began) in list(running.items()):
                    if (code := process.poll()) is not None:
                        steps[name] = ended(code, began)
                        del running[name]
                self.checkpoint()
                if not running or time.monotonic() > deadline:
                    return steps | {name: ended(TIMED_OUT, began) for name, (_, began) in running.items()}
                time.sleep(POLL_S * (1 + len(running) // 100))
        finally:
            self.stop([process for process, _ in running.values()], grace_s)

    def stop(self, processes: Iterable[Process], grace_s: float | None = None) -> None:
        """Ends them side by side, so that a hundred hung launches cost one grace period."""
        ending = list(processes)
        for process in ending:
            process.terminate()
        deadline = time.monotonic() + (grace_s or self.grace_s)
        for process in ending:
            process.reap(deadline)


def bash_script(*lines: str | Sequence[str]) -> str:
    """A script from shell lines, taken as they are, and argument lists, which are quoted."""
    body = (line if isinstance(line, str) else shlex.join(line) for line in lines)
    return "\n".join(["#!/bin/bash", *body, ""])
