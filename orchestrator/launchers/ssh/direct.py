"""Plain logins with paramiko, which are cheaper than an ssh for each node. All else is left to ssh."""

import logging
import socket
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from paramiko import HostKeys, PKey, SSHClient, SSHException
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from orchestrator.launchers.ssh.refusals import SshError
from orchestrator.launchers.ssh.target import Target, openssh

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_BROKEN = (OSError, EOFError, SSHException)
_NEED_SSH = ("proxyjump", "proxycommand", "certificatefile", "identityagent", "revokedhostkeys")
_loading = threading.Lock()  # an RSA key is slow to load, and hundreds of logins want it at once


def exchange(
    target: Target, command: str, data: bytes, most: int, timeout_s: float,
    guard: Callable[[Callable[[], object]], None],
) -> bytes | None:  # fmt: skip
    """The command's output, or None if ssh must try. `guard` is given the way to hang up."""
    client, address = SSHClient(), (target["hostname"], int(target["port"]))
    if any(target[keyword] for keyword in _NEED_SSH) or not add_host_keys(target, client.get_host_keys()):
        return None
    try:
        link = socket.create_connection(address, timeout_s)
    except socket.gaierror:
        return None
    except OSError as error:
        raise SshError(error.strerror or f"no answer in {timeout_s:g} s") from None
    with link, client:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        guard(lambda: link.shutdown(socket.SHUT_RDWR))
        with _loading:
            key = next(filter(None, map(_key_file, target.settings.get("identityfile", ()))), None)
        try:
            client.connect(
                *address, target["user"], pkey=key, sock=link, look_for_keys=False,
                allow_agent=target["identitiesonly"] != "yes",
            )  # fmt: skip
        except Exception:  # ssh has more ways in, and the last word on a host key
            return None
        try:
            stdin, stdout, _ = client.exec_command(command)
            stdout.channel.set_combine_stderr(True)
            stdin.write(data)
            return stdout.read(most)
        except _BROKEN as error:
            raise SshError(f"the connection failed: {error}") from None


def add_host_keys(target: Target, keys: HostKeys) -> bool:
    """Whether known_hosts has plain keys for it. paramiko's own reader stops at wildcards and markers."""
    name = (
        target["hostname"] if target["port"] == "22" else "[{}]:{}".format(target["hostname"], target["port"])
    )
    paths = f"{target['userknownhostsfile']} {target['globalknownhostsfile']}".split()
    for file in filter(Path.is_file, (Path(path).expanduser() for path in paths)):
        found = openssh("ssh-keygen", "-f", str(file), "-F", target["hostkeyalias"] or name).stdout
        if "@revoked" in found:
            return False
        for line in found.splitlines():
            try:
                entry = None if line.startswith(("#", "@")) else HostKeyEntry.from_line(line)
            except (InvalidHostKey, SSHException, ValueError):
                return False
            if entry and entry.key:
                keys.add(name, entry.key.get_name(), entry.key)
    return bool(keys)


@cache
def _key_file(path: str) -> PKey | None:
    try:
        return PKey.from_path(Path(path).expanduser())
    except Exception:  # absent, or behind a passphrase or a token, and then for the agent or ssh to offer
        return None
