"""Trials that went wrong, as one finding for each fault. A victim or a bystander is never named."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.analysis.measurements import CUT_OFF, Measurement
from orchestrator.logs import Diagnosis, fix_for
from orchestrator.model import Finding, Verdict
from orchestrator.results import Flaw
from orchestrator.wording import HUNT, MOST_PROOFS, counted, hostlist

# A host that reports one of these may be the healthy end.
_BETWEEN_HOSTS = {"rdma-unreachable", "socket-interface", "sharp-unavailable", "data-corruption"}
# These say how the test was launched, and nothing of the cluster, unless only some nodes have them.
_OF_THE_LAUNCH = {"non-mpi-build", "mpi-launch", "gpu-mapping", "missing-library", "hang", "crash"}
_NAMES_NO_HOST = _BETWEEN_HOSTS | {"non-mpi-build", "mpi-launch", "gpu-mapping"}
# The proof of a planned trial has already weighed these against what was asked.
_OF_THE_TRANSPORT = {"gdr-unavailable", "socket-fallback"}
_WHAT = {
    "unresponsive": "did not respond",
    "hang": "hung until the time limit",
    "crash": "failed",
    "data-corruption": "gave wrong values",
    "gdr-unavailable": "did not use GPUDirect RDMA",
    "socket-fallback": "fell back to TCP sockets",
    "nvlink-unused": "used host memory in place of NVLink",
    "link-down": "lacked a NIC that the inventory lists",
    "link-flap": "lost a link during the test",
    "rdma-unreachable": "could not exchange RDMA packets",
    "acs-iommu": "had protection errors between NIC and GPU",
    "socket-interface": "could not open NCCL's own connections",
    "memlock-limit": "could not pin memory for RDMA",
    "shm-too-small": "ran out of room in /dev/shm",
    "fabric-manager": "had no working NVSwitch fabric",
    "gid-index": "had no usable RoCE GID",
    "non-mpi-build": "ran each rank as a job of its own",
    "gpu-mapping": "had ranks without a GPU of their own",
    "mpi-launch": "could not start MPI",
    "missing-library": "lacked a library",
    "cuda-driver-mismatch": "had a driver too old for the build",
    "node-mismatch": "differed from the others in software or NICs",
    "sharp-unavailable": "could not set up SHARP",
    "gpu-error": "had a GPU error",
}
_ACTIONS = {
    "unresponsive": "Drain the node, and look at its console and kernel log.",
    "hang": HUNT,
    "crash": "Read the log of the first trial, and run it again.",
    "nvlink-unused": "Check `nvidia-smi nvlink -s`, and /etc/nccl.conf for a stray P2P setting.",
    "link-down": "Check the port with `ibstat`, then its cable. If it has another name, mend the inventory.",
}


class Symptom(NamedTuple):
    cause: str
    seen_in: Measurement
    hosts: tuple[str, ...]  # those that surely have it; none if any in the trial might
    evidence: str
    nic: str | None = None


def judge_failures(measurements: Sequence[Measurement]) -> Verdict:
    judge = _Judge([each for each in measurements if not each.result.flaw])
    symptoms = [symptom for each in measurements for symptom in _symptoms(each)]
    symptoms = judge.without_unsupported(symptoms)
    for (cause, nic), like in _grouped(symptom for symptom in symptoms if symptom.hosts).items():
        judge.on_hosts(cause, nic, like)
    for (cause, _), like in _grouped(symptom for symptom in symptoms if not symptom.hosts).items():
        judge.in_sets(cause, like)
    doubts = (*judge.doubts, *_cut_off(measurements))
    return Verdict(tuple(judge.findings), doubts, tuple(judge.advice), tuple(sorted(judge.undecided)))


def _symptoms(each: Measurement) -> Iterator[Symptom]:
    result, flaw = each.result, each.result.flaw
    if flaw and flaw.kind == "unreachable":
        yield Symptom("unresponsive", each, flaw.hosts, flaw.text)
        return
    alone = each.hosts if len(each.hosts) == 1 else ()
    # In a loose log, a lone host may be the only one that got as far as printing.
    sent_alone = alone if each.origin.planned else ()
    causes = [cause for cause in result.causes if _counts(cause, each)] if result.log.causes else []
    if flaw and flaw.kind in ("crashed", "timeout", "no-rows"):
        # The other causes follow from the first.
        causes = [cause for cause in causes if cause.fatal or _slowed(cause, flaw)][:1]
    for cause in causes:
        hosts = () if cause.cause in _NAMES_NO_HOST else cause.hosts
        if each.origin.planned:
            hosts = tuple(set(hosts).intersection(each.hosts))
        nic = cause.nic if cause.cause == "link-flap" and len(hosts) == 1 else None
        yield Symptom(cause.cause, each, hosts or sent_alone, cause.line, nic)
    if flaw and flaw.kind == "wrong-data":
        yield Symptom("data-corruption", each, alone, flaw.text)
    elif flaw and flaw.kind == "wrong-transport":
        hosts = tuple(set(flaw.hosts).intersection(each.hosts)) if flaw.cause else ()
        yield from (
            Symptom(flaw.cause or "unproven", each, hosts, flaw.text, nic) for nic in flaw.nics or [None]
        )
    elif flaw and not causes:
        slug = {"timeout": "hang", "crashed": "crash"}.get(flaw.kind, "unproven")
        yield Symptom(slug, each, () if slug == "unproven" else sent_alone, flaw.text)


def _slowed(cause: Diagnosis, flaw: Flaw) -> bool:
    """Over TCP, a transfer can be slow enough to time out."""
    return flaw.kind == "timeout" and cause.cause == "socket-fallback"


def _counts(cause: Diagnosis, each: Measurement) -> bool:
    flaw = each.result.flaw
    if cause.cause == "data-corruption":
        return False  # the flaw says it, of the very run that had it
    if cause.cause == "node-mismatch" and flaw and flaw.kind == "wrong-transport":
        return False
    if cause.cause in _OF_THE_TRANSPORT:
        inventory = each.origin.inventory
        wanted = not inventory or (
            inventory.gdr_expected if cause.cause == "gdr-unavailable" else not inventory.sockets_on_purpose
        )
        return wanted and (not each.origin.planned or bool(flaw and _slowed(cause, flaw)))
    return bool(flaw) or not cause.fatal or cause.cause in ("link-flap", "gpu-error")


def _grouped(symptoms: Iterable[Symptom]) -> dict[tuple[str, str | None], list[Symptom]]:
    groups = defaultdict(list)
    for symptom in sorted(symptoms, key=lambda symptom: len(symptom.seen_in.hosts)):
        groups[symptom.cause, symptom.nic].append(symptom)
    return groups


@dataclass
class _Judge:
    worked: list[Measurement]
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    undecided: set[str] = field(default_factory=set)
    explained: set[str] = field(default_factory=set)  # hosts that spoil any trial they are in

    def without_unsupported(self, symptoms: list[Symptom]) -> list[Symptom]:
        """NCCL refuses an algorithm or a protocol that the hardware lacks, which is no fault."""
        cells = {each.cell for each in self.worked}
        scales = {(cell.hardware, cell.nodes) for cell in cells}
        refused = {
            cell: None
            for symptom in symptoms
            if symptom.cause == "crash" and symptom.seen_in.origin.planned
            if (cell := symptom.seen_in.cell) not in cells and (cell.hardware, cell.nodes) in scales
            if cell.algo not in ("", "Ring") or cell.proto
        }
        self.advice += [f"NCCL could not run {cell} here." for cell in refused]
        return [each for each in symptoms if each.cause != "crash" or each.seen_in.cell not in refused]

    def on_hosts(self, cause: str, nic: str | None, symptoms: list[Symptom]) -> None:
        by_host = defaultdict(list)
        for symptom in symptoms:
            for host in symptom.hosts:
                by_host[host].append(symptom)
        others = self._worked_like(symptoms) | {host for each in symptoms for host in _heard(each.seen_in)}
        everywhere = cause != "unresponsive" and others <= by_host.keys()
        if cause in _OF_THE_LAUNCH and (everywhere or cause in ("hang", "crash")):
            sound = {host for each in self.worked for host in each.hosts}
            unclear = by_host.keys() if everywhere else by_host.keys() & sound
            if unclear and symptoms[0].seen_in.origin.planned:
                self._doubt(cause, [each for host in unclear for each in by_host[host]], set(unclear))
                self.explained |= by_host.keys() - sound
                by_host = defaultdict(list, {host: by_host[host] for host in by_host.keys() - unclear})
        self.explained.update(by_host if cause not in _OF_THE_TRANSPORT else ())
        if everywhere and len(by_host) > 1:
            self.undecided.update(by_host)
            self._find(cause, f"All {counted(len(by_host), 'node')} tested", symptoms, nic=nic)
            return
        for host, seen in sorted(by_host.items()):
            self._find("unresponsive" if cause == "hang" else cause, host, seen, host, nic)

    def in_sets(self, cause: str, symptoms: list[Symptom]) -> None:
        """Only the smallest sets count: a larger one that holds a faulty node is its victim."""
        smallest: dict[tuple[str, ...], list[Symptom]] = {}
        suspects: set[str] = set()
        for symptom in symptoms:
            hosts = symptom.seen_in.hosts
            victim = not (suspects.isdisjoint(hosts) and self.explained.isdisjoint(hosts))
            if hosts in smallest or not victim or not symptom.seen_in.origin.planned:
                smallest.setdefault(hosts, []).append(symptom)
                suspects.update(hosts)
        if not smallest:
            return
        seen = [symptom for like in smallest.values() for symptom in like]
        sound = self._worked_like(seen)
        if self._says_nothing(cause, seen, sound):
            self._doubt(cause, seen, suspects)
            return
        self.undecided |= suspects if cause == "data-corruption" else suspects - sound
        groups = smallest.values() if sound else [seen]
        for like in groups:
            hosts = tuple({host for symptom in like for host in symptom.seen_in.hosts})
            self._find(cause, f"Tests on {hostlist(hosts)}" if hosts else "The test", like)

    def _says_nothing(self, cause: str, symptoms: list[Symptom], sound: set[str]) -> bool:
        if cause == "hang":  # once the ranks have listed themselves, the launch has worked
            return not sound and not any(
                run.ranks for each in symptoms for run in each.seen_in.result.log.runs
            )
        planned = symptoms[0].seen_in.origin.planned
        return cause in ("unproven", "crash") or (cause in _OF_THE_LAUNCH and planned)

    def _worked_like(self, symptoms: list[Symptom]) -> set[str]:
        """The hosts that got through a trial over the same kind of path."""
        paths = {(each.seen_in.over_network, each.seen_in.cell.gdr) for each in symptoms}
        sets = {each.hosts for each in self.worked if (each.over_network, each.cell.gdr) in paths}
        return {host for hosts in sets for host in hosts}

    def _find(
        self, cause: str, subject: str, seen: list[Symptom], host: str | None = None, nic: str | None = None
    ) -> None:
        trials = list(dict.fromkeys(symptom.seen_in.id for symptom in seen))
        what = _WHAT.get(cause, f"showed {cause}") + (f" ({nic})" if nic else "")
        self.findings.append(
            Finding(
                cause,
                f"{subject} {what} in {counted(len(trials), 'trial')}.",
                fix_for(cause) or _ACTIONS.get(cause, HUNT),
                host=host,
                nic=nic,
                figures={"trials": len(trials)},
                trials=tuple(trials[:MOST_PROOFS]),
                evidence=tuple(dict.fromkeys(symptom.evidence for symptom in seen))[:3],
            )
        )

    def _doubt(self, cause: str, seen: list[Symptom], hosts: set[str]) -> None:
        first, place = seen[0], f" on {hostlist(hosts)}" if hosts else ""
        count = counted(len({symptom.seen_in.id for symptom in seen}), "trial")
        text = f"{count}{place} gave no figure. In {first.seen_in.id}: {first.evidence.rstrip('.')}."
        self.doubts.append(f"{text} {fix_for(cause)}".strip())
        self.undecided |= hosts


def _heard(each: Measurement) -> Iterable[str]:
    """The hosts of a trial that could have shown a cause: some logs hold the lines of only a few."""
    result = each.result
    told = list(map(result.name, result.log.transports))
    return told if told and (not result.flaw or result.flaw.kind == "wrong-transport") else each.hosts


def _cut_off(measurements: Sequence[Measurement]) -> Iterator[str]:
    loose = [each for each in measurements if not each.origin.planned and not each.result.flaw]
    troubles = {
        "end before the footer, so the test may have hung or failed": [
            each for each in loose if each.result.unverified == CUT_OFF
        ],
        "hold an error, or lines that cannot be read": [
            each for each in loose if each.result.log.unread or each.result.log.first_error
        ],
    }
    for what, logs in troubles.items():
        if logs:
            yield f"Logs that {what}: {logs[0].id}" + (f" and {len(logs) - 1} more." if logs[1:] else ".")
