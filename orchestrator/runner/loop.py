"""The loop: next round, launch, record. Then the report."""

import contextlib
import errno
import gc
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator import report
from orchestrator.causes import CAUSES
from orchestrator.engines.base import Engine
from orchestrator.engines.choice import best_engine, engine_for
from orchestrator.errors import BusbwError, InputError, Stopped
from orchestrator.launchers import launcher_for
from orchestrator.launchers.base import Launcher
from orchestrator.launchers.roll_call import unanswering
from orchestrator.model import Round, Step
from orchestrator.nodes import snapshot
from orchestrator.results import Result, read_results, read_round
from orchestrator.runner import progress
from orchestrator.runner.disk import Disk
from orchestrator.runner.interruptions import CANCELLED, Interruptions
from orchestrator.runner.sources import HuntRounds, SweepRounds
from orchestrator.store import Run, this_process
from orchestrator.wording import counted, hostlist

RESERVE_BYTES = 2 * 2**20
ROUND_TRIES = 2


def conduct(run: Run) -> report.Report:
    """Measures what is left to do, and reports on all that there is. The caller holds the run's lock."""
    results = read_results(run)
    report.warm_up()
    with Interruptions(run.cancel_file).listening() as interruptions:
        try:
            run.update(holder=this_process(), stopped=None, refused=False)
            run.verdict_file.unlink(missing_ok=True)
            _measure(run, results, interruptions)
        except BusbwError as error:
            run.update(stopped=str(error), refused=isinstance(error, InputError))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            run.update(stopped=f"the disk that holds {run.path} is full")
        return publish(run, results)


def publish(run: Run, results: Sequence[Result] | None = None) -> report.Report:
    """Writes the report. A run whose `holder` is still set did not get this far."""
    analysis = report.of_run(run, results)
    report.write(analysis, run.path)
    run.update(holder=None)
    return analysis


def _measure(run: Run, results: list[Result], interruptions: Interruptions) -> None:
    inventory, lost = run.inventory, run.state.lost
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(run.reserve_file.unlink, missing_ok=True)
        run.reserve_file.write_bytes(os.urandom(RESERVE_BYTES))
        if Path(run.setup.workdir).is_dir():
            cleanup.enter_context(contextlib.chdir(run.setup.workdir))
        launcher = launcher_for(inventory.only(set(inventory.hosts) - set(lost)) if lost else inventory)
        cleanup.callback(launcher.close)
        disk = Disk(run)

        def checkpoint() -> None:
            interruptions.checkpoint()
            disk.checkpoint()

        launcher.checkpoint, launcher.say = checkpoint, progress.say
        try:
            _run_rounds(run, launcher, results)
        except Stopped:
            if run.cancel_file.exists():
                raise Stopped(CANCELLED) from None
            disk.require_room()
            launcher.require_service()  # it knows a better reason than "SIGTERM"
            raise


def _run_rounds(run: Run, launcher: Launcher, results: list[Result]) -> None:
    launcher.prepare()
    if not results:
        if not launcher.inventory.named_engine:
            run.set_engine(best_engine(launcher))
        snapshot.record(run, launcher, "before")
    progress.say(f"engine: {run.setup.engine}" + " (SIMULATED)" * launcher.inventory.simulated)
    source = SweepRounds(run) if run.setup.suite else HuntRounds(run)
    with contextlib.closing(engine_for(run, launcher)) as engine:
        while upcoming := source.next(results):
            launcher.checkpoint()
            run.update(rounds_planned=upcoming.rounds_planned, seconds_left=upcoming.seconds_left)
            progress.announce(upcoming)
            fresh = run_round(run, launcher, engine, upcoming.round)
            progress.mention_failures(fresh)
            results += fresh
            gc.freeze()  # results stay to the end, and the collector would walk them again and again
            if upcoming.round.number == 1:
                _require_sound_set_up(fresh)
    snapshot.record(run, launcher, "after")
    run.update(finished=True, rounds_run=run.rounds_done, seconds_left=None)


def run_round(run: Run, launcher: Launcher, engine: Engine, round_: Round) -> list[Result]:
    steps = _started_steps(run, launcher, engine, round_)
    Disk(run).require_room()
    launcher.checkpoint()
    for trial in round_.trials:
        run.log_file(trial.id).touch()
    run.commit(round_, steps)
    return read_round(run, round_, steps)


def _started_steps(run: Run, launcher: Launcher, engine: Engine, round_: Round) -> dict[str, Step]:
    """A trial that never started on nodes that answer says nothing of them, so its round does not count."""
    for tries_left in reversed(range(ROUND_TRIES)):
        steps = _attempt(run, launcher, engine, round_)
        refused = [
            trial
            for trial in round_.trials
            if steps[trial.id].not_started and not steps[trial.id].unreachable
        ]
        if not refused:
            return steps
        hosts = hostlist(host for trial in refused for host in trial.hosts)
        why = f"{counted(len(refused), 'trial')} on {hosts} did not start: {steps[refused[0].id].not_started}"
        if tries_left:
            progress.say(f"  {why}. Trying the round again")
    raise Stopped(why)


def _attempt(run: Run, launcher: Launcher, engine: Engine, round_: Round) -> dict[str, Step]:
    run.begin(round_)
    lost = run.state.lost
    steps = {
        trial.id: Step(1, 0, gone)
        for trial in round_.trials
        if (gone := tuple(lost.keys() & set(trial.hosts)))
    }
    if possible := tuple(trial for trial in round_.trials if trial.id not in steps):
        steps |= engine.run(replace(round_, trials=possible))
    if any(step.exit_code for step in steps.values()):
        steps |= _name_the_dead(launcher, round_, steps)
    return steps


def _name_the_dead(launcher: Launcher, round_: Round, steps: dict[str, Step]) -> dict[str, Step]:
    """Tells the dead among the hosts of failed trials from their victims."""
    launcher.require_service()
    failed = [
        trial for trial in round_.trials if steps[trial.id].exit_code and not steps[trial.id].unreachable
    ]
    hosts = [host for trial in failed for host in trial.hosts]
    dead = unanswering(launcher, hosts, lost=(), patient=True) if hosts else {}
    return {
        trial.id: replace(steps[trial.id], unreachable=tuple(host for host in trial.hosts if host in dead))
        for trial in failed
    }


def _require_sound_set_up(results: Sequence[Result]) -> None:
    """When every trial fails for a reason of software, more rounds would only fail alike."""

    def broken(result: Result) -> bool:
        of_setup = any(CAUSES[shown.cause].setup for shown in result.log.causes)
        return bool(result.flaw and (result.flaw.kind == "wrong-ranks" or of_setup))

    first = results[0]
    if first.flaw and all(map(broken, results)):
        fix = f" {first.log.causes[0].fix}" if first.log.causes else ""
        raise Stopped(f"every trial of the first round failed: {first.flaw.text}.{fix} {progress.NEW_RUN}")
