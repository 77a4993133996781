"""The site's own nccl-tests build."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.engines.environment import nccl_environment, stray_variables
from orchestrator.errors import InputError
from orchestrator.launchers.base import Launch, Launcher
from orchestrator.model import Round, Sizes, Step, Trial
from orchestrator.store import Run


def arguments(trial: Trial) -> list[str]:
    """Only flags that every release since 2019 has: an unknown one prints the usage and exits 0."""
    numbers = [*_size_flags(trial.sizes), "-n", trial.iters, "-w", trial.warmup, "-c", 1, "-g", 1]
    return list(map(str, numbers))


def _size_flags(sizes: Sizes) -> list[str | int]:
    if sizes.samples == 1:
        return ["-b", sizes.min, "-e", sizes.max, "-f", sizes.factor]
    # Old releases cannot repeat a size (-N), so step by too little to matter.
    step = max(sizes.min // 1024, 16)
    return ["-b", sizes.min, "-e", sizes.min + step * (sizes.samples - 1), "-i", step]


def launch_of(trial: Trial, inventory: Inventory, log: Path, suffix: str = "") -> Launch:
    program = str(Path(inventory.nccl_tests or "", f"{trial.collective}_perf{suffix}"))
    env = nccl_environment(trial, inventory)
    argv = (program, *arguments(trial))
    return Launch(trial.id, trial.hosts, trial.gpus, argv, env, log, stray_variables(env))


def visible_suffix(inventory: Inventory) -> str:
    """Packagers ship the MPI build as NAME_perf_mpi, often beside one without MPI."""
    return "_mpi" if inventory.nccl_tests and any(Path(inventory.nccl_tests).glob("*_perf_mpi")) else ""


class NcclTests:
    def __init__(self, run: Run, launcher: Launcher) -> None:
        self._run = run
        self._launcher = launcher
        self._suffix = visible_suffix(launcher.inventory)
        self._suffix_settled = bool(self._suffix)

    def run(self, round_: Round) -> dict[str, Step]:
        steps = self._launch(round_)
        if not self._suffix_settled and self._no_program_found(round_.trials):
            # The folder may exist only on the nodes, or in a container, where we cannot look.
            self._suffix = "_mpi"
            self._run.begin(round_)
            steps = self._launch(round_)
            if self._no_program_found(round_.trials):
                raise InputError(self._missing(round_.trials[0]))
        self._suffix_settled = True
        return steps

    def close(self) -> None:
        pass

    def _launch(self, round_: Round) -> dict[str, Step]:
        inventory, run = self._launcher.inventory, self._run
        launches = [
            launch_of(trial, inventory, run.log_file(trial.id), self._suffix) for trial in round_.trials
        ]
        for launch in launches:
            script = self._launcher.script(launch, round_.timeout_s)
            launch.log.with_suffix(".sh").write_text(script, "utf-8", "surrogateescape")
        return self._launcher.run(launches, round_.timeout_s)

    def _no_program_found(self, trials: Sequence[Trial]) -> bool:
        return all(_says_not_found(self._run.log_file(trial.id), trial) for trial in trials)

    def _missing(self, trial: Trial) -> str:
        return (
            f"{self._launcher.inventory.nccl_tests} holds no {trial.collective}_perf on the nodes (see "
            f"{self._run.log_file(trial.id)}). Set `nccl_tests` to the folder of an MPI=1 build"
        )


def _says_not_found(log: Path, trial: Trial) -> bool:
    if not log.is_file() or log.stat().st_size > 2**24:
        return False
    return any(
        f"{trial.collective}_perf" in line
        and ("No such file" in line or "not found" in line)
        and "shared libraries" not in line
        for line in log.read_text(errors="replace").splitlines()
    )
