"""One script on many hosts at once."""

import queue
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from paramiko import Transport

from orchestrator.launchers.base import Replies
from orchestrator.launchers.ssh.dialer import BROKEN, Dialer
from orchestrator.launchers.ssh.target import SshError, resolve
from orchestrator.launchers.supervised import LOADER

AT_ONCE = 256  # each has two threads
MAX_OUTPUT = 2**24
_BEGINS = "--- busbw ---"  # what comes before it is the chatter of the user's start-up files
# The script gets its own process group, which ends when we hang up.
_WRAPPER = """echo {begins}
exec 2>/dev/null
set -m
(set +m; eval {script}) </dev/null &
job=$!
(read -r; kill -KILL -$job) &>/dev/null &
wait $job
kill -KILL -$job $!
"""


class _Visit:
    """One host's turn, on a thread that is left behind if it takes too long."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.began = time.monotonic()
        self.transport: Transport | None = None
        self.abandoned = False

    def run(self, connect: Callable[[str], Transport], command: str, script: bytes) -> str:
        with connect(self.host) as self.transport:
            if self.abandoned:
                return ""
            try:
                channel = self.transport.open_session()
                channel.set_combine_stderr(True)
                channel.exec_command(command)
                channel.sendall(script)
                said = channel.makefile("rb").read(MAX_OUTPUT).decode(errors="replace")
                if not channel.eof_received and not channel.closed:
                    raise SshError(f"it printed more than {MAX_OUTPUT >> 20} MiB")
                finished = channel.recv_exit_status() >= 0
            except BROKEN as error:
                raise SshError(f"the connection failed: {error}") from None
        chatter, began, output = said.partition(f"{_BEGINS}\n")
        if not finished:
            raise SshError("the connection was lost")
        if not began:
            raise SshError(f"it could not run bash: {chatter.strip()[-200:]}")
        return output

    def abandon(self) -> None:
        self.abandoned = True
        if self.transport:
            threading.Thread(target=self.transport.close, daemon=True).start()


class Fanout:
    def __init__(self, dialer: Dialer, via: str | None, login_shell: bool) -> None:
        self._dialer = dialer
        self._via = via
        self._command = shlex.join(["bash", "-lc" if login_shell else "-c", LOADER])

    def run(self, hosts: Sequence[str], script: str, timeout_s: float, checkpoint: Callable[[], None]) -> Replies:
        """Each host has `timeout_s` from the start of its own turn, so that none fails for having queued."""
        text = _WRAPPER.format(begins=_BEGINS, script=shlex.quote(script)).encode() + b"\0"
        waiting, active, replies = deque(dict.fromkeys(hosts)), dict[str, _Visit](), Replies()
        done = queue.SimpleQueue[tuple[str, str | Exception]]()

        def connect(host: str) -> Transport:
            return self._dialer.connect(resolve(host), timeout_s, None if self._is_head(host) else self._via)

        def visit(turn: _Visit) -> None:
            try:
                done.put((turn.host, turn.run(connect, self._command, text)))
            except Exception as error:
                done.put((turn.host, error))

        try:
            while waiting or active:
                checkpoint()
                if waiting and len(active) < AT_ONCE:
                    turn = _Visit(waiting.popleft())
                    active[turn.host] = turn
                    threading.Thread(target=visit, args=[turn], daemon=True).start()
                else:
                    self._collect(done, active, replies, timeout_s)
        finally:
            for turn in active.values():
                turn.abandon()
        if replies.failures:
            self._dialer.check_jump_hosts()
        return replies

    def _is_head(self, host: str) -> bool:
        return host == (self._via or "").rpartition("@")[2]

    def _collect(
        self,
        done: queue.SimpleQueue[tuple[str, str | Exception]],
        active: dict[str, _Visit],
        replies: Replies,
        timeout_s: float,
    ) -> None:
        try:
            host, outcome = done.get(timeout=0.02)
        except queue.Empty:
            oldest = next(iter(active.values()))
            if time.monotonic() < oldest.began + timeout_s:
                return
            oldest.abandon()
            host, outcome = oldest.host, SshError(f"no answer in {timeout_s:g} s")
        if not active.pop(host, None):
            return  # too late
        if isinstance(outcome, str):
            replies.output[host] = outcome
        elif isinstance(outcome, SshError):
            replies.failures[host] = str(outcome)
        else:
            raise outcome
