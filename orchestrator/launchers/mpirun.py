"""Clusters without a scheduler: mpirun, on this machine or on a head node that we reach over SSH."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Mpirun
from orchestrator.errors import InputError, Stopped
from orchestrator.launchers.base import Launch, Process, Replies, bash_script
from orchestrator.launchers.ssh.fanout import Fanout
from orchestrator.launchers.ssh.head import Head, connect
from orchestrator.launchers.ssh.refusals import way_out
from orchestrator.launchers.ssh.routes import Routes
from orchestrator.launchers.ssh.target import resolve
from orchestrator.launchers.ssh.visit import Errand
from orchestrator.launchers.supervised import LOADER, SupervisedLauncher
from orchestrator.model import Step

LOG_TAIL = 2**20
# Both are written by the script around mpirun.
_NO_ROOM = re.compile(r"^busbw: cannot write to (.*)", re.MULTILINE)
_SSH_FAILED = re.compile(r"busbw: ssh (\S+): (.*)")


class MpirunLauncher(SupervisedLauncher):
    def __init__(self, inventory: Inventory) -> None:
        super().__init__(inventory)
        assert isinstance(inventory.launcher, Mpirun)
        self._head_name = inventory.launcher.head
        self.where = self._head_name or self.where
        self._routes = Routes()

    def start(self, launch: Launch, interactive: bool = False) -> Process:
        return _Watched(super().start(launch, interactive), launch.log, self.where)

    def run(self, launches: Sequence[Launch], timeout_s: float) -> dict[str, Step]:
        steps = super().run(launches, timeout_s)
        for launch in launches:
            if steps[launch.id].exit_code:
                _require_sound_set_up(_tail(launch.log), self.where)
        return steps

    def script(self, launch: Launch, timeout_s: float) -> str:
        script = super().script(launch, timeout_s)
        if not self._head_name:
            return script
        return bash_script(f"ssh {shlex.quote(self._head_name)} bash -l <<'ON_HEAD'", f"{script}ON_HEAD")

    def shell(self, hosts: Sequence[str], script: str, timeout_s: float) -> Replies:
        head = self._head if self._head_name else None
        login_shell = bool(self._section.setup)  # which is what defines `module`
        with closing(Routes()) as routes:
            errand = Errand(self._after_setup(script), timeout_s, login_shell, routes, head)
            return Fanout(errand, self.checkpoint).run(hosts)

    def require_service(self) -> None:
        if "_head" in vars(self):
            self._head.require_steady()

    def close(self) -> None:
        if head := vars(self).pop("_head", None):
            head.close()
        self._routes.close()

    def _command(self, launch: Launch) -> tuple[list[str], str]:
        way = self._mpi.family.across
        # A line for each rank is the one form whose order every mpirun keeps.
        preparation = [
            f"for host in {shlex.join(launch.hosts)}; do",
            f"""  printf '%s\\n'{' "$host"' * len(launch.gpus)}""",
            'done >"$scratch/hosts"',
            *way.lines,
        ]
        return preparation, self._mpirun(launch, f"{way.options} {self._mpi.export_options()}", "")

    def _a_remote_host(self) -> str | None:
        return self.inventory.hosts[-1]

    def _spawn(self, script: str, log: Path) -> Process:
        if not self._head_name:
            return super()._spawn(script, log)
        data = script.encode(errors="surrogateescape") + b"\0"
        return self._head.start(["bash", "-lc", LOADER], data, log.open("ab", 0))

    @cached_property
    def _head(self) -> Head:
        return connect(self.where, self._routes.command(resolve(self.where)), self.checkpoint)


class _Watched:
    """A `Process` whose failure is no result if the set-up caused it."""

    def __init__(self, process: Process, log: Path, where: str) -> None:
        self._process = process
        self._log = log
        self._where = where
        self.send, self.terminate, self.reap = process.send, process.terminate, process.reap

    def poll(self) -> int | None:
        if code := self._process.poll():
            _require_sound_set_up(_tail(self._log), self._where)
        return code


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - LOG_TAIL, 0))
        return file.read().decode(errors="replace")


def _require_sound_set_up(said: str, where: str) -> None:
    if folder := _NO_ROOM.search(said):
        raise Stopped(
            f"mpirun's temporary folder {folder[1]} on {where} is full or cannot be written to. "
            "Make room there, or export another TMPDIR in `launcher.setup`"
        )
    for host, message in _SSH_FAILED.findall(said):
        if advice := way_out(message, host, where):
            raise InputError(f"mpirun cannot log in to {host}: {advice}")
