"""What the mpirun and local launchers share: a bash script that starts mpirun and cleans up after it."""

import math
import secrets
import shlex
import tempfile
from abc import abstractmethod
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from subprocess import PIPE

from orchestrator.config import launcher as config
from orchestrator.config.inventory import Inventory
from orchestrator.errors import Stopped
from orchestrator.launchers import mpi
from orchestrator.launchers.base import Launch, Process, ProcessLauncher, bash_script
from orchestrator.launchers.child import Child, allow_many_files

# A script comes on standard input, up to a NUL: no limit on its length, and no login shell to quote for.
LOADER = 'IFS= read -r -d "" script && eval "$script"'
SETUP_TIMEOUT_S = 120
_SUPERVISOR = files(__package__).joinpath("supervise.sh").read_text(encoding="utf-8")


class Bash(Child):
    """A script on this machine. Its standard input stays open for as long as we live."""

    def __init__(self, script: str, log: Path) -> None:
        super().__init__(["bash", "-c", LOADER], log, stdin=PIPE)
        self.send(script.encode(errors="surrogateescape") + b"\0")
        self._reaped = False

    def poll(self) -> int | None:
        if (code := super().poll()) is not None:
            self.reap(0)
        return code

    def reap(self, deadline: float) -> None:
        if not self._reaped:  # later, its process group's number may be someone else's
            self._reaped = True
            super().reap(deadline)


class SupervisedLauncher(ProcessLauncher):
    grace_s = 20.0  # supervise.sh gives mpirun 3 s, and then each host 10 s
    where = "this machine"

    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        assert isinstance(inventory.launcher, config.MpiLauncher)
        self._section = inventory.launcher
        allow_many_files()

    @abstractmethod
    def _command(self, launch: Launch) -> tuple[list[str], str]:
        """The lines that prepare a launch, and its mpirun command."""

    def _a_remote_host(self) -> str | None:
        return None

    def _spawn(self, script: str, log: Path) -> Process:
        return Bash(script, log)

    def prepare(self) -> None:
        _ = self._mpi

    def start(self, launch: Launch, interactive: bool = False) -> Process:
        preparation, command = self._command(launch)
        script = bash_script(
            *self._opening(),
            _SUPERVISOR,
            f"mark={secrets.token_hex(16)} interactive={interactive:d}",
            "use_patient_ssh",
            *preparation,
            f"supervise {command}",
        )
        return self._spawn(script, launch.log)

    def script(self, launch: Launch, timeout_s: float) -> str:
        preparation, command = self._command(launch)
        limited = f"timeout --foreground --kill-after=10 {math.ceil(timeout_s)} {command} </dev/null"
        return bash_script(
            "# shellcheck disable=SC2016,SC2034",
            *self._opening(),
            "export BUSBW_LAUNCH=by-hand",
            *preparation,
            limited,
        )

    def _opening(self) -> list[str]:
        no_room = '{ echo "busbw: cannot write to ${TMPDIR:-/tmp}"; exit 1; }'  # mpirun would blame the nodes
        return [
            *mpi.setup_lines(self._section.setup),
            mpi.LEAVE_SCHEDULER,
            f"scratch=$(mktemp -d) || {no_room}",
            """trap 'rm -rf "$scratch"' EXIT""",
            f'head -c 64K /dev/zero >"$scratch/room" || {no_room}',
            "ssh=$(type -P ssh)",
        ]

    def _after_setup(self, script: str) -> str:
        """For `shell`, which looks at sick nodes too, and so goes on after a line that fails."""
        return bash_script("{ :", *self._section.setup, "} &>/dev/null </dev/null", "set +eu", script)

    def _mpirun(self, launch: Launch, options: str, rank_script: str) -> str:
        """mpirun never sees the ranks' own words, some of which it would take for its options."""
        ranks = str(len(launch.hosts) * len(launch.gpus))
        # The working directory need not exist on the nodes.
        rank = f'cd "$0" 2>/dev/null; {rank_script}exec {shlex.join(launch.rank_command())}'
        words = shlex.join([*self._section.args, "-n", ranks, "-wdir", "/", "/bin/sh", "-c", rank])
        return f'{shlex.quote(self._mpi.program)} {options} {words} "$PWD"'

    @cached_property
    def _mpi(self) -> mpi.Mpi:
        section = self._section
        for_mpi4py = self.inventory.named_engine != "nccl-tests"
        question = mpi.question(section, for_mpi4py, self._a_remote_host())
        answer = self._output(question, SETUP_TIMEOUT_S)
        if answer is None:
            raise Stopped(
                f"launcher.setup and `mpirun --version` did not end in {SETUP_TIMEOUT_S} s on {self.where}"
            )
        return mpi.read_answer(answer, section.mpirun, self.where)

    def _output(self, script: str, timeout_s: float) -> str | None:
        """What a script prints where mpirun runs, or None if it takes too long."""
        with tempfile.NamedTemporaryFile() as log:
            steps = self.watch([("script", partial(self._spawn, script, Path(log.name)))], timeout_s)
            return None if steps["script"].timed_out else log.read().decode(errors="replace")
