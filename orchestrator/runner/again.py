"""Measures some trials of a finished round again, together, as the run did. It judges nothing."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from orchestrator.analysis.measurements import of_results
from orchestrator.config.hostlist import fold
from orchestrator.diagnosis import Observation, observe
from orchestrator.engines.choice import engine_for
from orchestrator.errors import InputError
from orchestrator.launchers import launcher_for, slurm_client
from orchestrator.model import Round, Step, round_of
from orchestrator.report import origin_of
from orchestrator.results import read_round
from orchestrator.runner import job
from orchestrator.runner.interruptions import Interruptions
from orchestrator.store import Run
from orchestrator.wording import by_reason, hostlist


class Rerun:
    def __init__(self, run: Run, names: Sequence[str]) -> None:
        self._run = run
        self.round, self._steps = _chosen(run, names)
        self.inventory = run.inventory.only(host for trial in self.round.trials for host in trial.hosts)
        self._origin = origin_of(run)

    def before(self) -> list[Observation]:
        return self._observe(self._run, self._steps)

    def new_folder(self, out: Path | None) -> Path:
        folder = out or self._run.path / "reruns" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
        if not (out or self._run.writable):
            raise InputError(f"{self._run.path} cannot take the new logs. Name a folder for them with --out")
        if any(folder.glob("*")):
            raise InputError(f"{folder} is not empty, and is never overwritten. Choose another --out")
        return folder.absolute()

    def measure(self, folder: Path) -> list[Observation]:
        if self.inventory.launcher.kind == "slurm":
            self._require_nodes()
        logs = Run(folder)  # without a run.json, so that nothing takes it for an unfinished run
        logs.setup = setup = self._run.setup
        logs.begin(self.round)
        with contextlib.ExitStack() as cleanup:
            interruptions = cleanup.enter_context(Interruptions(logs.cancel_file).listening())
            if Path(setup.workdir).is_dir():
                cleanup.enter_context(contextlib.chdir(setup.workdir))
            # A simulated fabric needs all its nodes, or their cables would not be there.
            launcher = launcher_for(self._run.inventory if self.inventory.simulated else self.inventory)
            cleanup.callback(launcher.close)
            launcher.checkpoint = interruptions.checkpoint
            launcher.prepare()
            steps = cleanup.enter_context(contextlib.closing(engine_for(logs, launcher))).run(self.round)
        for trial in self.round.trials:
            logs.log_file(trial.id).touch()
        return self._observe(logs, steps)

    def _require_nodes(self) -> None:
        if missing := job.unavailable(self.inventory):
            raise InputError(f"these trials need {by_reason(missing)}. Run them when all can be had")
        if not slurm_client.current_allocation():
            raise InputError(
                f"these trials start together, so first take {fold(self.inventory.hosts)} with salloc"
            )

    def _observe(self, logs: Run, steps: dict[str, Step]) -> list[Observation]:
        return observe(of_results(self._origin, read_round(logs, self.round, steps)))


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
