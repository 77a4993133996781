"""One attempt at a round: get every trial ready, start them together, and wait for their logs."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from orchestrator.engines.pool import Pool
from orchestrator.engines.watchdog import Interrupted, Watchdog
from orchestrator.launchers.base import ProcessLauncher
from orchestrator.model import TIMED_OUT, Trial
from orchestrator.probe.wire import GO

POLL_S = 0.001
FAILED = 3


class Outcome(NamedTuple):
    exit_code: int
    log: str
    unreachable: tuple[str, ...] = ()
    started: float | None = None
    ended: float | None = None


class Attempt:
    def __init__(
        self,
        launcher: ProcessLauncher,
        work: Mapping[Pool, Sequence[Trial]],
        lost: Collection[str],
        timeout_s: float,
    ) -> None:
        self._work, self._timeout_s = work, timeout_s
        self._watchdog = Watchdog(launcher, work, lost)
        self._ordered: list[Pool] = []
        self._failures: dict[str, Outcome] = {}
        self._started: float | None = None

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Of the trials that came to an end, also after an interruption."""
        return self._failures | {
            trial: Outcome(0, log, started=self._started, ended=pool.done_at[trial])
            for pool in self._ordered
            for trial, log in pool.logs.items()
        }

    @property
    def finished_pools(self) -> list[Pool]:
        return [pool for pool in self._ordered if len(pool.logs) == len(self._work[pool])]

    def run(self, last: bool) -> None:
        """Raises `Interrupted`. Unless it is the `last`, it leaves a doubtful failure to the next attempt."""
        work = self._work
        self._wait(lambda pool: pool.up, math.inf)  # the watchdog has the deadline for this
        for pool, trials in work.items():
            pool.prepare(trials, 2 * self._timeout_s)
            self._ordered.append(pool)
        if self._reach(lambda pool: pool.ready, last):
            self._started = time.time()
            for pool in work:
                pool.send(GO)
            self._reach(lambda pool: pool.logs, last)

    def _reach(self, arrived: Callable[[Pool], Collection[str]], last: bool) -> bool:
        """Whether every trial got there in time."""
        work = self._work
        self._wait(lambda pool: len(arrived(pool)) + len(pool.errors) >= len(work[pool]), self._timeout_s)
        late = {
            pool: [trial.id for trial in trials if trial.id not in arrived(pool)]
            for pool, trials in work.items()
        }
        if not any(late.values()):
            return True
        self._watchdog.settle()
        for pool, trials in late.items():
            if len(trials) > 1 and not (pool.ready or pool.errors or last):
                raise Interrupted(pool)  # it may be rank 0 that cannot pass the orders on
            self._failures |= {trial: self._failure(pool, trial) for trial in trials}
        return False

    def _wait(self, reached: Callable[[Pool], bool], limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        self._watchdog.check()
        while not all(map(reached, self._work)) and time.monotonic() < deadline:
            time.sleep(POLL_S)
            self._watchdog.check()

    def _failure(self, pool: Pool, trial: str) -> Outcome:
        if errors := pool.errors.get(trial):
            return Outcome(FAILED, "\n".join([*errors.values(), ""]))
        return Outcome(
            TIMED_OUT, f"# Not finished after {self._timeout_s:g} s, though every rank was alive\n"
        )
