"""The site's own build of nccl-tests, or of rccl-tests, which has the same programs and flags."""

import re
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.engines.environment import is_amd, mpi_environment, nccl_environment, stray_variables
from orchestrator.errors import InputError
from orchestrator.launchers.base import Launch, Launcher
from orchestrator.model import Round, Sizes, Step, Trial
from orchestrator.store import Run

# What env and the shell say of a program that they cannot start.
NOT_FOUND = "No such file|not found"
NOT_RUNNABLE = "Permission denied|Exec format error|cannot execute|[Ss]yntax error"
_OF_A_LIBRARY = re.compile(r"shared libraries|\.so\b|NCCL (INFO|WARN)")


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
    env = mpi_environment(inventory, len(trial.hosts) == 1, trial.settings.nics)
    env |= nccl_environment(trial, inventory)
    argv = (program, *arguments(trial))
    amd = is_amd(trial, inventory)
    return Launch(trial.id, trial.hosts, trial.gpus, argv, env, log, stray_variables(env, amd), amd=amd)


def visible_suffix(inventory: Inventory) -> str:
    """Packagers ship the MPI build as NAME_perf_mpi, often beside one without MPI."""
    return "_mpi" if inventory.nccl_tests and any(Path(inventory.nccl_tests).glob("*_perf_mpi")) else ""


class NcclTests:
    def __init__(self, run: Run, launcher: Launcher) -> None:
        self._run = run
        self._launcher = launcher
        self._suffix = visible_suffix(launcher.inventory)
        self._suffix_settled = bool(self._suffix)
        self._tried: set[str] = set()  # collectives, each of which is a program

    def run(self, round_: Round) -> dict[str, Step]:
        steps = self._launch(round_)
        if not self._suffix_settled and self._all_say(NOT_FOUND, round_.trials):
            # The folder may exist only on the nodes, or in a container, where we cannot look.
            self._suffix = "_mpi"
            self._run.begin(round_)
            steps = self._launch(round_)
        if any(step.not_started for step in steps.values()):
            return steps
        self._suffix_settled = True
        for collective in dict.fromkeys(trial.collective for trial in round_.trials):
            if collective not in self._tried:
                self._require_program([trial for trial in round_.trials if trial.collective == collective])
                self._tried.add(collective)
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

    def _require_program(self, trials: Sequence[Trial]) -> None:
        """A program that no node can start is a mistake in the set-up."""
        folder, name = self._launcher.inventory.nccl_tests, f"{trials[0].collective}_perf"
        see = f"(see {self._run.log_file(trials[0].id)})"
        if self._all_say(NOT_FOUND, trials):
            raise InputError(
                f"{folder} holds no {name} on the nodes {see}. Set `nccl_tests` to the folder of an MPI=1 build"
            )
        if self._all_say(NOT_RUNNABLE, trials):
            raise InputError(
                f"the nodes cannot run {name}{self._suffix} in {folder} {see}. It needs its run bit (chmod +x), "
                "a file system without noexec, and a build for their processor"
            )

    def _all_say(self, words: str, trials: Sequence[Trial]) -> bool:
        return all(_says(self._run.log_file(trial.id), trial, words) for trial in trials)


def _says(log: Path, trial: Trial, words: str) -> bool:
    if not log.is_file() or log.stat().st_size > 2**24:
        return False
    return any(
        f"{trial.collective}_perf" in line and re.search(words, line) and not _OF_A_LIBRARY.search(line)
        for line in log.read_text(errors="replace").splitlines()
    )
