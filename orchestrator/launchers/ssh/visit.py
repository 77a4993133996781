"""One script on one host."""

import contextlib
import math
import os
import shlex
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from subprocess import PIPE, STDOUT

from orchestrator.launchers.ssh.head import Head
from orchestrator.launchers.ssh.refusals import SshError, last_words, tries, was_dropped, way_out
from orchestrator.launchers.ssh.routes import Routes, batch_options
from orchestrator.launchers.ssh.target import resolve
from orchestrator.launchers.supervised import LOADER

MAX_OUTPUT = 2**24
# What comes before and after is the chatter of ssh and of the user's start-up files.
_BEGINS, _ENDS = "---busbw-begins---", "---busbw-ends---"
# The script gets its own process group, which ends when we hang up.
_WRAPPER = """exec 2>/dev/null
printf %s {begins}
set -m
(set +m; eval {script}) </dev/null &
job=$!
(read -r; kill -KILL -$job) >/dev/null &
wait $job
kill -KILL -$job $!
printf %s {ends}
"""


@dataclass(frozen=True)
class Errand:
    """What to run on every host, and the way there."""

    script: str
    timeout_s: float
    login_shell: bool
    routes: Routes
    head: Head | None


class Visit:
    """Runs on a thread of its own, which is left behind if it takes too long."""

    def __init__(self, host: str, errand: Errand) -> None:
        self.host = host
        self.deadline = time.monotonic() + errand.timeout_s
        self._errand = errand
        self._bash = ["bash", "-lc" if errand.login_shell else "-c", LOADER]
        self._wait_s = math.ceil(errand.timeout_s) + 1
        self._hang_up: Callable[[], object] = lambda: None
        self._abandoned = False

    def run(self) -> str:
        """What the script printed. Raises `SshError`, with the reason, if it did not run to its end."""
        head = self._errand.head
        for _ in tries():
            said = self._from_head(head) if head else self._from_here()
            chatter, began, rest = said.decode(errors="replace").partition(_BEGINS)
            if began or not was_dropped(chatter):
                break
        output, ended, _ = rest.rpartition(_ENDS)
        if ended:
            return output
        if len(said) == MAX_OUTPUT:
            raise SshError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
        if began:
            raise SshError("the connection was lost")
        raise SshError(
            way_out(chatter, self.host, head.name if head else "this machine") or last_words(chatter)
        )

    def abandon(self) -> None:
        self._abandoned = True
        with contextlib.suppress(OSError):  # it has just closed
            self._hang_up()

    def _from_head(self, head: Head) -> bytes:
        """By the head's own ssh, as mpirun goes: a laptop seldom has a key to the nodes, or knows theirs."""
        ssh = ["ssh", "-a", *batch_options(self._wait_s), "--", self.host, shlex.join(self._bash)]
        is_head = self.host == head.name.rpartition("@")[2]
        ours, theirs = os.pipe()
        job = head.start(self._bash if is_head else ssh, self._input(), os.fdopen(theirs, "wb", 0))
        with os.fdopen(ours, "rb") as output:
            try:
                self._guard(job.terminate)
                return output.read(MAX_OUTPUT)
            finally:
                job.terminate()

    def _from_here(self) -> bytes:
        from orchestrator.launchers.ssh import direct  # paramiko is slow to import

        target, bash = resolve(self.host), shlex.join(self._bash)
        said = direct.exchange(target, bash, self._input(), MAX_OUTPUT, self._errand.timeout_s, self._guard)
        if said is not None:
            return said
        program, *rest = self._errand.routes.command(target, self._wait_s)
        with subprocess.Popen(
            [program, "-a", *rest, bash], stdin=PIPE, stdout=PIPE, stderr=STDOUT, start_new_session=True
        ) as ssh:
            assert ssh.stdin and ssh.stdout
            try:
                self._guard(ssh.terminate)
                with contextlib.suppress(BrokenPipeError):  # its output says why
                    os.write(ssh.stdin.fileno(), self._input())
                return ssh.stdout.read(MAX_OUTPUT)
            finally:
                ssh.terminate()

    def _input(self) -> bytes:
        script = _WRAPPER.format(begins=_BEGINS, ends=_ENDS, script=shlex.quote(self._errand.script))
        return script.encode(errors="surrogateescape") + b"\0"

    def _guard(self, hang_up: Callable[[], object]) -> None:
        self._hang_up = hang_up
        if self._abandoned:
            raise SshError("too late")
