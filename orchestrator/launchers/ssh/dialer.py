"""Opens connections: directly, through jump hosts, or through a ProxyCommand."""

import contextlib
import random
import socket
import subprocess
import threading
import time

from paramiko import Channel, ChannelException, SSHException, Transport

from orchestrator.errors import BusbwError, InputError, Stopped
from orchestrator.launchers.ssh.login import log_in
from orchestrator.launchers.ssh.target import RefusedError, SshError, Target, resolve
from orchestrator.launchers.ssh.trust import KnownKeys

CONNECT_TIMEOUT_S = 20.0
KEEPALIVE_S = 15
TRIES = 6
MAX_JUMPS = 8
BROKEN = (OSError, EOFError, SSHException)  # all the ways in which paramiko says that a connection failed


class _Transport(Transport):
    def __init__(self, link: socket.socket | Channel, known: KnownKeys) -> None:
        super().__init__(link)
        self._known = known

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self._known.checkable_first(super().preferred_keys)


class Dialer:
    """Safe for threads. All connections through one jump host share one connection to it."""

    def __init__(self) -> None:
        self._jumps: dict[tuple[str, ...], Transport] = {}
        self._failures: dict[Target, BusbwError] = {}
        self._lock = threading.RLock()
        self._depth = 0

    def connect(self, target: Target, timeout_s: float) -> Transport:
        """A logged-in connection."""
        through = self._jump_host(target.jump) if target.jump else None
        known = KnownKeys.of(target)
        deadline = time.monotonic() + timeout_s
        try:
            transport = _greet(target, known, through, deadline)
            try:
                known.check(transport.get_remote_server_key())
                log_in(transport, target, _left(deadline))
            except BaseException:
                transport.close()
                raise
        except BROKEN as error:
            raise SshError(_reason(error, timeout_s, deadline)) from None
        transport.set_keepalive(KEEPALIVE_S)
        return transport

    def connect_or_stop(self, target: Target) -> Transport:
        """For a head node or jump host, without which nothing can be said about any node."""
        if target not in self._failures:  # or each thread that waited would spend a time-out of its own
            try:
                return self.connect(target, CONNECT_TIMEOUT_S)
            except SshError as error:
                kind = InputError if isinstance(error, RefusedError) else Stopped
                self._failures[target] = kind(f"cannot log in to {target.name}: {error}")
        raise self._failures[target]

    def check_jump_hosts(self) -> None:
        """Raises if one has gone, since the hosts behind it then only seem to have."""
        for arguments, transport in list(self._jumps.items()):
            require_answer(transport, arguments[-1])

    def close(self) -> None:
        while self._jumps:
            self._jumps.popitem()[1].close()

    def _jump_host(self, arguments: tuple[str, ...]) -> Transport:
        with self._lock:
            if arguments not in self._jumps or not self._jumps[arguments].is_active():
                if self._depth == MAX_JUMPS:
                    raise InputError(f"ProxyJump in ~/.ssh/config leads {arguments[-1]} through itself")
                self._depth += 1
                try:
                    self._jumps[arguments] = self.connect_or_stop(resolve(*arguments))
                finally:
                    self._depth -= 1
            return self._jumps[arguments]


def require_answer(transport: Transport, name: str) -> None:
    """paramiko calls a connection active long after its peer has gone, so ask for something."""
    try:
        with contextlib.suppress(ChannelException):  # a refusal is an answer too
            transport.open_session(timeout=CONNECT_TIMEOUT_S).close()
    except BROKEN:
        transport.close()
        raise Stopped(f"lost the SSH connection to {name}") from None


def _greet(target: Target, known: KnownKeys, through: Transport | None, deadline: float) -> Transport:
    """sshd hangs up on some of those who arrive while ten others log in, so a hang-up is tried again."""
    tries = 0
    while True:
        transport = _Transport(_link(target, through, _left(deadline)), known)
        transport.banner_timeout = transport.handshake_timeout = _left(deadline)
        try:
            transport.start_client(timeout=_left(deadline))
            return transport
        except BROKEN:
            transport.close()
            tries += 1
            if transport.remote_version or tries == TRIES or time.monotonic() > deadline:
                raise
        time.sleep(random.uniform(0, 0.1 * 2**tries))


def _link(target: Target, through: Transport | None, timeout_s: float) -> socket.socket | Channel:
    address = target.hostname, target.port
    if through:
        return through.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=timeout_s)
    if target.proxy_command:
        # paramiko's ProxyCommand has no shell, and fails once a thousand files are open.
        ours, theirs = socket.socketpair()
        with theirs:
            proxy = subprocess.Popen(
                target.proxy_command,
                shell=True,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                start_new_session=True,
            )
        threading.Thread(target=proxy.wait, daemon=True).start()
        return ours
    link = socket.create_connection(address, timeout_s)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)


def _reason(error: BaseException, timeout_s: float, deadline: float) -> str:
    if time.monotonic() >= deadline:
        return f"no answer in {timeout_s:g} s"
    if isinstance(error, ChannelException):
        return f"the jump host cannot reach it: {error.text}"
    return getattr(error, "strerror", None) or str(error) or "it hung up"
