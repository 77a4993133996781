"""One script on one host."""

import contextlib
import math
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from paramiko import Channel

from orchestrator.launchers.ssh.dialer import BROKEN, Dialer
from orchestrator.launchers.ssh.head import Head
from orchestrator.launchers.ssh.refusals import way_out
from orchestrator.launchers.ssh.target import LoginRefusedError, SshError, resolve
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
    dialer: Dialer
    head: Head | None


class Visit:
    """Runs on a thread of its own, which is left behind if it takes too long."""

    def __init__(self, host: str, errand: Errand) -> None:
        self.host = host
        self.deadline = time.monotonic() + errand.timeout_s
        self._errand = errand
        self._bash = shlex.join(["bash", "-lc" if errand.login_shell else "-c", LOADER])
        self._hang_up: Callable[[], object] = lambda: None
        self._abandoned = False

    def run(self) -> str:
        """What the script printed. Raises `SshError`, with the reason, if it did not run to its end."""
        head = self._errand.head
        try:
            said = self._from_head(head) if head else self._from_here()
        except BROKEN as error:
            raise SshError(f"the connection failed: {error}") from None
        chatter, began, rest = said.decode(errors="replace").partition(_BEGINS)
        output, ended, _ = rest.rpartition(_ENDS)
        if ended:
            return output
        if len(said) == MAX_OUTPUT:
            raise SshError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
        if began or not chatter.strip():
            raise SshError("the connection was lost")
        last = chatter.strip().splitlines()[-1][-200:]
        raise SshError(way_out(last, self.host, head.name if head else "this machine") or last)

    def abandon(self) -> None:
        self._abandoned = True
        threading.Thread(target=self._hang_up_quietly, daemon=True).start()  # that too may block

    def _from_head(self, head: Head) -> bytes:
        """By the head's own ssh, as mpirun goes: a laptop seldom has a key to the nodes, or knows theirs."""
        with head.session() as channel:
            is_head = self.host == head.name.rpartition("@")[2]
            return self._exchange(channel, self._bash if is_head else shlex.join(self._ssh()))

    def _from_here(self) -> bytes:
        try:
            transport = self._errand.dialer.connect(resolve(self.host), self._errand.timeout_s)
        except LoginRefusedError:  # ssh has ways in that paramiko lacks, such as host-based and Kerberos
            return self._by_program()
        with transport:
            self._guard(transport.close)
            return self._exchange(transport.open_session(), self._bash)

    def _by_program(self) -> bytes:
        pipe = subprocess.PIPE
        with subprocess.Popen(self._ssh(), stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as ssh:
            assert ssh.stdin and ssh.stdout
            try:
                self._guard(ssh.kill)
                with contextlib.suppress(BrokenPipeError):  # its output says why
                    os.write(ssh.stdin.fileno(), self._input())
                return ssh.stdout.read(MAX_OUTPUT)
            finally:
                ssh.kill()

    def _exchange(self, channel: Channel, command: str) -> bytes:
        self._guard(channel.close)
        channel.set_combine_stderr(True)
        channel.exec_command(command)
        with contextlib.suppress(OSError):  # its output says why
            channel.sendall(self._input())
        return channel.makefile("rb").read(MAX_OUTPUT)

    def _ssh(self) -> list[str]:
        wait = math.ceil(self._errand.timeout_s) + 1
        options = ["-oBatchMode=yes", f"-oConnectTimeout={wait}", f"-oServerAliveInterval={wait}"]
        return ["ssh", "-xT", "-oControlMaster=no", *options, self.host, self._bash]

    def _input(self) -> bytes:
        script = _WRAPPER.format(begins=_BEGINS, ends=_ENDS, script=shlex.quote(self._errand.script))
        return script.encode(errors="surrogateescape") + b"\0"

    def _guard(self, hang_up: Callable[[], object]) -> None:
        self._hang_up = hang_up
        if self._abandoned:
            raise SshError("too late")

    def _hang_up_quietly(self) -> None:
        with contextlib.suppress(*BROKEN):
            self._hang_up()
