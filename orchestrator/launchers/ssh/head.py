"""Scripts that run on the head node, as if they were our children."""

import contextlib
import math
import shlex
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from paramiko import Channel, Transport
from paramiko.buffered_pipe import PipeTimeout

from orchestrator.errors import BusbwError, Stopped
from orchestrator.launchers.ssh.dialer import BROKEN, CONNECT_TIMEOUT_S, Dialer, require_answer
from orchestrator.launchers.ssh.login import forward_agent
from orchestrator.launchers.ssh.target import resolve
from orchestrator.launchers.supervised import LOADER

HEARTBEAT_S = 1.0
DOUBT_S = 5.0  # after this long without an echo, a time-out may be the connection's and not the trial's
SILENCE_S = 30  # after this long, each side gives the other up
SESSIONS = 8  # on one connection; sshd's default limit is 10
LOGINS = 8  # at once; sshd's default limit is 10
_GAVE_UP = "busbw-gave-up"
# What we send is a length and that many bytes. An empty message is a heartbeat, echoed on standard error.
# So the script's input closes when we hang up, and also when we vanish without a word.
_RELAY = (
    "while read -r -t {silence} n || {{ [ $? -gt 128 ] && echo {gave_up} >&2; false; }}; "
    "do if [ $n = 0 ]; then echo >&2; else head -c $n; fi; done; echo >&2"
)


@dataclass
class _Connection:
    transport: Transport | None = None
    sessions: int = 0
    dialing: threading.Lock = field(default_factory=threading.Lock)


