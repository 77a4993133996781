"""What went wrong in a trial, by its log alone, and whether the log tells on which host."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from orchestrator.causes import CAUSES
from orchestrator.diagnosis.observations import Observation
from orchestrator.logs import Diagnosis

# The proof of a planned trial has already weighed these against what was asked.
OF_THE_TRANSPORT = ("gdr-unavailable", "socket-fallback")
ENDINGS = {"timeout": "hang", "crashed": "crash"}


class Symptom(NamedTuple):
    cause: str | None  # None for a trial that did not run as planned, which says nothing of a part
    observation: Observation
    line: str
    hosts: tuple[str, ...] = ()  # those that surely have it; none if any in the trial might
    nic: str | None = None


def symptoms_of(seen: Observation, usable_nics: Collection[str]) -> Iterator[Symptom]:
    """`usable_nics` are those that NCCL has found on some host."""
    result, flaw = seen.result, seen.result.flaw
    if flaw and flaw.kind == "unreachable":
        yield Symptom("unresponsive", seen, flaw.text, flaw.hosts)
        return
    if fallback := _fallback(seen, usable_nics):
        yield fallback
        return
    shown = [cause for cause in result.causes if _counts(cause, seen)] if result.log.causes else []
    if flaw and flaw.kind in ("crashed", "timeout", "no-rows"):
        # The other causes follow from the first, but a hard fact is never dropped.
        first = [cause for cause in shown if cause.fatal][:1]
        shown = first + [cause for cause in shown if CAUSES[cause.cause].hard and cause not in first]
    yield from (_placed(cause, seen) for cause in shown)
    if flaw and flaw.kind == "wrong-data":
        yield Symptom("data-corruption", seen, flaw.text, seen.hosts if len(seen.hosts) == 1 else ())
    elif flaw and flaw.kind == "wrong-transport":
        hosts = _among(flaw.hosts, seen) if flaw.cause else ()
        yield from (Symptom(flaw.cause, seen, flaw.text, hosts, nic) for nic in flaw.nics or [None])
    elif flaw and not shown:
        yield Symptom(ENDINGS.get(flaw.kind), seen, flaw.text)


def _fallback(seen: Observation, usable_nics: Collection[str]) -> Symptom | None:
    """A host that finds no RDMA device takes its partners to TCP, or crashes them. They are not at fault."""
    result = seen.result
    cause = next((cause for cause in result.log.causes if cause.cause == "socket-fallback"), None)
    if not cause or not (result.flaw or _counts(cause, seen)):
        return None
    lacking = [result.name(host) for host, transport in result.log.transports.items() if not transport.nics]
    if len(lacking) in (0, len(result.log.transports)) and not (
        result.flaw and result.flaw.kind == "timeout"
    ):
        return None
    hosts = _among(lacking, seen)
    pinned = seen.trial.settings.nics
    if len(pinned) == 1 and pinned[0] in usable_nics and "libibverbs" not in cause.line:
        return Symptom("link-down", seen, cause.line, hosts, pinned[0])
    return Symptom("socket-fallback", seen, cause.line, hosts)


def _counts(cause: Diagnosis, seen: Observation) -> bool:
    flaw, origin = seen.result.flaw, seen.origin
    if cause.cause == "data-corruption":
        return False  # the flaw says it, of the very run that had it
    if cause.cause == "node-mismatch" and flaw and flaw.kind == "wrong-transport":
        return False
    if cause.cause not in OF_THE_TRANSPORT:
        return bool(flaw) or not cause.fatal or CAUSES[cause.cause].hard
    if origin.planned:
        # Where the inventory does not promise GDR, a partner that uses it does.
        asked = seen.trial.settings.gdr is not None
        return cause.cause == "gdr-unavailable" and not asked and len(cause.hosts) < len(seen.hosts)
    if origin.inventory is None:
        return True
    gdr = cause.cause == "gdr-unavailable"
    return origin.inventory.gdr_expected if gdr else not origin.inventory.sockets_on_purpose


def _placed(cause: Diagnosis, seen: Observation) -> Symptom:
    # A mismatch that a run survives is found by comparing hosts, and so names the odd one.
    local = CAUSES[cause.cause].scope == "host" or (cause.cause == "node-mismatch" and not cause.fatal)
    hosts = _among(cause.hosts, seen) if local else ()
    # In a loose log, a lone host may be the only one that got as far as printing.
    if local and not hosts and len(seen.hosts) == 1 and seen.origin.planned:
        hosts = seen.hosts
    nic = None
    if cause.cause == "link-flap" and len(hosts) == 1:
        nic = cause.nic or next(iter(seen.trial.settings.nics), None)
    return Symptom(cause.cause, seen, cause.line, hosts, nic)


def _among(hosts: Collection[str], seen: Observation) -> tuple[str, ...]:
    if not seen.origin.planned:
        return tuple(hosts)
    return tuple(host for host in seen.hosts if host in hosts)
