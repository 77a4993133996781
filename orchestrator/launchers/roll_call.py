"""Tells dead hosts from their victims, and from a fault on our own side."""

from collections.abc import Collection, Sequence

from orchestrator.errors import Stopped
from orchestrator.launchers.base import Launcher
from orchestrator.wording import by_reason

# The shorter time is for a host that has fallen silent while the others go on speaking.
ANSWER_S, PATIENT_ANSWER_S, ANSWER_S_PER_HOST = 5.0, 15.0, 0.02
WITNESSES = 3


def unanswering(
    launcher: Launcher, hosts: Sequence[str], lost: Collection[str], patient: bool = False
) -> dict[str, str]:
    """Each silent host, and how it shows. Silence counts only where another host can be heard."""
    asked = dict.fromkeys(hosts)
    others = [host for host in launcher.inventory.hosts if host not in asked and host not in lost]
    witnesses = others[:: max(len(others) // WITNESSES, 1)][:WITNESSES]  # not all of one rack
    everyone = [*asked, *witnesses]
    limit_s = (PATIENT_ANSWER_S if patient else ANSWER_S) + ANSWER_S_PER_HOST * len(everyone)
    replies = launcher.shell(everyone, "true", limit_s)
    if replies.failures:
        launcher.require_service()
    if replies.failures and not replies.output:
        if not patient:
            return unanswering(launcher, hosts, lost, patient=True)
        raise Stopped(f"no node answers, so the fault may be on this side: {by_reason(replies.failures)}")
    return {host: f"it cannot be reached: {why}" for host, why in replies.failures.items() if host in asked}
