"""The inventory's `launcher` section: how ranks are started."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.config.faults import Fault
from orchestrator.config.fields import Line, Section, Several, Text, schema_of


def _slurm_time(text: str) -> str:
    if not re.fullmatch(r"\d+(-\d+)?(:\d+){0,2}", text):
        raise ValueError("not a Slurm time. Write minutes (30), MM:SS (30:00), H:MM:SS or D-H:MM:SS")
    return text


def _directive(text: str) -> str:
    directive = text.removeprefix("#SBATCH").strip()
    if not re.match(r"--?[A-Za-z][\w-]*($|[= ])", directive):
        raise ValueError("not an sbatch option. Write it as --constraint=h100")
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
    directives: Several[Annotated[Line, AfterValidator(_directive)]] = ()
    """Further sbatch options."""
    args: Words = ()
    """Further srun options."""
    container: Container | None = None
    template: Line | None = None
    """The site's own jinja2 template for the job script."""


class Mpirun(ProcessLauncher):
    kind: Literal["mpirun"]
    mpirun: Line = "mpirun"
    """The program, by name or path."""
    args: Words = ()
    """Further mpirun options."""
    head: Line | None = None
    """Where mpirun runs, reached over SSH. Default: this machine."""


class Local(ProcessLauncher):
    kind: Literal["local"]
    mpirun: Line | None = None
    args: Words = ()


class Command(AnyLauncher):
    kind: Literal["command"]
    command: Annotated[Words, Field(min_length=1)]


class Simulate(AnyLauncher):
    kind: Literal["simulate"]
    seed: int = 0
    noise: Annotated[float, Field(ge=0, le=0.2)] = 0.01
    faults: tuple[Fault, ...] = ()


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
