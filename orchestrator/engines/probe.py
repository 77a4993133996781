"""probe-host and probe-gpu: ranks that start once, and take rounds as they are decided."""

import time
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.engines.attempt import Attempt, Outcome
from orchestrator.engines.pools import Pools
from orchestrator.engines.probe_launch import launch_alone
from orchestrator.engines.watchdog import Interrupted
from orchestrator.errors import Stopped
from orchestrator.launchers.base import ProcessLauncher
from orchestrator.launchers.roll_call import unanswering
from orchestrator.model import EngineName, Round, Step, Trial
from orchestrator.probe.table import label
from orchestrator.store import Run
from orchestrator.wording import by_reason

UNREACHABLE = 255
SCRIPT_START_S = 90  # a script also has to start Python and MPI


class Probe:
    def __init__(self, run: Run, launcher: ProcessLauncher, engine: EngineName) -> None:
        self._run, self._launcher, self._engine = run, launcher, engine
        self._pools = Pools(launcher, engine, run.probe_folder)
        self._lost: dict[str, str] = {}  # host -> how it showed
        self._suspects: set[str] = set()  # hosts that have lost a rank in this round

    def run(self, round_: Round) -> dict[str, Step]:
        began = time.monotonic()
        self._readmit(round_.trials)
        outcomes = self._measure(round_)
        for trial in round_.trials:
            self._record(trial, outcomes[trial.id], round_.timeout_s)
        seconds = time.monotonic() - began
        return {
            trial: Step(each.exit_code, seconds, each.unreachable, each.started, each.ended)
            for trial, each in outcomes.items()
        }

    def close(self) -> None:
        self._pools.close()

    def _readmit(self, trials: Sequence[Trial]) -> None:
        """A lost host that is asked for again gets a new chance, so that no trial fails on old evidence."""
        if again := {host: None for trial in trials for host in trial.hosts if host in self._lost}:
            still = unanswering(self._launcher, list(again), self._lost)
            self._lost = {host: why for host, why in self._lost.items() if host not in again} | still

    def _measure(self, round_: Round) -> dict[str, Outcome]:
        """Until an attempt runs to its end. Trials are each other's load, so those left start again together."""
        outcomes = dict(self._on_lost_hosts(round_.trials))
        stalled = False  # an attempt has neither settled a trial nor found a host to leave out or retest
        self._suspects.clear()
        while trials := [trial for trial in round_.trials if trial.id not in outcomes]:
            before = len(outcomes), len(self._lost), len(self._suspects)
            found = self._attempt(trials, round_.timeout_s, last=stalled) | dict(self._on_lost_hosts(trials))
            whole = len(found) == len(trials)
            outcomes |= {trial: outcome for trial, outcome in found.items() if whole or outcome.exit_code}
            stalled |= before == (len(outcomes), len(self._lost), len(self._suspects))
        return outcomes

    def _attempt(self, trials: Sequence[Trial], timeout_s: float, last: bool) -> dict[str, Outcome]:
        work = self._pools.take(trials, self._lost, other_first=last)
        attempt = Attempt(self._launcher, work, self._lost, timeout_s)
        crashed: dict[str, Outcome] = {}
        try:
            attempt.run(last)
        except Interrupted as trouble:
            self._lost |= trouble.lost
            self._retest(trouble.suspect)
            crashed = dict(_crashed(trouble, work[trouble.pool]))
            if last and trouble.not_started:
                raise Stopped(f"the probe did not start: {trouble.not_started}") from None
            if last and not (crashed or trouble.lost or trouble.suspect):
                raise Stopped(
                    f"the probe keeps failing, and no node is to blame. {trouble.pool.chatter()}"
                ) from None
        self._pools.give_back(attempt.finished_pools)
        self._pools.end_busy(self._lost)
        return crashed | attempt.outcomes

    def _retest(self, suspects: Mapping[str, str]) -> None:
        """One rank that is killed or paused may be anybody's doing. Only a second one counts against its host."""
        self._lost |= {host: f"{how}, again" for host, how in suspects.items() if host in self._suspects}
        if first := {host: how for host, how in suspects.items() if host not in self._suspects}:
            self._launcher.say(f"  {by_reason(first)}. Measuring again")
        self._suspects.update(suspects)

    def _on_lost_hosts(self, trials: Sequence[Trial]) -> Iterator[tuple[str, Outcome]]:
        for trial in trials if self._lost else ():
            if lost := tuple(host for host in trial.hosts if host in self._lost):
                text = "".join(f"# {host} did not respond: {self._lost[host]}\n" for host in lost)
                yield trial.id, Outcome(UNREACHABLE, text, lost)

    def _record(self, trial: Trial, outcome: Outcome, timeout_s: float) -> None:
        log = self._run.log_file(trial.id)
        log.write_text(
            (label(engine=self._engine) if outcome.exit_code else "") + outcome.log, encoding="utf-8"
        )
        alone = launch_alone(trial, self._launcher.inventory, self._engine, log)
        script = self._launcher.script(alone, timeout_s + SCRIPT_START_S)
        self._run.script_file(trial.id).write_text(script, encoding="utf-8")


def _crashed(trouble: Interrupted, trials: Sequence[Trial]) -> Iterator[tuple[str, Outcome]]:
    chatter = trouble.pool.chatter() if trouble.crashed else ""
    for trial in trials:
        if host := next((host for host in trial.hosts if host in trouble.crashed), None):
            number = trouble.crashed[host]
            yield trial.id, Outcome(128 + number, f"[{host}:0] a rank exited on signal {number}\n{chatter}\n")
