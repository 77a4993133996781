"""What the user's ssh would do for a host. OpenSSH says so itself, since paramiko reads little of ssh_config."""

import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.errors import InputError, Stopped

TOOL_TIMEOUT_S = 30


@dataclass(frozen=True)
class Target:
    name: str  # as typed
    options: tuple[str, ...]
    settings: dict[str, list[str]]  # by keyword, in lower case

    def __getitem__(self, keyword: str) -> str:
        return self.settings.get(keyword, [""])[0]

    def jump_host(self) -> "Target | None":
        """The last hop before this host. It has the earlier hops as its own."""
        if not self["proxyjump"]:
            return None
        earlier, _, last = self["proxyjump"].rpartition(",")
        host, port = re.fullmatch(r"(.*?)(?::(\d+))?", last).groups()  # type: ignore[union-attr]
        options = [f"-o{name}={value}" for name, value in [("ProxyJump", earlier), ("Port", port)] if value]
        return resolve(host.replace("[", "").replace("]", ""), *options)


def openssh(*argv: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=TOOL_TIMEOUT_S
        )
    except FileNotFoundError:
        raise InputError(f"{argv[0]} is not installed on this machine. Install the OpenSSH client") from None
    except subprocess.TimeoutExpired:
        raise Stopped(f"{argv[0]} did not end in {TOOL_TIMEOUT_S} s for {argv[-1]}") from None


def resolve(name: str, *options: str) -> Target:
    answer = openssh("ssh", "-G", *options, "--", name)
    if answer.returncode:
        raise InputError(f"ssh cannot read its settings for {name}: {answer.stderr.strip()}")
    settings = defaultdict(list)
    for line in answer.stdout.splitlines():
        keyword, _, value = line.partition(" ")
        if value != "none" or keyword == "identityagent":  # for the others, that is the default
            settings[keyword].append(value)
    return Target(name, options, dict(settings))
