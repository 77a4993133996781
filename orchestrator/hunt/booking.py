"""The trials of the next round. No GPU is in two, and flows between leaves are kept apart."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from orchestrator.diagnosis.collisions import areas_of
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import Agenda
from orchestrator.hunt.trials import Trials
from orchestrator.model import EngineName, Trial
from orchestrator.topology import Port
from orchestrator.topology.routing import likely_uplink

CROWDED = 0.25  # of a round's pairs; other jobs and chance slow fewer
MANY_CONTESTED = 10
TURN_REACH = 2  # areas of the inventory within which slow pairs take turns


class Booking:
    def __init__(self, agenda: Agenda, engine: EngineName, number: int) -> None:
        self.agenda, self.number = agenda, number
        self.make = Trials(agenda, engine)
        self.trials: list[Trial] = []
        self.pairs: list[tuple[Port, Port]] = []
        self.hosts: set[str] = set()
        self.flows: Counter[str] = Counter()  # leaving each leaf
        self.ring_planes: set[int] = set()
        self._topology = agenda.topology
        self._taken: set[Port] = set()  # their GPUs are in a trial
        self.links: set[Hashable] = set()  # that static flows take, by the tables or else most likely
        contested = (case for case in agenda.open_cases if case.standing == "contested")
        self._contested = Counter(case.suspect.bad[-1].observation.plane for case in contested)
        self._turns: set[tuple[int | None, int]] = set()
        self._most_flows: dict[str, float] = {}
        self._most_pairs = min(_width_without_slow_rounds(agenda), _width_without_collisions(agenda))
        self.trials_can_be_sized = all(
            map(self.make.knows_rate, set(agenda.topology.kinds.values()) - _lonely(agenda))
        )

    def is_free(self, port: Port) -> bool:
        return port not in self._taken

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self.hosts.update(trial.hosts)
        gpus = self._topology.gpus_by_nic(self._topology.kinds[trial.hosts[0]])
        self._taken.update(Port(host, nic) for nic in gpus if gpus[nic] in trial.gpus for host in trial.hosts)

    def add_node(self, trials: Sequence[Trial]) -> None:
        """A node under its own test is in no other, whose traffic would share its PCIe and its CPUs."""
        for trial in trials:
            self.add(trial)
        self._taken.update(self._topology.ports_of(trials[0].hosts[0]))

    def gives_a_turn(self, item: Evidence, again: bool) -> bool:
        """Pairs that are slow together `again` may share a link that the map does not show, and take turns."""
        if not again:
            return True
        plane = item.observation.plane
        # A few slow pairs are rivals wherever they are, so only many can run side by side.
        areas = areas_of(item) if self._contested[plane] > MANY_CONTESTED else {0}
        reach = range(-TURN_REACH, TURN_REACH + 1)
        if any((plane, area + step) in self._turns for area in areas for step in reach):
            return False
        self._turns.update((plane, area) for area in areas)
        return True

    def leaves(self, one: Port, other: Port) -> tuple[str, ...]:
        """Those that a pair leaves; none if it stays inside one, or is not on the map."""
        up, down = self._topology.leaf_of.get(one), self._topology.leaf_of.get(other)
        return (up, down) if up and down and up != down and one.host != other.host else ()

    def may_cross(self, one: Port, other: Port) -> bool:
        return bool(self.leaves(one, other)) or not self._topology.leaf_of.keys() >= {one, other}

    def light_load(self, one: Port, other: Port) -> float:
        """The most flows beside which a pair across leaves is sure of a free link."""
        switches = map(self._topology.switches.__getitem__, self.leaves(one, other))
        spread = self._topology.adaptive
        if self.agenda.links and not (spread or self.agenda.diagnosis.against_tables):
            return math.inf
        return min(
            (max((switch.uplinks or 0) // 2 if spread else 1, 1) for switch in switches), default=math.inf
        )

    def fits(self, one: Port, other: Port, crowd: float = math.inf, probing: bool = False) -> bool:
        """`crowd` is the most flows that may leave its leaves in this round. Only `probing` takes a suspect link."""
        if (
            one == other
            or not (self.is_free(one) and self.is_free(other))
            or len(self.pairs) >= self._most_pairs
        ):
            return False
        leaves = self.leaves(one, other)
        if (
            self.may_cross(one, other)
            and self._topology.plane_of[self._topology.rail_of(one)] in self.ring_planes
        ):
            return False
        if not leaves:
            return True
        room = all(self.flows[leaf] < min(crowd, self._most_flows.get(leaf, math.inf)) for leaf in leaves)
        links = list(self._likely_links(one, other)) if room else []
        may_take = probing or self._topology.adaptive or self.agenda.suspect_links.isdisjoint(links)
        return room and may_take and self.links.isdisjoint(links)

    def add_pair(self, one: Port, other: Port, trial: Trial, crowd: float = math.inf) -> None:
        self.add(trial)
        self.pairs.append((one, other))
        if leaves := self.leaves(one, other):
            self.flows.update(leaves)
            self.links.update(self._likely_links(one, other))
            for leaf in leaves:
                self._most_flows[leaf] = min(crowd, self._most_flows.get(leaf, math.inf))

    def add_colliding_ring(self, ports: Sequence[Port]) -> None:
        assert self.agenda.links
        self.add(self.make.ring(ports, "flows that collide by the tables", static=True))
        self.links.update(self.agenda.links.of_ring(ports))

    def _likely_links(self, one: Port, other: Port) -> Iterator[Hashable]:
        topology = self._topology
        if self.agenda.links:
            yield from self.agenda.links.of_ring((one, other))
            return
        for source, target in ((one, other), (other, one)):
            for leaf, way in ((topology.leaf_of[source], "up"), (topology.leaf_of[target], "down")):
                yield leaf, likely_uplink(topology, leaf, target), way


def _lonely(agenda: Agenda) -> set[object]:
    """Kinds of node that have nobody to measure a link with."""
    usable = grouped(
        (host for host in agenda.topology.kinds if host not in agenda.out_hosts), agenda.topology.kinds.get
    )
    return {kind for kind in agenda.topology.kinds.values() if len(usable.get(kind, ())) < 2}


def _width_without_slow_rounds(agenda: Agenda) -> float:
    """Where every wide round is slow as a whole, our own load is the likely reason, and it hides faults."""
    baselines = agenda.diagnosis.baselines
    slow: list[int] = []
    widest_healthy = 0
    for together in grouped(
        (seen for seen in agenda.pairs if seen.samples), lambda seen: seen.round
    ).values():
        baseline = baselines.of.get(together[0])
        if baseline and baseline.slow_round > baseline.threshold:
            slow.append(len(together))
        else:
            widest_healthy = max(widest_healthy, len(together))
    too_wide = sorted(width for width in slow if width > widest_healthy)
    return max(widest_healthy, too_wide[0] // 2, 1) if len(too_wide) > 1 else math.inf


def _width_without_collisions(agenda: Agenda) -> float:
    """Without a map, healthy ports that are slow together show that a round was too wide for the uplinks."""
    speed = agenda.diagnosis.speed if not agenda.topology.switches else []
    pairs = [item for item in speed if len(item.observation.hosts) == 2]
    healthy = {port for item in pairs if not item.bad for port in item.observation.ports}
    width = math.inf
    for together in grouped(pairs, lambda item: item.round).values():
        collided = sum(item.contested and healthy.issuperset(item.observation.ports) for item in together)
        if collided > max(2, CROWDED * len(together)):
            width = min(width, len(together) // 2)
    return max(width, 2)
