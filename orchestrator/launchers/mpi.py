"""Which mpirun is installed, and how each family of them spells what we need."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.errors import InputError

# mpirun would otherwise take its hosts, and its way of starting ranks, from a surrounding job.
LEAVE_SCHEDULER = 'unset "${!SLURM_@}" "${!PBS_@}" "${!LSB_@}" PE_HOSTFILE'
_RANKS_NEED = re.compile(r"(LD_LIBRARY_|PYTHON)?PATH|(NCCL|UCX|FI|MPI4PY)_\w+")
_OF_ONE_SHELL = {"_", "PWD", "OLDPWD", "SHLVL", "TMPDIR"}


@dataclass(frozen=True)
class Family:
    """Shell text. It may use $scratch, a private folder with the file `hosts`, and $ssh, the program.

    Settings are variables where they can be, because the user's `args` may then repeat them.
    """

    version: str  # matches the output of --version
    always: str
    here: str  # options for ranks on this machine alone
    across: str  # options for a rank on each line of the host file
    here_env: str = ""
    across_env: str = ""
    export: str = ""  # the option that passes a variable on, unless all are


_OPEN_MPI = "--allow-run-as-root --bind-to none"
# Copies of Open MPI that start together trip over each other's session folder unless each has a TMPDIR.
# Without tree spawn only the head needs a key to the nodes.
FAMILIES = (
    Family(
        version=r"\((Open MPI|OpenRTE)\) [1-4]\.",
        always=_OPEN_MPI,
        here="--oversubscribe",
        here_env='TMPDIR="$scratch" OMPI_MCA_plm=isolated',
        across='--hostfile "$scratch/hosts"',
        across_env='TMPDIR="$scratch" OMPI_MCA_rmaps=seq OMPI_MCA_plm_rsh_agent="$ssh" '
        "OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_plm_rsh_num_concurrent=100000 "
        "OMPI_MCA_orte_keep_fqdn_hostnames=1",
        export="-x",
    ),
    Family(
        version=r"\((Open MPI|PRRTE)\)",
        always=_OPEN_MPI,
        here="--oversubscribe",
        here_env='TMPDIR="$scratch"',
        across='--hostfile "$scratch/hosts" --map-by seq',
        across_env='TMPDIR="$scratch" PRTE_MCA_plm_ssh_agent="$ssh" '
        "PRTE_MCA_plm_ssh_no_tree_spawn=1 PRTE_MCA_plm_ssh_num_concurrent=100000",
        export="-x",
    ),
    Family(
        version=r"HYDRA|Intel\(R\) MPI",
        always="-bind-to none",
        here="-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1",
        across='-launcher ssh -launcher-exec "$ssh" -f "$scratch/hosts"',
    ),
)


@dataclass(frozen=True)
class Mpi:
    program: str
    family: Family
    exports: tuple[str, ...]  # the variables that remote ranks need, since they get no login

    def export_options(self) -> str:
        option = self.family.export
        return " ".join(f"{option} {name}" for name in (*self.exports, "BUSBW_LAUNCH")) if option else ""


def setup_lines(setup: tuple[str, ...]) -> list[str]:
    """The site's lines. The first one that fails ends the script."""
    failed = "busbw: this line of launcher.setup failed: "
    lines = [
        f"{{ {line}\n}} </dev/null || {{ echo {shlex.quote(failed + line)}; exit 1; }}" for line in setup
    ]
    return [*lines, "set +eu"] if lines else []


def question(setup: tuple[str, ...], named: str | None, python: str, for_mpi4py: bool) -> str:
    """A script that finds mpirun. `read_answer` reads what it prints.

    mpi4py loads the MPI of its Python environment if there is one; nccl-tests was built on the system's.
    """
    if named:
        home = '"$HOME"/' if named.startswith("~/") else ""
        search = [f"found=$(type -P -- {home}{shlex.quote(named.removeprefix('~/'))})"]
    else:
        folder = f'"$(dirname "$(type -P -- {shlex.quote(python)})")"'
        search = [
            f"bin={folder} own=",
            '[[ $bin != /usr/bin && -e $bin/../lib/libmpi.so && -z $MPI4PY_LIBMPI ]] && own="$bin/mpiexec"',
            'system=$(type -aP mpirun mpiexec | grep -vxF -e "$bin/mpirun" -e "$bin/mpiexec" | head -n1)',
            'found=$(type -P "$own" "$system" mpirun | head -n1)'
            if for_mpi4py
            else 'found=$(type -P "$system" mpirun "$own" | head -n1)',
        ]
    return "\n".join([
        r"printf '\0\0'; env -0; printf '\0'",
        *setup_lines(setup),
        *search,
        '[[ -z $found || $found == /* ]] || found=$PWD/$found',
        r"""printf '\0\0'; env -0; printf '\0%s\0\0' "$found" """,
        '[[ -z $found ]] || "$found" --version </dev/null',
    ])  # fmt: skip


def read_answer(answer: str, named: str | None, where: str) -> Mpi:
    parts = answer.split("\0\0")
    if len(parts) < 5:
        raise InputError(
            f"launcher.setup did not finish on {where}: {parts[-1].strip(chr(0)).strip()[-500:]}"
        )
    before, after, program, version = parts[1], *parts[-3:]
    if not PurePosixPath(program).is_absolute():
        raise InputError(_missing(named, where))
    family = next((family for family in FAMILIES if re.search(family.version, version)), None)
    if not family:
        raise InputError(
            f"{program} on {where} is neither Open MPI's mpirun nor MPICH's. Its --version says "
            f"{version.strip()[:300]!r}. Name another in `launcher.mpirun`, or use the `command` launcher"
        )
    return Mpi(program, family, _exports(set(before.split("\0")), after.split("\0")))


def _exports(before: set[str], after: list[str]) -> tuple[str, ...]:
    names = {entry.partition("=")[0]: entry not in before for entry in after}
    wanted = {name for name, changed in names.items() if changed or _RANKS_NEED.fullmatch(name)}
    return tuple(sorted(name for name in wanted - _OF_ONE_SHELL if name.isidentifier()))


def _missing(named: str | None, where: str) -> str:
    if named:
        return (
            f"launcher.mpirun: no program {named!r} on {where}. Give its path, or load it in `launcher.setup`"
        )
    return (
        f"no mpirun on {where}. Load the cluster's MPI in `launcher.setup`, or name it in `launcher.mpirun`. "
        "With no MPI of your own, run: pip install 'busbw[mpich]'"
    )
