"""Logs in with the keys that ssh would try: the agent's, then the files'."""

import contextlib
import copy
import socket
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from paramiko import AuthenticationException, Channel, PKey, SSHException, Transport
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from orchestrator.launchers.ssh.target import LoginRefusedError, SshError, Target

_loading = threading.Lock()  # an RSA key is slow to load, and a thousand logins may want it at once


def log_in(transport: Transport, target: Target, timeout_s: float) -> None:
    transport.auth_timeout = timeout_s
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(timeout_s)
        for key in _keys(target, agent):
            try:
                transport.auth_publickey(target.user, key)
            except AuthenticationException as error:
                if "timeout" in str(error):
                    raise SshError("no answer to our login") from None
            if transport.is_authenticated():
                return
            if not transport.is_active():
                break
    raise LoginRefusedError(
        f"it accepts none of your keys for user {target.user}. Set User and IdentityFile in ~/.ssh/config, "
        "or load a key with `ssh-add`; busbw never asks for a password or passphrase"
    )


def forward_agent(session: Channel, path: str) -> None:
    """ForwardAgent, for a head node that has no key of its own. paramiko's relay leaks threads."""

    def relay(channel: Channel) -> None:
        with contextlib.suppress(OSError, EOFError), channel, socket.socket(socket.AF_UNIX) as agent:
            agent.connect(path)
            questions, answers = channel.makefile("rb"), agent.makefile("rb")
            while length := questions.read(4):
                agent.sendall(length + questions.read(int.from_bytes(length)))
                length = answers.read(4)
                channel.sendall(length + answers.read(int.from_bytes(length)))

    session.request_forward_agent(
        lambda channel: threading.Thread(target=relay, args=[channel], daemon=True).start()
    )


def _keys(target: Target, agent: socket.socket) -> Iterator[PKey]:
    held = _agent_keys(target.agent, agent)
    if held:
        # Named keys go first, because sshd hangs up after six wrong ones.
        public = [Path(f"{str(path).removesuffix('.pub')}.pub") for path in target.keys]
        named = {word for path in public if path.is_file() for word in path.read_bytes().split()}
        yield from (key for key in held if key.get_base64().encode() in named)
        held = [key for key in held if key.get_base64().encode() not in named]
    for path in target.keys:
        with _loading:
            key = _key_file(path)
        if key:
            yield from _with_certificates(key, target.certificates)
    if not target.only_these_keys:
        yield from held


def _agent_keys(path: str, connection: socket.socket) -> list[PKey]:
    """Each login has its own connection to the agent, since paramiko's cannot be shared by threads."""
    agent = AgentSSH()
    with contextlib.suppress(OSError, SSHException):  # like ssh, go on without an agent that is gone
        connection.connect(path)
        agent._connect(connection)  # type: ignore[attr-defined]
    return list(agent.get_keys())


@cache
def _key_file(path: Path) -> PKey | None:
    try:
        return PKey.from_path(path)
    except (OSError, TypeError, ValueError, SSHException, UnknownKeyType, UnsupportedAlgorithm):
        return None  # absent, or behind a passphrase or a token, and then the agent's to offer


def _with_certificates(key: PKey, certificates: tuple[Path, ...]) -> Iterator[PKey]:
    for path in filter(Path.is_file, certificates):
        certified = copy.copy(key)
        with contextlib.suppress(ValueError):  # one for a key of another type
            certified.load_certificate(str(path))
            yield certified
    yield key
    if key.public_blob:  # it came with NAME-cert.pub, which may have expired
        plain = copy.copy(key)
        plain.public_blob = None
        yield plain
