"""probe-host and probe-gpu: ranks that start once, and take rounds as they are decided."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.engines.pool import Pool
from orchestrator.engines.pools import Pools
from orchestrator.engines.probe_launch import launch_alone
from orchestrator.engines.watchdog import Interrupted, Watchdog, unanswering
from orchestrator.errors import Stopped
from orchestrator.launchers.base import ProcessLauncher
from orchestrator.model import TIMED_OUT, EngineName, Round, Step, Trial
from orchestrator.probe.table import label
from orchestrator.probe.wire import GO
from orchestrator.store import Run

POLL_S = 0.001
FAILED = 3
UNREACHABLE = 255
MOST_FRUITLESS_STARTS = 2
Work = Mapping[Pool, Sequence[Trial]]


class Outcome(NamedTuple):
    exit_code: int
    log: str
    unreachable: tuple[str, ...] = ()


class Probe:
    def __init__(self, run: Run, launcher: ProcessLauncher, engine: EngineName) -> None:
        self._run, self._launcher, self._engine = run, launcher, engine
        self._pools = Pools(launcher, engine, run.probe_folder)
        self._lost: dict[str, str] = {}  # host -> how it showed

    def run(self, round_: Round) -> dict[str, Step]:
        began = time.monotonic()
        self._readmit(round_.trials)
        outcomes = self._measure(round_)
        for trial in round_.trials:
            self._run.log_file(trial.id).write_text(outcomes[trial.id].log, encoding="utf-8")
            alone = launch_alone(trial, self._launcher.inventory, self._engine, self._run.log_file(trial.id))
            self._run.script_file(trial.id).write_text(
                self._launcher.script(alone, round_.timeout_s + 60), encoding="utf-8"
            )
        seconds = time.monotonic() - began
        return {trial: Step(code, seconds, unreachable) for trial, (code, _, unreachable) in outcomes.items()}

    def close(self) -> None:
        self._pools.close()

    def _readmit(self, trials: Sequence[Trial]) -> None:
        """A lost host that is asked for again gets a new chance, so that no trial fails on old evidence."""
        if again := list({host: None for trial in trials for host in trial.hosts if host in self._lost}):
            still = unanswering(self._launcher, again, self._lost)
            self._lost = {host: why for host, why in self._lost.items() if host not in again} | still

    def _measure(self, round_: Round) -> dict[str, Outcome]:
        """Until an attempt runs to its end. Its trials are each other's load, so all start again together."""
        outcomes: dict[str, Outcome] = {}
        fruitless, before = 0, None
        while True:
            outcomes |= self._on_lost_hosts(round_.trials)
            if not (trials := [trial for trial in round_.trials if trial.id not in outcomes]):
                return outcomes
            fruitless += before == (len(outcomes), len(self._lost))
            before = len(outcomes), len(self._lost)
            work = self._pools.take(trials, self._lost, turn=fruitless)
            found = self._attempt(work, round_.timeout_s, retry=fruitless < MOST_FRUITLESS_STARTS - 1)
            found |= self._on_lost_hosts(trials)
            whole = len(found) == len(trials)
            outcomes |= {trial: outcome for trial, outcome in found.items() if whole or outcome.exit_code}

    def _attempt(self, work: Work, timeout_s: float, retry: bool) -> dict[str, Outcome]:
        """The trials that came to an end. After any trouble, the pools concerned are ended."""
        ordered: list[Pool] = []
        try:
            failures = self._drive(work, ordered, timeout_s, retry)
        except Interrupted as trouble:
            failures = self._after(trouble, work, retry)
        done = {trial: Outcome(0, log) for pool in ordered for trial, log in pool.logs.items()}
        self._pools.give_back(pool for pool in ordered if len(pool.logs) == len(work[pool]))
        self._pools.end_busy(self._lost)
        return failures | done

    def _drive(self, work: Work, ordered: list[Pool], timeout_s: float, retry: bool) -> dict[str, Outcome]:
        watchdog = Watchdog(self._launcher, work, self._lost)

        def wait(reached: Callable[[Pool], bool], limit_s: float) -> None:
            deadline = time.monotonic() + limit_s
            while watchdog.check() or not all(map(reached, work)):  # type: ignore[func-returns-value]
                if time.monotonic() > deadline:
                    return
                time.sleep(POLL_S)

        wait(lambda pool: pool.up, float("inf"))  # the watchdog has the deadline
        for pool, trials in work.items():
            pool.prepare(trials, 2 * timeout_s)
            ordered.append(pool)
        wait(lambda pool: len(pool.ready.union(pool.errors)) == len(work[pool]), timeout_s)
        if ready := all(len(pool.ready) == len(trials) for pool, trials in work.items()):
            for pool in work:
                pool.send(GO)
            wait(lambda pool: len(pool.logs.keys() | pool.errors.keys()) == len(work[pool]), timeout_s)
        failures = {}
        for pool, trials in work.items():
            if late := [trial for trial in trials if trial.id not in (pool.logs if ready else pool.ready)]:
                watchdog.settle(pool)
                if retry and len(trials) > 1 and not pool.ready and not pool.errors:
                    raise Interrupted(pool)  # perhaps rank 0 cannot pass the orders on
                failures |= {trial.id: self._failure(pool, trial, timeout_s) for trial in late}
        return failures

    def _after(self, trouble: Interrupted, work: Work, retry: bool) -> dict[str, Outcome]:
        self._lost |= trouble.lost
        pool = trouble.pool
        crashed = {
            trial.id: self._outcome(
                128 + trouble.crashed[host],
                f"[{host}:0] the rank exited on signal {trouble.crashed[host]}\n{pool.chatter()}",
            )
            for trial in work[pool]
            for host in trial.hosts
            if host in trouble.crashed
        }
        if not (retry or crashed or trouble.lost):
            raise Stopped(
                f"the probe keeps ending, and no node is to blame. From {pool.log}:\n{pool.chatter()}"
            )
        return crashed

    def _failure(self, pool: Pool, trial: Trial, timeout_s: float) -> Outcome:
        if errors := pool.errors.get(trial.id):
            return self._outcome(FAILED, "\n".join(errors.values()))
        return self._outcome(TIMED_OUT, f"# Not finished after {timeout_s:g} s, though every rank was alive")

    def _on_lost_hosts(self, trials: Sequence[Trial]) -> dict[str, Outcome]:
        outcomes = {}
        for trial in trials if self._lost else ():
            if lost := tuple(host for host in trial.hosts if host in self._lost):
                text = "\n".join(f"# {host} did not respond: {self._lost[host]}" for host in lost)
                outcomes[trial.id] = self._outcome(UNREACHABLE, text)._replace(unreachable=lost)
        return outcomes

    def _outcome(self, exit_code: int, text: str) -> Outcome:
        return Outcome(exit_code, f"{label(engine=self._engine)}{text}\n")
