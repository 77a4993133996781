"""What the user's ssh would do for a host. OpenSSH says so itself, since paramiko reads little of ssh_config."""

import os
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, Stopped

TOOL_TIMEOUT_S = 30


class SshError(Exception):
    """One host could not be reached. The text says why, without naming the host."""


class RefusedError(SshError):
    """A host answered, but one side does not trust the other. The text gives the way out."""


class LoginRefusedError(RefusedError):
    """The host is who it claims to be, but takes none of our keys."""


@dataclass(frozen=True)
class Target:
    name: str  # as typed
    hostname: str
    port: int
    user: str
    keys: tuple[Path, ...]
    certificates: tuple[Path, ...]
    only_these_keys: bool
    agent: str  # its socket, or ""
    forwards_agent: bool
    known_as: str  # its name in known_hosts
    known_hosts: tuple[Path, ...]
    accepts_new: bool
    jump: tuple[str, ...]  # ssh's arguments for the last jump host, or ()
    proxy_command: str


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=TOOL_TIMEOUT_S
        )
    except FileNotFoundError:
        raise InputError(f"{argv[0]} is not installed on this machine. Install the OpenSSH client") from None
    except subprocess.TimeoutExpired:
        raise Stopped(f"`{' '.join(argv)}` did not end in {TOOL_TIMEOUT_S} s") from None


def resolve(*arguments: str) -> Target:
    """The arguments are ssh's own: any options, then the destination."""
    answer = openssh("ssh", "-G", *arguments)
    if answer.returncode:
        raise InputError(f"ssh cannot read its settings for {arguments[-1]}: {answer.stderr.strip()}")
    return read_settings(arguments[-1], answer.stdout)


def read_settings(name: str, text: str) -> Target:
    every: dict[str, list[str]] = defaultdict(list)
    for line in text.splitlines():
        key, _, value = line.partition(" ")
        if value != "none":
            every[key].append(value)
    one = defaultdict(str, {key: values[0] for key, values in every.items()})
    hostname, port, user = one["hostname"], one["port"], one["user"]
    tokens = {"%": "%", "h": hostname, "p": port, "r": user, "n": name.rpartition("@")[2]}
    tokens |= {"d": str(Path.home()), "u": os.environ.get("USER", user)}

    def expand(value: str) -> str:
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), value)

    def paths(values: list[str]) -> tuple[Path, ...]:
        return tuple(Path(os.path.expanduser(os.path.expandvars(expand(value)))) for value in values)  # noqa: PTH111

    return Target(
        name=name,
        hostname=hostname,
        port=int(port),
        user=user,
        keys=paths(every["identityfile"]),
        certificates=paths(every["certificatefile"]),
        only_these_keys=one["identitiesonly"] == "yes",
        agent="" if "identityagent none\n" in text else _agent(one["identityagent"]),
        forwards_agent=one["forwardagent"] == "yes",
        known_as=one["hostkeyalias"] or (hostname if port == "22" else f"[{hostname}]:{port}"),
        known_hosts=paths(f"{one['userknownhostsfile']} {one['globalknownhostsfile']}".split()),
        accepts_new=one["stricthostkeychecking"] in ("false", "accept-new"),
        jump=_last_jump(one["proxyjump"]),
        proxy_command=expand(one["proxycommand"]),
    )


def _agent(setting: str) -> str:
    if setting in ("", "SSH_AUTH_SOCK"):
        return os.environ.get("SSH_AUTH_SOCK", "")
    return os.path.expandvars(setting)


def _last_jump(jumps: str) -> tuple[str, ...]:
    if not jumps:
        return ()
    earlier, _, last = jumps.rpartition(",")
    host, port = re.fullmatch(r"(.*?)(?::(\d+))?", last).groups()  # type: ignore[union-attr]
    options = (*(("-J", earlier) if earlier else ()), *(("-p", port) if port else ()))
    return (*options, host.replace("[", "").replace("]", ""))
