"""Job scripts: the one that carries the loop, which submitit submits, standalone ones, and a trial's repeat."""

import contextlib
import io
import json
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from orchestrator.config.inventory import Inventory
from orchestrator.errors import InputError
from orchestrator.launchers import slurm_client, srun
from orchestrator.launchers.base import Launch, bash_script
from orchestrator.launchers.templates import Shell, render
from orchestrator.model import Round

KILL_AFTER_S = 30
IMAGE_IMPORT_MINUTES = 30
SCRIPT_CONTAINER = 'busbw-"$SLURM_JOB_ID"-$$'
# Directives that salloc lacks, or that only say when one job was to start.
_NOT_FOR_A_REPEAT = re.compile(
    r"--(output|error|input|open-mode|export(-file)?|(no-)?requeue|array|batch|propagate|wait|parsable"
    r"|get-user-env|ignore-pbs|begin|deadline|dependency|hold)($|[= ])|-[oeiaWbdH]"
)
_REFUSALS = {
    "node configuration is not available": "Check that the nodes are in the partition, that `gpus` is no more than "
    "their GRES, and the `directives`",
    "QOS policy": "It may be over a limit on one job: test fewer nodes at a time with --nodes, or set `time` or `qos`",
    "Node count specification invalid": "The partition limits a job's size: choose other nodes with --nodes",
}


def job_script(inventory: Inventory, folder: Path, minutes: int, command: str) -> str:
    slurm = srun.slurm_section(inventory)
    if re.search(r"[%\\]", str(folder)):
        raise InputError(f"{folder.parent}: Slurm reads % and \\ in a path as patterns. Choose another --out")
    minutes = slurm_client.minutes(slurm.time) if slurm.time else minutes
    options = [
        f"--output={folder}/%j.out", f"--error={folder}/%j.err",
        "--no-kill",  # a node that fails is a finding, not the end of the job
        "--propagate=NONE",  # a login shell's limits on memory or CPU time would end the loop
        f"--deadline=now+{minutes + math.ceil(slurm.queue_hours * 60)}minutes",
    ]  # fmt: skip
    values = _header(inventory, inventory.hosts, minutes, options)
    return render("job.sbatch.j2", slurm.template, **values, command=Shell(command))


def standalone_script(inventory: Inventory, round_: Round, launches: Sequence[Launch]) -> str:
    hosts = list(dict.fromkeys(host for launch in launches for host in launch.hosts))
    watchdog = ["timeout", f"--kill-after={KILL_AFTER_S}", f"{round_.timeout_s:.0f}", "srun"]
    trials = [
        {
            "id": launch.id,
            "label": json.dumps({"trial": trial.to_json()}),
            "lines": map(
                Shell,
                srun.shell_lines(
                    launch, [*watchdog, *srun.step_options(launch, inventory, SCRIPT_CONTAINER)]
                ),
            ),
        }
        for trial, launch in zip(round_.trials, launches, strict=True)
    ]
    container = srun.container_options(inventory, SCRIPT_CONTAINER)
    each_node = ["srun", f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--mpi=none"]
    minutes = math.ceil(round_.timeout_s / 60) + (IMAGE_IMPORT_MINUTES if container else 2)
    return render(
        "standalone.sbatch.j2",
        **_header(inventory, hosts, minutes, ["--dependency=singleton"]),  # rounds must not load each other
        name=f"round{round_.number:04}",
        inherited=srun.INHERITED,
        import_image=container and srun.command_line([*each_node, *container, "true"]),
        remove_container=srun.command_line([*each_node, *srun.container_removal(SCRIPT_CONTAINER)]),
        trials=trials,
    )


def repeat_script(inventory: Inventory, launch: Launch, timeout_s: float) -> str:
    """One trial as a step: of the user's allocation, or else of a new one like the run's."""
    slurm = srun.slurm_section(inventory)
    options = srun.step_options(launch, inventory, container=None)
    *_, limit = salloc = salloc_command(inventory, launch.hosts, timeout_s)
    return bash_script(
        f'[[ -n ${{SLURM_JOB_ID:-}} ]] || exec {shlex.join(salloc)} bash "$0"',
        *slurm.setup,
        ["unset", *srun.INHERITED],
        *srun.shell_lines(launch, ["srun", limit, *options]),
    )


def salloc_command(inventory: Inventory, hosts: Sequence[str], timeout_s: float) -> list[str]:
    """Takes these nodes for one round, as the run's job did. Its last word is the time limit."""
    slurm = srun.slurm_section(inventory)
    minutes = int(timeout_s // 60) + (IMAGE_IMPORT_MINUTES if slurm.container else 2)
    own = srun.words_of(each for each in slurm.directives if not _NOT_FOR_A_REPEAT.match(each))
    return ["salloc", "--quiet", *_allocation(inventory, hosts), *own, f"--time={minutes}"]


def _allocation(inventory: Inventory, hosts: Sequence[str]) -> list[str]:
    slurm = srun.slurm_section(inventory)
    own = " ".join(slurm.directives)
    # An exclusive job gets every GPU of its nodes, so the smallest count serves unlike nodes too.
    gpus = min(inventory.kinds_by_host[host].gpus for host in hosts)
    return [
        f"--job-name=busbw-{re.sub(r'[^A-Za-z0-9_.-]+', '-', inventory.name)}",
        *srun.account_options(slurm),
        *srun.node_options(slurm, hosts),
        "--exclusive",
        *([] if re.search(r"--mem(-per-\w+)?[= ]", own) else ["--mem=0"]),
        *([f"--gres=gpu:{gpus}"] if gpus and slurm.gres and not re.search(r"--gres[= ]|--gpus", own) else []),
    ]


def _header(inventory: Inventory, hosts: Sequence[str], minutes: int, options: list[str]) -> dict[str, Any]:
    slurm = srun.slurm_section(inventory)
    directives = [*_allocation(inventory, hosts), f"--time={slurm.time or minutes}", "--no-requeue", *options]
    # The site's own come last, so that they win. sbatch's parser, not a shell, reads these lines.
    return {
        "directives": [*directives, *map(Shell, slurm.directives)],
        "setup": list(map(Shell, slurm.setup)),
    }


def submit(
    inventory: Inventory, folder: Path, minutes: int, work: Callable[[Path], object], run: Path
) -> str:
    """Queues one job that calls `work(run)` on its first node. Returns the job's id."""
    import submitit

    class TemplateExecutor(submitit.SlurmExecutor):
        def _make_submission_file_text(self, command: str, uid: str) -> str:
            return job_script(inventory, folder, minutes, command)

        def _num_tasks(self) -> int:
            return 1

    folder.mkdir(mode=0o700, exist_ok=True)  # the call travels as a pickle
    # submitit needs the variable, and a site's template knows only `command`.
    python = ["env", "SUBMITIT_EXECUTOR=slurm", srun.slurm_section(inventory).python or sys.executable]
    try:
        # submitit prints a refusal as well as raising it.
        with contextlib.redirect_stderr(io.StringIO()), _without_sbatch_variables():
            job = TemplateExecutor(folder, python=shlex.join(python)).submit(work, run)
    except submitit.core.utils.FailedJobError as error:
        way_out = "".join(f". {text}" for sign, text in _REFUSALS.items() if sign in str(error))
        raise InputError(f"Slurm refused the job: {str(error).strip()}{way_out}") from None
    return str(job.job_id)


@contextlib.contextmanager
def _without_sbatch_variables() -> Iterator[None]:
    """They would beat the script's own lines. Those that a site needs are in the resolved inventory."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("SBATCH_")}
    try:
        yield
    finally:
        os.environ.update(hidden)
