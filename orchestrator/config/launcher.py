"""The inventory's `launcher` section: how ranks are started."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.config.fabric import Fabric
from orchestrator.config.faults import Fault
from orchestrator.config.fields import Line, Section, Several, Switch, Text, one_of, schema_of
from orchestrator.config.leaves import Leaves


def _slurm_time(text: str) -> str:
    if not re.fullmatch(r"\d+(-\d+)?(:\d+){0,2}", text):
        raise ValueError("not a Slurm time. Write minutes (30), MM:SS (30:00), H:MM:SS or D-H:MM:SS")
    return text


def _directive(text: str) -> str:
    directive = text.removeprefix("#SBATCH").strip()
    if not re.match(r"--?[A-Za-z][\w-]*($|[= ])", directive):
        raise ValueError("not an sbatch option. Write it as --constraint=h100")
    shlex.split(directive, comments=True)  # refuses a quote that is not closed, as sbatch would
    return directive


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


Words = Annotated[tuple[Line, ...], BeforeValidator(_words), schema_of("array", "string")]


class AnyLauncher(Section):
    start_timeout_s: Annotated[float, Field(gt=0, le=86_400)] | None = None
    """Seconds that ranks may take to start, before the time for the transfers is added."""


class ProcessLauncher(AnyLauncher):
    python: Line | None = None
    """The Python that has busbw on the nodes. Default: the one that runs the command."""
    setup: Several[Text] = ()
    """Shell lines to run first, such as `module load`."""


class Container(Section):
    """A pyxis container for nccl-tests."""

    image: Line
    mounts: Several[Line] = ()
    workdir: Line | None = None


class Slurm(ProcessLauncher):
    kind: Literal["slurm"] = "slurm"
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    reservation: Line | None = None
    time: Annotated[Line, AfterValidator(_slurm_time)] | None = None
    """The job's time limit. Default: from the plan."""
    mpi: Line | None = None
    """The value of `srun --mpi`."""
    gres: Switch = True
    """Ask for GPUs with --gres. A run turns this off by itself where Slurm manages none."""
    queue_hours: Annotated[float, Field(gt=0, le=8760)] = 24
    """How long the job may wait to start."""
    directives: Several[Annotated[Line, AfterValidator(_directive)]] = ()
    """Further sbatch options."""
    args: Words = ()
    """Further srun options."""
    container: Container | None = None
    template: Line | None = None
    """The site's own jinja2 template for the job script."""


def _ssh_destination(text: str) -> str:
    if not re.fullmatch(r"(\w[\w.@-]*@)?[\w:][\w.:%-]*", text, re.ASCII) or text.count(":") == 1:
        raise ValueError("not a host or user@host. Put a port or a jump host in ~/.ssh/config")
    return text


class MpiLauncher(ProcessLauncher):
    mpirun: Line | None = None
    """The program, by name or path. Default: the one that goes with the engine's MPI library."""
    args: Words = ()
    """Further mpirun options."""


class Mpirun(MpiLauncher):
    kind: Literal["mpirun"]
    head: Annotated[Line, AfterValidator(_ssh_destination)] | None = None
    """Where mpirun runs, as you would name it to ssh. Default: this machine."""


class Local(MpiLauncher):
    kind: Literal["local"]


class Command(AnyLauncher):
    kind: Literal["command"]
    command: Annotated[Words, Field(min_length=1)]


class Simulate(AnyLauncher):
    kind: Literal["simulate"]
    seed: int = 0
    noise: Annotated[float, Field(ge=0, le=0.2)] | None = None
    """The spread between launches. Default: 0.01, or 0.02 if `rough`."""
    rough: Switch = False
    """A cluster in production, with dips, slow rounds and other jobs."""
    routes: Annotated[Literal["hashed", "balanced"], BeforeValidator(one_of("hashed", "balanced"))] = "hashed"
    """How static routes are spread over the uplinks."""
    busy_leaves: Several[Line] = ()
    """Leaves on which other jobs load the same few uplinks in every round."""
    leaves: Leaves | None = None
    """The true cabling, where `fabric.leaves` is wrong or missing."""
    rerouted: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of the NICs to which the true routes are not those of `fabric.routes`."""
    sharp: Switch = False
    """The switches can reduce, for jobs that enable CollNet."""
    faults: tuple[Fault, ...] = ()

    def is_wired(self, fabric: Fabric) -> bool:
        """The true cabling is that of `fabric.ibnetdiscover`."""
        return self.leaves is None and fabric.ibnetdiscover is not None

    def true_leaves(self, mapped: Leaves) -> Leaves:
        return mapped if self.leaves is None else self.leaves


LAUNCHERS: dict[str, type[AnyLauncher]] = {
    "slurm": Slurm, "mpirun": Mpirun, "local": Local, "command": Command, "simulate": Simulate,
}  # fmt: skip


def _with_kind(value: Any) -> Any:
    section = {"kind": value} if isinstance(value, str) else value
    if not isinstance(section, dict):
        return section
    return {**section, "kind": str(section.get("kind", "slurm")).lower()}


LauncherSection = Annotated[
    Slurm | Mpirun | Local | Command | Simulate, Field(discriminator="kind"), BeforeValidator(_with_kind)
]
