"""Which mpirun is installed, and how each family of them spells what we need."""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.config.launcher import MpiLauncher
from orchestrator.errors import InputError

# mpirun would otherwise take its hosts, and its way of starting ranks, from a surrounding job.
LEAVE_SCHEDULER = 'unset "${!SLURM_@}" "${!PBS_@}" "${!LSB_@}" PE_HOSTFILE'
_RANKS_NEED = re.compile(r"(LD_LIBRARY_|PYTHON)?PATH|(NCCL|UCX|FI|MPI4PY)_\w+")
_IPV6_ONLY = "the nodes have IPv6 only"
_OF_ONE_SHELL = {"_", "PWD", "OLDPWD", "SHLVL", "TMPDIR"}


@dataclass(frozen=True)
class Way:
    """Shell text. It may use $scratch, a private folder with the file `hosts`, and $ssh, the program."""

    options: str
    lines: tuple[str, ...] = ()  # settings are variables where they can be, so that `args` may repeat them


@dataclass(frozen=True)
class Family:
    sign: str  # matches the output of --version, and what `question` adds to it
    here: Way  # for ranks on this machine alone
    across: Way  # for a rank on each line of the host file
    export: str = ""  # the option that passes a variable on, unless all are


# Copies that start together trip over each other's session folder unless each has its own TMPDIR.
# Left alone, Open MPI also waits 2 s before it reports that a rank has failed.
_OPEN_MPI = 'export TMPDIR="$scratch" OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1'
_OPEN_MPI_4 = (
    _OPEN_MPI,
    "export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_odls_base_sigkill_timeout=0",
)
_OPEN_MPI_5 = (_OPEN_MPI, "export PRTE_MCA_hwloc_default_binding_policy=none")
_HYDRA_HERE = Way("-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1", ("export HYDRA_BINDING=none",))
_HYDRA_ACROSS = '-launcher ssh -f "$scratch/hosts" -launcher-exec'
# Hydra's daemons call home over IPv4 alone, so their ssh carries the call.
_TUNNEL = """cat >"$scratch/tunnel" <<'END' && chmod +x "$scratch/tunnel" && export ssh
#!/bin/bash
[[ $* =~ --control-port\\ ([0-9.:]+) ]]
exec "$ssh" -oExitOnForwardFailure=yes "-R${BASH_REMATCH[1]}:${BASH_REMATCH[1]}" "$@"
END"""
# Without tree spawn, only the head needs a key to the nodes. Open MPI 4's daemons still look for the
# agent there, so the list has one that they can find. A daemon that leaves its ssh session can die
# unseen, and mpirun then hangs.
FAMILIES = (
    Family(
        r"\((Open MPI|OpenRTE)\) [1-4]\.",
        here=Way("--oversubscribe", (*_OPEN_MPI_4, "export OMPI_MCA_plm=isolated")),
        across=Way('--hostfile "$scratch/hosts"', (
            *_OPEN_MPI_4,
            'export OMPI_MCA_rmaps=seq OMPI_MCA_orte_keep_fqdn_hostnames=1 OMPI_MCA_plm_rsh_agent="$ssh:ssh"',
            "export OMPI_MCA_plm_rsh_no_tree_spawn=1 OMPI_MCA_plm_rsh_num_concurrent=100000",
            "export OMPI_MCA_orte_leave_session_attached=1",
        )),
        export="-x",
    ),
    Family(
        r"\((Open MPI|PRRTE)\)",
        here=Way("--oversubscribe", _OPEN_MPI_5),
        across=Way('--hostfile "$scratch/hosts" --map-by seq', (
            *_OPEN_MPI_5,
            'export PRTE_MCA_plm_ssh_agent="$ssh" PRTE_MCA_prte_leave_session_attached=1',
            "export PRTE_MCA_plm_ssh_no_tree_spawn=1 PRTE_MCA_plm_ssh_num_concurrent=100000",
        )),
        export="-x",
    ),
    Family(
        f"(?s)HYDRA.*{_IPV6_ONLY}",
        here=_HYDRA_HERE,
        across=Way(f'-localhost 127.0.0.1 {_HYDRA_ACROSS} "$scratch/tunnel"', (*_HYDRA_HERE.lines, _TUNNEL)),
    ),
    Family("HYDRA", here=_HYDRA_HERE, across=Way(f'{_HYDRA_ACROSS} "$ssh"', _HYDRA_HERE.lines)),
)  # fmt: skip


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


def question(section: MpiLauncher, for_mpi4py: bool, node: str | None) -> str:
    """A script that finds mpirun, and looks up a node if there is one. `read_answer` reads what it prints."""
    lines = [
        r"printf '\0\0'; env -0; printf '\0'",
        *setup_lines(section.setup),
        *(
            _named(section.mpirun)
            if section.mpirun
            else _search(section.python or sys.executable, for_mpi4py)
        ),
        "[[ -z $found || $found == /* ]] || found=$PWD/$found",
        r"""printf '\0\0'; env -0; printf '\0%s\0\0' "$found" """,
        '[[ -z $found ]] || "$found" --version </dev/null',
    ]
    if node:
        has = f"getent ahostsv{{}} {shlex.quote(node)} &>/dev/null".format
        lines.append(f"! {has(4)} && {has(6)} && echo {_IPV6_ONLY}")
    return "\n".join(lines)


def _named(program: str) -> list[str]:
    home = '"$HOME"/' if program.startswith("~/") else ""
    return [f"found=$(type -P -- {home}{shlex.quote(program.removeprefix('~/'))})"]


def _search(python: str, for_mpi4py: bool) -> list[str]:
    """mpi4py loads the MPI of its Python environment if there is one; nccl-tests was built on the system's."""
    choices = '"$own" "$system" mpirun' if for_mpi4py else '"$system" mpirun "$own"'
    return [
        f"bin=$(type -P -- {shlex.quote(python)}); bin=${{bin%/*}} own=",
        'if [[ $bin && $bin != /usr/bin && -z $MPI4PY_LIBMPI ]] && compgen -G "$bin/../lib/libmpi.*"; then',
        "  own=$bin/mpiexec",
        "fi",
        'system=$(type -aP mpirun mpiexec | grep -vxF -e "${own%exec}run" -e "$own" | head -n1)',
        f"found=$(type -P {choices} | head -n1)",
    ]


def read_answer(answer: str, named: str | None, where: str) -> Mpi:
    parts = answer.split("\0\0")
    if len(parts) < 5:
        raise InputError(
            f"launcher.setup did not finish on {where}: {parts[-1].strip(chr(0)).strip()[-500:]}"
        )
    before, after, program, version = parts[1], *parts[-3:]
    if not PurePosixPath(program).is_absolute():
        raise InputError(_missing(named, where))
    family = next((family for family in FAMILIES if re.search(family.sign, version)), None)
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
            f"launcher.mpirun: no program {named!r} on {where}, or it lacks its run bit. "
            "Give its path, or load it in `launcher.setup`"
        )
    return (
        f"no mpirun on {where}. Load the cluster's MPI in `launcher.setup`, or name it in `launcher.mpirun`. "
        "With no MPI of your own, run: pip install 'busbw[mpich]'"
    )