class Head:
    """As many connections to the head node as its sessions need."""

    def __init__(self, name: str, dialer: Dialer) -> None:
        self.name = name
        self._target = resolve(name)
        self._dialer = dialer
        self._connections: list[_Connection] = []
        self._sessions_each = SESSIONS
        self._lock = threading.Lock()
        self.stalled = -math.inf  # when a launch last went without an echo for DOUBT_S
        self._logins = threading.Semaphore(LOGINS)

    @contextlib.contextmanager
    def session(self) -> Iterator[Channel]:
        connection, channel = self._open()
        try:
            if self._target.forwards_agent and self._target.agent:
                forward_agent(channel, self._target.agent)
            yield channel
        finally:
            with contextlib.suppress(*BROKEN):
                channel.close()
            with self._lock:
                connection.sessions -= 1

    def require_steady(self) -> None:
        """Raises if a connection is gone or just stalled: silence then says nothing of the nodes."""
        for connection in list(self._connections):
            with connection.dialing:
                if not connection.transport:
                    connection.transport = self._dialer.connect_or_stop(self._target)
                require_answer(connection.transport, self.name)
        if time.monotonic() < self.stalled + SILENCE_S:
            raise Stopped(f"the SSH connection to {self.name} stalled while ranks ran")

    def close(self) -> None:
        for connection in self._connections:
            if connection.transport:
                connection.transport.close()

    def _open(self) -> tuple[_Connection, Channel]:
        for _ in range(SESSIONS):
            connection = self._reserve()
            with connection.dialing:
                if not (connection.transport and connection.transport.is_active()):
                    with self._logins:
                        connection.transport = self._dialer.connect_or_stop(self._target)
            try:
                return connection, connection.transport.open_session(timeout=CONNECT_TIMEOUT_S)
            except BROKEN as error:
                if "Timeout" in str(error) or not connection.transport.is_active():
                    raise Stopped(f"lost the SSH connection to {self.name}") from None
                self._sessions_each = max(self._sessions_each // 2, 1)  # a lower MaxSessions
        raise Stopped(f"{self.name} lets us log in, but opens no session for a command")

    def _reserve(self) -> _Connection:
        with self._lock:
            free = (each for each in self._connections if each.sessions < self._sessions_each)
            if not (connection := next(free, None)):
                self._connections.append(connection := _Connection())
            connection.sessions += 1
            return connection


class RemoteBash:
    """A `Process` on the head node. It starts on a thread, so that a round's launches start together."""

    def __init__(self, head: Head, script: str, log: Path) -> None:
        self._head = head
        self._channel: Channel | None = None
        self._code: int | None = None
        self._error: BusbwError | None = None
        self._heard = time.monotonic()
        self._terminated: float | None = None
        self._reported = False
        self._sending = threading.Lock()
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[script, log.open("ab", 0)], daemon=True)
        self._thread.start()

    def poll(self) -> int | None:
        if self._channel and self._code is None and time.monotonic() - self._heard > SILENCE_S:
            self._lose(f"no answer in {SILENCE_S} s")
        if self._error:
            self._reported = True
            raise self._error
        return self._code

    def send(self, data: bytes) -> None:
        self._started.wait(SILENCE_S)
        with contextlib.suppress(*BROKEN):  # poll() tells how it ended
            if data:
                self._send(data)

    def terminate(self) -> None:
        self._terminated = time.monotonic()
        if self._channel and self._code is None:
            if self._terminated - self._heard > DOUBT_S:
                self._lose(f"no answer in {self._terminated - self._heard:.0f} s")
            with contextlib.suppress(*BROKEN):
                self._channel.shutdown_write()

    def reap(self, deadline: float) -> None:
        """Raises if it was the connection that failed, so that no time-out is held against the nodes."""
        if not self._channel and self._code is None:
            self._lose("no session was opened in time")  # nor will its script now be sent
        while self._thread.is_alive() and not self._error and time.monotonic() < deadline:
            self._thread.join(0.05)
            if (
                self._terminated
                and self._channel
                and self._heard < self._terminated < time.monotonic() - DOUBT_S
            ):
                self._lose("no answer")
        # An error that is already on its way, such as a cancellation, is the better explanation.
        if (
            self._error
            and not self._reported
            and not isinstance(sys.exception(), BusbwError | KeyboardInterrupt)
        ):
            self.poll()

    def _lose(self, reason: str) -> None:
        self._error = self._error or Stopped(
            f"lost the SSH connection to {self._head.name} ({reason}). Its ranks end by themselves"
        )

    def _send(self, data: bytes) -> None:
        with self._sending:
            if self._channel and not self._terminated:
                self._channel.sendall(b"%d\n%b" % (len(data), data))

    def _run(self, script: str, log: IO[bytes]) -> None:
        relay = _RELAY.format(silence=SILENCE_S, gave_up=_GAVE_UP)
        try:
            with log, self._head.session() as channel:
                self._heard, self._channel = time.monotonic(), channel
                channel.exec_command(
                    shlex.join(["bash", "-c", f'exec bash -lc "$0" < <({relay}) 2>&1', LOADER])
                )
                channel.settimeout(SILENCE_S)
                self._send(script.encode(errors="surrogateescape") + b"\0")
                self._started.set()
                if self._terminated:
                    channel.shutdown_write()
                code = self._copy_output(channel, log)
            self._code = code
        except BusbwError as error:
            self._error = error
        except BROKEN as error:
            self._lose(str(error) or "it hung up")
        self._started.set()

    def _copy_output(self, channel: Channel, log: IO[bytes]) -> int:
        beat, said = time.monotonic(), b""
        while not self._error:
            # A timed wait on the buffer itself: the channel's own time-out also governs `send`.
            try:
                output = channel.in_buffer.read(2**16, HEARTBEAT_S)
            except PipeTimeout:
                output = None
            if time.monotonic() - self._heard > DOUBT_S and not self._terminated:
                self._head.stalled = time.monotonic()
            while channel.recv_stderr_ready():
                said = said[-100:] + channel.recv_stderr(2**16)
                self._heard = time.monotonic()
            if _GAVE_UP.encode() in said:
                raise EOFError(f"it heard nothing from us for {SILENCE_S} s")
            if output:
                log.write(output)
                self._heard = time.monotonic()
            elif output is not None or channel.exit_status_ready():
                break
            if time.monotonic() - beat >= HEARTBEAT_S:
                beat = time.monotonic()
                with contextlib.suppress(*BROKEN):  # it may just have ended
                    self._send(b"")
        if self._error or not channel.status_event.wait(SILENCE_S) or channel.exit_status < 0:
            raise EOFError
        return channel.exit_status
