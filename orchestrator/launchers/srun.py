"""A launch as an srun command. Pure, so that scripts and live steps are the same command."""

import shlex
from collections.abc import Sequence

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Slurm
from orchestrator.launchers.base import Launch

# srun reads these from the job, or from the step that we run in, as if they had been typed.
INHERITED = (
    "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU", "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU", "SLURM_TRES_PER_TASK", "SLURM_GPUS", "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_EXACT", "SLURM_LABELIO", "SLURM_HOSTFILE",
    "SLURM_NNODES", "SLURM_JOB_NUM_NODES",
)  # fmt: skip


def slurm_section(inventory: Inventory) -> Slurm:
    assert isinstance(inventory.launcher, Slurm)
    return inventory.launcher


def account_options(slurm: Slurm) -> list[str]:
    names = ("partition", "account", "qos", "reservation")
    return [f"--{name}={value}" for name in names if (value := getattr(slurm, name))]


def placement_options(hosts: Sequence[str], ranks_per_host: int, gres_gpus: int) -> list[str]:
    """Several hosts come from SLURM_HOSTFILE, a line for each rank, because --nodelist is re-sorted.

    Newer Slurm refuses --nodes beside it.
    """
    where = ["--distribution=arbitrary"] if len(hosts) > 1 else ["--nodes=1", f"--nodelist={hosts[0]}"]
    # Every rank must see every GPU. Steps overlap because we share the GPUs out ourselves,
    # and a step that queued behind another would look like a hang.
    gpus = [f"--gres=gpu:{gres_gpus}", "--gpu-bind=none"] if gres_gpus else []
    return [
        *where, f"--ntasks={len(hosts) * ranks_per_host}", *gpus,
        "--overlap", "--whole", "--cpu-bind=none", "--export=ALL",
    ]  # fmt: skip


def container_options(inventory: Inventory) -> list[str]:
    container = slurm_section(inventory).container
    if not container or inventory.named_engine != "nccl-tests":
        return []
    options = {
        "image": container.image, "name": "busbw",
        "mounts": ",".join(container.mounts), "workdir": container.workdir,
    }  # fmt: skip
    return [f"--container-{name}={value}" for name, value in options.items() if value]


def step_options(launch: Launch, inventory: Inventory) -> list[str]:
    slurm = slurm_section(inventory)
    gpus = inventory.kinds_by_host[launch.hosts[0]].gpus if slurm.gres and launch.on_gpus else 0
    return [
        *placement_options(launch.hosts, len(launch.gpus), gpus),
        "--kill-on-bad-exit=1",  # or the other ranks hang on when one dies
        *([f"--mpi={slurm.mpi}"] if slurm.mpi else []),
        *container_options(inventory),
        *slurm.args,
    ]


def hostfile_text(hosts: Sequence[str], ranks_per_host: int) -> str:
    return "".join(f"{host}\n" * ranks_per_host for host in hosts)


def shell_lines(launch: Launch, srun: Sequence[str]) -> list[str]:
    """Bash that runs the launch through the given srun command, in a subshell of its own."""
    command = shlex.join([*srun, *launch.rank_command()])
    if len(launch.hosts) == 1:
        return [command]
    each_rank = " ".join(['"$host"'] * len(launch.gpus))
    return [
        "hostfile=$(mktemp)",
        """trap 'rm -f "$hostfile"' EXIT""",
        f"""for host in {shlex.join(launch.hosts)}; do printf '%s\\n' {each_rank}; done >"$hostfile\"""",
        f"SLURM_HOSTFILE=$hostfile {command}",
    ]
