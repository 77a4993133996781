"""Faults that logs prove by themselves, and the failures that are left for the inference to place."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from orchestrator.causes import CAUSES
from orchestrator.diagnosis.evidence import Event
from orchestrator.diagnosis.observations import Observation, grouped, hosts_of
from orchestrator.diagnosis.symptoms import Symptom, symptoms_of
from orchestrator.topology import Component


@dataclass(eq=False)
class Fact:
    cause: str
    host: str | None  # None for what is no one node's
    nic: str | None
    symptoms: list[Symptom]
    confirmed: bool = True
    size: int | None = None  # the one message size that gives wrong values

    @property
    def observations(self) -> list[Observation]:
        return list(dict.fromkeys(symptom.observation for symptom in self.symptoms))


class Facts:
    def __init__(self, observations: Sequence[Observation]) -> None:
        self._observations = observations
        self.worked = [seen for seen in observations if not seen.result.flaw]
        troubled = [seen for seen in observations if _is_troubled(seen)]
        usable = _usable_nics(observations) if troubled else set()
        symptoms = [symptom for seen in troubled for symptom in symptoms_of(seen, usable)]
        self.unsupported = self._unsupported(symptoms)
        symptoms = [symptom for symptom in symptoms if symptom.observation not in self.unsupported]
        by_size = list(_following_a_size(symptoms, self.worked))
        taken = {symptom for fact in by_size for symptom in fact.symptoms}
        symptoms = [symptom for symptom in symptoms if symptom not in taken]
        self.passed_over: list[Symptom] = []  # seen once, on a host that did well in the same test
        self.all = by_size + list(self._on_hosts([symptom for symptom in symptoms if symptom.hosts]))
        survived = (s for s in symptoms if not s.hosts and not s.observation.result.flaw)
        self.all += [Fact(cause, None, None, like) for cause, like in grouped(survived, _cause).items()]
        told = {seen for fact in self.all for seen in fact.observations}
        told.update(symptom.observation for symptom in self.passed_over)
        self.unplaced = {s.observation: s for s in reversed(symptoms) if s.observation not in told}

    def spoils(self, seen: Observation) -> bool:
        """It holds a host or a NIC that a log has shown to be faulty."""
        facts = (fact for host in seen.hosts for fact in self._by_host.get(host, ()))
        return any(
            fact.nic in (None, *seen.nics) and (seen.nics or not fact.observations[0].nics) for fact in facts
        )

    @cached_property
    def _by_host(self) -> dict[str | None, list[Fact]]:
        return grouped(self.all, lambda fact: fact.host)

    def failure_evidence(self) -> list[Event]:
        """Hard facts aside, wrong values with a faulty host in the trial are that host's."""
        failed = [seen for seen in self.unplaced if not self.spoils(seen)]
        if not failed:
            return []
        bad = set(failed)
        counted = (seen for seen in self._observations if seen in bad or not seen.result.flaw)
        return [_event(seen, seen in bad) for seen in counted]

    def _unsupported(self, symptoms: Sequence[Symptom]) -> set[Observation]:
        """NCCL refuses an algorithm or a protocol that the hardware lacks, which is no fault."""
        cells = {seen.cell for seen in self.worked} if symptoms else set()
        scales = {(cell.hardware, cell.nodes) for cell in cells}
        return {
            symptom.observation
            for symptom in symptoms
            if symptom.cause == "crash" and symptom.observation.origin.planned
            if (cell := symptom.observation.cell) not in cells and (cell.hardware, cell.nodes) in scales
            if cell.algo not in ("", "Ring") or cell.proto
        }

    def _on_hosts(self, symptoms: Sequence[Symptom]) -> Iterator[Fact]:
        worked_in = {
            path: set(hosts_of(like))
            for path, like in grouped(self.worked if symptoms else (), _path).items()
        }
        shared: list[Symptom] = []
        own: dict[tuple[str, str, str | None], list[Symptom]] = {}
        for (cause, path), like in grouped(symptoms, lambda s: (_cause(s), _path(s.observation))).items():
            if self._is_everywhere(cause, like, worked_in.get(path, set())):
                shared += like
                continue
            for symptom in like:
                for host in symptom.hosts:
                    own.setdefault((cause, host, symptom.nic), []).append(symptom)
        yield from (Fact(cause, None, None, like) for cause, like in grouped(shared, _cause).items())
        for (cause, host, nic), like in own.items():
            first = like[0].observation
            once = len({symptom.observation for symptom in like}) == 1 and not CAUSES[cause].hard
            if once and first.origin.planned and host in worked_in.get(_path(first), ()):
                self.passed_over += like
            else:
                yield Fact(cause, host, nic, like, confirmed=not (once and first.origin.hunt))

    def _is_everywhere(self, cause: str, symptoms: Sequence[Symptom], worked: set[str]) -> bool:
        """What every node has is no node's fault. A run that crashes may name only the first host that had it."""
        if cause == "unresponsive":
            return not self.worked
        if CAUSES[cause].hard and CAUSES[cause].scope == "host":
            return False
        having = {host for symptom in symptoms for host in symptom.hosts}
        heard = {host for symptom in symptoms for host in _heard(symptom.observation)}
        alone = len(having) == 1 and not (CAUSES[cause].setup and symptoms[0].observation.origin.planned)
        return (
            (worked | heard) <= having and not alone and not (len(having) == 1 and self._others_work(having))
        )

    def _others_work(self, hosts: set[str]) -> bool:
        return any(hosts.isdisjoint(seen.hosts) for seen in self.worked)


