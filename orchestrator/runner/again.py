"""Measures some trials of a finished round again, together, as the run did. It judges nothing."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from orchestrator.analysis.measurements import of_results
from orchestrator.diagnosis import Observation, observe
from orchestrator.engines.choice import engine_for
from orchestrator.errors import InputError
from orchestrator.launchers import launcher_for, slurm_client, slurm_site
from orchestrator.launchers.base import bash_script
from orchestrator.launchers.sbatch import salloc_command
from orchestrator.launchers.srun import slurm_section
from orchestrator.model import Round, Step, round_of
from orchestrator.report import origin_of
from orchestrator.results import Result, read_round
from orchestrator.runner import job, progress
from orchestrator.runner.interruptions import Interruptions
from orchestrator.runner.loop import run_round
from orchestrator.store import Run
from orchestrator.wording import by_reason, hostlist


class Rerun:
    def __init__(self, run: Run, names: Sequence[str]) -> None:
        self._run = run
        self.round, self._steps = _chosen(run, names)
        self.inventory = run.inventory.only(host for trial in self.round.trials for host in trial.hosts)
        self._origin = origin_of(run)

    def before(self) -> list[Observation]:
        return self._observe(read_round(self._run, self.round, self._steps))

    def new_folder(self, out: Path | None) -> Path:
        folder = out or self._run.path / "reruns" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
        if not (out or self._run.writable):
            raise InputError(f"{self._run.path} cannot take the new logs. Name a folder for them with --out")
        if any(folder.glob("*")):
            raise InputError(f"{folder} is not empty, and is never overwritten. Choose another --out")
        return folder.absolute()

    def in_allocation(self, command: Sequence[str]) -> list[str] | None:
        """`command` under salloc, where the trials need that: jobs of their own would not start together."""
        if self.inventory.launcher.kind != "slurm":
            return None
        if missing := job.unavailable(self.inventory):
            raise InputError(f"these trials cannot run without {by_reason(missing)}")
        if slurm_client.current_allocation():
            return None
        inventory = slurm_site.resolved(self.inventory, slurm_client.settings())
        script = bash_script(*slurm_section(inventory).setup, ["exec", *command])
        return [*salloc_command(inventory, inventory.hosts, self.round.timeout_s), "bash", "-c", script]

    def measure(self, folder: Path) -> list[Observation]:
        logs = Run(folder)  # without a run.json, so that nothing takes it for an unfinished run
        logs.setup = setup = self._run.setup
        folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as cleanup:
            interruptions = cleanup.enter_context(Interruptions(logs.cancel_file).listening())
            if Path(setup.workdir).is_dir():
                cleanup.enter_context(contextlib.chdir(setup.workdir))
            launcher = cleanup.enter_context(contextlib.closing(launcher_for(self.inventory)))
            launcher.checkpoint, launcher.say = interruptions.checkpoint, progress.say
            launcher.prepare()
            engine = cleanup.enter_context(contextlib.closing(engine_for(logs, launcher)))
            return self._observe(run_round(logs, launcher, engine, self.round))

    def _observe(self, results: Sequence[Result]) -> list[Observation]:
        return observe(of_results(self._origin, results))


def _chosen(run: Run, names: Sequence[str]) -> tuple[Round, dict[str, Step]]:
    rounds = {round_.number: (round_, steps) for round_, steps in run.finished_rounds()}
    if unknown := set(names).difference(*(steps for _, steps in rounds.values())):
        raise InputError(
            f"{run.path} has no trial {hostlist(unknown)}. Take the names from a finding's `rerun`"
        )
    numbers = sorted(set(map(round_of, names)))
    if len(numbers) > 1:
        raise InputError(
            f"these trials are of rounds {numbers[0]} and {numbers[1]}, and may need the same GPUs. "
            "Name those of one round"
        )
    round_, steps = rounds[numbers[0]]
    return replace(round_, trials=tuple(trial for trial in round_.trials if trial.id in names)), steps
