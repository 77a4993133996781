"""A launch as an srun command. Pure, so that scripts and live steps are the same command."""

import re
import shlex
from collections.abc import Iterable, Sequence

from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Slurm
from orchestrator.launchers.base import Launch
from orchestrator.launchers.templates import Shell

# srun reads these from the job, the step or the login shell that we run in, as if they had been typed.
INHERITED = (
    "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU", "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU", "SLURM_TRES_PER_TASK", "SLURM_GPUS", "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET", "SLURM_EXACT", "SLURM_LABELIO", "SLURM_HOSTFILE",
    "SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS_PER_CORE", "SLURM_DISTRIBUTION", "SLURM_EXCLUSIVE",
    "SLURM_HINT", "SLURM_MEM_BIND", "SLURM_TRES_BIND", "SLURM_GRES", "SLURM_TIMELIMIT", "SLURM_WAIT",
    "SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR", "SLURM_UNBUFFEREDIO",
    "CUDA_VISIBLE_DEVICES",  # Slurm sets it anew only where it manages GPUs
)  # fmt: skip
ACCOUNT_OPTIONS = ("partition", "account", "qos", "reservation")
_ADMISSION = re.compile(r"--(partition|account|qos|reservation|constraint|wckey|comment|segment)[= ]|-[pAqC]")


class Resolved(Slurm):
    """The section with the site's answers filled in."""

    # Every node, where a job can choose its own only by excluding the others.
    to_exclude: tuple[str, ...] = ()


def slurm_section(inventory: Inventory) -> Slurm:
    assert isinstance(inventory.launcher, Slurm)
    return inventory.launcher


def account_options(slurm: Slurm) -> list[str]:
    return [f"--{name}={value}" for name in ACCOUNT_OPTIONS if (value := getattr(slurm, name))]


def node_options(slurm: Slurm, hosts: Sequence[str]) -> list[str]:
    """For a new job on just these hosts."""
    if not (isinstance(slurm, Resolved) and slurm.to_exclude):
        return [f"--nodes={len(hosts)}", f"--nodelist={fold(hosts)}"]
    others = set(slurm.to_exclude).difference(hosts)
    return [f"--nodes={len(hosts)}", *([f"--exclude={fold(others)}"] if others else [])]


def admission_options(slurm: Slurm) -> list[str]:
    """What a small job needs to be let in."""
    return [*account_options(slurm), *words_of(filter(_ADMISSION.match, slurm.directives))]


def words_of(directives: Iterable[str]) -> list[str]:
    return [word for directive in directives for word in shlex.split(directive, comments=True)]


def one_on_each(hosts: Sequence[str], gres_gpus: int) -> list[str]:
    """A task on each host, in Slurm's order."""
    where = [f"--nodes={len(hosts)}", f"--nodelist={fold(hosts)}", f"--ntasks={len(hosts)}"]
    return [*where, "--ntasks-per-node=1", *_resources(gres_gpus), "--mpi=none"]


def placement_options(hosts: Sequence[str], ranks_per_host: int, gres_gpus: int) -> list[str]:
    """Several hosts come from SLURM_HOSTFILE, a line for each rank, because --nodelist is re-sorted.

    Newer Slurm refuses --nodes beside it, and takes it only for a step of a job that it has placed.
    """
    where = ["--distribution=arbitrary"] if len(hosts) > 1 else ["--nodes=1", f"--nodelist={hosts[0]}"]
    return [*where, f"--ntasks={len(hosts) * ranks_per_host}", *_resources(gres_gpus)]


def _resources(gres_gpus: int) -> list[str]:
    # Every rank must see every GPU. Steps overlap because we share the GPUs out ourselves,
    # and a step that queued behind another would look like a hang.
    gpus = [f"--gres=gpu:{gres_gpus}", "--gpu-bind=none"] if gres_gpus else []
    # The ranks get the node's ulimits, and not those of the login shell.
    return [*gpus, "--overlap", "--whole", "--cpu-bind=none", "--export=ALL", "--propagate=NONE"]


def container_options(inventory: Inventory, name: str | None) -> list[str]:
    """pyxis takes any container that has the name, whatever its image, so a name must be for one use."""
    container = slurm_section(inventory).container
    if not container or inventory.named_engine != "nccl-tests":
        return []
    options = {"image": container.image, "mounts": ",".join(container.mounts), "workdir": container.workdir}
    # no_exec: share its files, but do not join a step that is running, whose mounts and GPUs would apply.
    named = [Shell(f"--container-name={name}:no_exec")] if name else []
    return [*(f"--container-{key}={value}" for key, value in options.items() if value), *named]


def container_removal(name: str) -> list[str]:
    """pyxis keeps a named container, unless the site scopes it to the job."""
    return ["enroot", "remove", "--force", Shell(f"pyxis_{name}")]


def step_options(launch: Launch, inventory: Inventory, container: str | None) -> list[str]:
    slurm = slurm_section(inventory)
    gpus = inventory.kinds_by_host[launch.hosts[0]].gpus if slurm.gres and launch.on_gpus else 0
    return [
        *placement_options(launch.hosts, len(launch.gpus), gpus),
        "--kill-on-bad-exit=1",  # or the other ranks hang on when one dies
        *([f"--mpi={slurm.mpi}"] if slurm.mpi else []),
        *container_options(inventory, container),
        *slurm.args,
    ]


def hostfile_text(hosts: Sequence[str], ranks_per_host: int) -> str | None:
    return "".join(f"{host}\n" * ranks_per_host for host in hosts) if len(hosts) > 1 else None


def command_line(words: Iterable[str]) -> Shell:
    return Shell(" ".join(word if isinstance(word, Shell) else shlex.quote(word) for word in words))


def shell_lines(launch: Launch, srun: Sequence[str]) -> list[str]:
    """Bash that runs the launch through the given srun command, in a subshell of its own."""
    command = command_line([*srun, *launch.rank_command()])
    if len(launch.hosts) == 1:
        return [command]
    each_rank = " ".join(['"$host"'] * len(launch.gpus))
    return [
        "hostfile=$(mktemp)",
        """trap 'rm -f "$hostfile"' EXIT""",
        f"""for host in {shlex.join(launch.hosts)}; do printf '%s\\n' {each_rank}; done >"$hostfile\"""",
        f"SLURM_HOSTFILE=$hostfile {command}",
    ]
