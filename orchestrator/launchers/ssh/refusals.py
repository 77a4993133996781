"""What the failures of the ssh program mean."""

import random
import re
import time
from collections.abc import Iterator

from orchestrator.errors import BusbwError, InputError, Stopped

TRIES = 8
# These come from the user's set-up, and say nothing of a node's health.
_WAYS_OUT = {
    r"host key for \S+ (was|is marked as) revoked|revoked by file": "the host key is revoked",
    r"Host key for (?P<name>\S+) has changed": "the host key has changed. If the host was reinstalled, "
    "run `ssh-keygen -R '{name}'` on {where}, then `ssh {host}` to accept the new key",
    "Host key verification failed": "the host key is unknown or has changed. On {where}, run `ssh {host}` "
    "once, compare the fingerprint and accept it",
    r"Permission denied \(|Too many authentication failures": "the login is refused. On {where}, "
    "`ssh {host}` must work without a password or passphrase: see User and IdentityFile in ~/.ssh/config, "
    "and `ssh-add`",
    "Could not resolve hostname": "the name is not known on {where}. Correct it in the inventory",
}
_SECOND_FACTOR = (
    ". If it wants a password or a second factor, set ControlMaster, ControlPath and ControlPersist "
    "for it in ~/.ssh/config, and log in once by hand"
)
_NOT_FORWARDED = "stdio forwarding"
_HUNG_UP = re.compile(r"exchange_identification|^Connection (closed|reset) by")


class SshError(Exception):
    """One host could not be reached. The text says why, without naming the host."""


def way_out(said: str, host: str, where: str) -> str | None:
    """What to do about ssh's message, if the set-up is at fault."""
    for symptom, text in _WAYS_OUT.items():
        if found := re.search(symptom, said):
            return text.format(host=host, where=where, **found.groupdict())
    return None


def last_words(said: str) -> str:
    """A hang-up follows many other failures, and explains less than they do."""
    if _NOT_FORWARDED in said.lower():
        return "the jump host cannot reach it"
    lines = [line for line in said.splitlines() if line.strip()]
    telling = [line for line in lines if not _HUNG_UP.search(line)]
    return (telling or lines or ["the connection was lost"])[-1][-200:]


def no_way_in(said: str, host: str) -> BusbwError:
    """For a head node or jump host, without which nothing can be said about any node."""
    if advice := way_out(said, host, "this machine"):
        return InputError(f"cannot log in to {host}: {advice}{_SECOND_FACTOR * ('refused' in advice)}")
    return Stopped(f"cannot log in to {host}: {last_words(said)}")


def was_dropped(said: str) -> bool:
    """sshd hangs up on some of those who arrive while ten others log in."""
    return any(map(_HUNG_UP.search, said.splitlines())) and _NOT_FORWARDED not in said.lower()


def tries() -> Iterator[None]:
    """For a login that `was_dropped`, with pauses that spread those who were dropped together."""
    for number in range(TRIES):
        time.sleep(random.uniform(0, 0.3 * number))
        yield