def _is_troubled(seen: Observation) -> bool:
    return bool(seen.result.flaw or seen.result.log.causes)


def _usable_nics(observations: Sequence[Observation]) -> set[str]:
    logs = (seen.result.log for seen in observations)
    return {nic for log in logs for transport in log.transports.values() for nic in transport.nics}


def _cause(symptom: Symptom) -> str:
    return symptom.cause or ""


def _path(seen: Observation) -> Hashable:
    """Trials that need the same software and devices."""
    gdr = seen.origin.planned and seen.trial.settings.gdr
    return (
        seen.cell.hardware,
        seen.measurement.over_network,
        gdr,
        seen.trial.settings.nics,
        seen.is_between_trays,
    )


def _heard(seen: Observation) -> Sequence[str]:
    """The hosts that would have shown the cause if they had it."""
    result = seen.result
    finished = not result.flaw or result.flaw.kind == "wrong-transport"
    return list(map(result.name, result.log.transports)) if finished else ()


def _following_a_size(symptoms: Sequence[Symptom], worked: Sequence[Observation]) -> Iterator[Fact]:
    """Wrong values at one size only, on nodes that have nothing in common, come from software."""
    corrupt = (symptom for symptom in symptoms if symptom.cause == "data-corruption")
    for size, like in grouped(corrupt, lambda symptom: _only_wrong_size(symptom.observation)).items():
        sets = [set(symptom.observation.hosts) for symptom in like]
        wrong = Counter(host for hosts in sets for host in hosts)
        cells = {symptom.observation.cell for symptom in like}
        right = set(hosts_of(seen for seen in worked if seen.cell in cells))
        # The same few nodes, every time, are at fault after all.
        always = min(wrong.values(), default=0) > 1 and right.isdisjoint(wrong) and len(right) >= len(wrong)
        if size and len(sets) > 1 and not set.intersection(*sets) and not always:
            yield Fact("data-corruption", None, None, like, size=size)


def _only_wrong_size(seen: Observation) -> int | None:
    """To the nearest power of two, since tests round sizes to suit the rank count."""
    rows = [row for run in seen.result.log.runs for row in run.rows if row.size_bytes > 0]
    wrong = {_rounded(row.size_bytes) for row in rows if row.wrong or row.in_place_wrong}
    larger_is_right = any(_rounded(row.size_bytes) > max(wrong) for row in rows) if wrong else False
    return min(wrong) if len(wrong) == 1 and larger_is_right else None


def _rounded(size: int) -> int:
    return 1 << (size * 3 // 2).bit_length() - 1


def _event(seen: Observation, failed: bool) -> Event:
    """A node that works with one GPU may fail with all, and a set that works in one test may fail in another."""
    measurement = seen.measurement
    parts = [Component("node", host) for host in seen.hosts]
    if seen.nics:
        parts += seen.components
        if seen.topology.sprays and not seen.is_adaptive:  # one dead uplink stops a flow that takes them all
            parts += [
                Component("uplinks", switch=name) for name in seen.flows if name in seen.topology.switches
            ]
    elif seen.is_between_trays:
        parts += [part for part in seen.components if part.kind != "gpu"]
    elif len(seen.trial.gpus) > 1:
        parts += [Component("board", host) for host in seen.hosts]
    # What runs over the network runs inside a node too.
    parts += [
        Component("launch", detail=(seen.cell.hardware, way)) for way in {False, measurement.over_network}
    ]
    path = () if len(seen.hosts) == 1 and seen.origin.planned else (Component("path", detail=seen.place),)
    test = seen.cell._replace(adaptive_routing="")
    conclusive = seen.trial.settings.gdr is not False
    return Event(seen, tuple(parts), test, -1 if failed else 0, conclusive=conclusive, touched=path)
