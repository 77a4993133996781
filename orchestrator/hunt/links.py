"""Each NIC with a partner: is it dead, slow or unsteady, and is the fault its own or its switch's?"""

import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from orchestrator.analysis.expected import Case, Expected, expect
from orchestrator.config.inventory import Kind
from orchestrator.hunt import failures, questions
from orchestrator.hunt.congestion import congestion
from orchestrator.hunt.groups import Groups
from orchestrator.hunt.nodes import Nodes
from orchestrator.hunt.readings import PLAINLY_SLOW, Reading, Yardstick, usual_rate, yardstick
from orchestrator.hunt.site import Lane, Port, Site
from orchestrator.hunt.tally import FAILED, GOOD, HALF_CLEARED, SLOW, Sign, Tally, slowness, sought
from orchestrator.hunt.trials import Trials
from orchestrator.logs import Diagnosis
from orchestrator.model import Settings

SENDS, RECEIVES, BOTH_WAYS = 1, -1, 0
FEW_NODES = 8  # among fewer, one bad node may be in every trial
ENOUGH_FAILURES = 5  # rounds in which no trial worked, before the hunt gives up
DIP, DIP_SIGMAS = 0.2, 7
SLOW_ROUTE, SLOW_ROUTE_SIGMAS = 0.08, 4
NEAR_THE_WIRE = 0.96
LEANING = -0.5
FASTER, FASTER_SIGMAS = 0.1, 4


class End(NamedTuple):
    """A port in the direction in which a trial tests it. Its partner has the opposite `way`."""

    port: Port
    way: int


class Sort(NamedTuple):
    """Readings of one sort may be compared."""

    kind: Kind
    gdr: bool | None
    loopback: bool


class Links:
    def __init__(self, site: Site, readings: Sequence[Reading], nodes: Nodes) -> None:
        self.site, self.nodes = site, nodes
        self.ways = (SENDS, RECEIVES) if site.one_way else (BOTH_WAYS,)
        # A trial that a dead or corrupting node spoiled says nothing of its partners.
        network = [r for r in readings if r.ports and (r.rate or nodes.out.isdisjoint(r.trial.hosts))]
        self.readings = [each for each in network if not each.result.step.unreachable]
        self.tests = [each for each in self.readings if each.trial.purpose == questions.LINK]
        self.contrasts = [each for each in self.readings if each.trial.purpose == questions.WITHOUT_GDR]
        self.timed = [each for each in self.tests if each.rate]
        self._read_logs()
        self.trials = Trials(site, self._gauged(), self.lanes_without_gdr)
        self._find_yardsticks()
        self.collided = {each for each in self.timed if self._may_have_collided(each)}
        self.congested, explained = congestion(site, self.readings, lambda each: self.stick(each).share(each))
        self.collided |= explained
        telling = [each for each in self.timed if each not in self.collided]
        self.tried = {end for each in telling for end in self.ends(each)}
        self.groups = Groups(site, [each for each in telling if self._can_accuse(each)], self.stick)
        parts = len(site.lane_of) * len(self.ways)
        self.failing = Tally(list(self._failure_signs()), parts, site.quick, FAILED)
        self.slow = Tally(list(self._speed_signs()), parts, site.quick)
        self.unsteady = Tally(list(map(self._dip_sign, self.timed)), parts, site.quick)
        self.cleared = self.failing.cleared & self.slow.cleared & self.unsteady.cleared
        self.blocked = self._failed_everywhere()
        self.behind_acs = self._find_acs()
        self._sort_ports()

    def ends(self, reading: Reading) -> tuple[End, ...]:
        if self.site.one_way:
            return End(reading.ports[0], SENDS), End(reading.ports[1], RECEIVES)
        return tuple(End(port, BOTH_WAYS) for port in reading.ports)

    # What logs prove by themselves

    def _read_logs(self) -> None:
        self.lost_link: dict[Port, tuple[Reading, Diagnosis]] = {}
        self.no_gdr: dict[Port, tuple[Reading, Diagnosis]] = {}
        for each in self.readings:
            for cause in each.result.causes if each.result.log.causes else ():
                ports = [port for port in each.ports if port.host in cause.hosts]
                if cause.cause == "link-flap":
                    named = [port for port in ports if port.nic == cause.nic] or ports
                    self.lost_link |= dict.fromkeys(named, (each, cause))
                elif cause.cause == "gdr-unavailable" and self._should_use_gdr(each, ports):
                    self.no_gdr |= dict.fromkeys(ports, (each, cause))
        with_gdr = {Lane(r.kind, port.nic) for r in self.timed if r.trial.settings.gdr for port in r.ports}
        shown = {port for r in self.tests if failures.flaw_kind(r) == "wrong-transport" for port in r.ports}
        with_gdr |= {self.site.lane_of[port] for port in shown - self.no_gdr.keys()}
        asked = (port for port, (reading, _) in self.no_gdr.items() if reading.trial.settings.gdr)
        self.lanes_without_gdr = {self.site.lane_of[port] for port in asked} - with_gdr

    def _should_use_gdr(self, reading: Reading, lacking: Sequence[Port]) -> bool:
        """Where the inventory does not promise it, a like node that uses it does."""
        asked = reading.trial.settings.gdr
        return len(lacking) < len(reading.ports) if asked is None else asked

    def _gauged(self) -> dict[Kind, float]:
        peaks = defaultdict(list)
        for each in self.readings:
            if each.trial.purpose == questions.GAUGE and each.rate:
                peaks[each.kind].append(each.samples[-1])
        return {kind: median(rates) for kind, rates in peaks.items()}

    # Yardsticks

    def expected(self, kind: Kind, gdr: bool | None) -> Expected:
        inventory = self.site.inventory
        staged = gdr is False or (self.site.on_gpus and not (inventory.gdr_expected and kind.nics))
        settings = Settings(gdr=False if staged else None, algo="Ring", nics=kind.nics[:1])
        return expect(Case(kind, "all_reduce", 2, (0,), settings, host_memory=not self.site.on_gpus))

    def _find_yardsticks(self) -> None:
        sorts: dict[Sort, list[Reading]] = defaultdict(list)
        for each in self.timed:
            sorts[_sort(each)].append(each)
        self.sticks: dict[Sort, Yardstick] = {}
        self.short: dict[Sort, Yardstick] = {}  # as measured, where even the best fall short of the hardware
        self._untelling: set[Sort] = set()
        for sort in sorted(sorts, key=lambda sort: sort.loopback):
            expected = self.expected(sort.kind, sort.gdr)
            stick = yardstick(sorts[sort], expected.floor)
            pairs = self.sticks.get(sort._replace(loopback=False))
            if pairs:
                if stick.level < (1 - sought(pairs, False) / 2) * pairs.level:
                    self._untelling.add(sort)  # no loop is as fast as a pair, perhaps by the node's design
                stick = pairs
            elif stick.level < (expected.floor or 0):
                self.short[sort] = stick
                if 1 < len(sort.kind.hosts) < FEW_NODES:
                    stick = replace(stick, level=expected.high or stick.level)
            self.sticks[sort] = stick

    def stick(self, reading: Reading) -> Yardstick:
        sort = _sort(reading)  # a tiny cluster may have cleared its ports by loops alone
        return self.sticks.get(sort) or self.sticks[sort._replace(loopback=True)]

    def share(self, reading: Reading) -> float:
        """Of what its peers give. On a slow switch, the peers are that switch's other ports."""
        return self.stick(reading).share(reading) / self.groups.share(reading.ports)

    def is_slow_route(self, reading: Reading) -> bool:
        return self.share(reading) < 1 - self.stick(reading).margin(SLOW_ROUTE, SLOW_ROUTE_SIGMAS)

    def may_be_acs(self, reading: Reading) -> bool:
        direct = any(transport.gdr for transport in reading.result.log.transports.values())
        return (
            self.site.on_gpus
            and bool(direct or reading.trial.settings.gdr)
            and self.share(reading) < PLAINLY_SLOW
        )

    def is_faster_without_gdr(self, on: Sequence[Reading], off: Sequence[Reading]) -> bool:
        """ACS slows only the GPU's own path to the NIC, so going through host memory is faster."""
        margin = self.stick(on[0]).margin(FASTER, FASTER_SIGMAS / math.sqrt(len(off)))
        return usual_rate(off) >= (1 + margin) * usual_rate(on)

    def dips(self, reading: Reading) -> list[float]:
        depth = min(max(DIP, DIP_SIGMAS * self.stick(reading).scatter), 0.6)
        return reading.samples[: bisect(reading.samples, reading.rate * (1 - depth))]

    # Signs

    def _failure_signs(self) -> Iterator[Sign[End]]:
        loops_work = any(each.trial.settings.loopback for each in self.timed)
        alarmed: set[End] = set()
        for each in self.readings:
            ends = self.ends(each)
            if each.trial.purpose in (questions.LINK, questions.GAUGE):
                if each.rate:
                    yield Sign(each, ends, GOOD)
                elif not self._told_by_log(each) and (loops_work or not each.trial.settings.loopback):
                    named = tuple(end for end in ends if failures.own_cause(each, end.port.host))
                    yield Sign(each, named or ends, FAILED)
            elif not each.rate and not alarmed.issuperset(ends):
                alarmed.update(ends)  # a port may have died since; if not, the fault is the route's
                yield Sign(each, ends, FAILED, proof=False)

    def _told_by_log(self, reading: Reading) -> bool:
        if failures.flaw_kind(reading) == "wrong-transport" and not self.no_gdr.keys().isdisjoint(
            reading.ports
        ):
            return True
        return not self.lost_link.keys().isdisjoint(reading.ports)

    def _speed_signs(self) -> Iterator[Sign[End]]:
        alarmed: set[End] = set()
        for each in self.readings:
            if each.rate and each.trial.purpose == questions.LINK and each not in self.collided:
                weight = slowness(self.share(each), self.stick(each), self.site.quick)
                weight = max(weight, HALF_CLEARED) if self._may_all_be_slow(each) else weight
                yield Sign(
                    each, self.ends(each), weight, self._can_accuse(each) and each not in self.congested
                )
            elif each.rate and each.trial.purpose == questions.SURVEY:
                # It crosses leaves, so it can clear its ports but not accuse them.
                if (weight := slowness(self.share(each), self.stick(each), self.site.quick)) < SLOW:
                    yield Sign(each, self.ends(each), weight, proof=False)
            elif each.rate and each.trial.purpose in questions.RINGS:
                # A ring keeps the pace of its slowest member, so a fast one speaks for all.
                if (weight := slowness(self.share(each), self.stick(each), self.site.quick)) < 0:
                    yield Sign(each, self.ends(each), weight, proof=False)
            elif each.rate and self._is_slow_alone(each) and alarmed.isdisjoint(ends := self.ends(each)):
                # Before a route is blamed, its ports must show that they have not slowed since.
                alarmed.update(ends)
                yield Sign(each, ends, SLOW, proof=False)

    def _is_slow_alone(self, reading: Reading) -> bool:
        return (
            reading.trial.purpose == questions.RETRACE and reading.crowd == 1 and self.is_slow_route(reading)
        )

    def _may_all_be_slow(self, reading: Reading) -> bool:
        """Among few nodes, each first pair may hold a slow NIC, or all pairs the same. Other pairs would tell."""
        if not 2 < len(reading.kind.hosts) < FEW_NODES:
            return False
        wire = self.expected(reading.kind, reading.trial.settings.gdr).high
        if wire and self.stick(reading).level >= NEAR_THE_WIRE * wire:
            return False
        return bool((wire and reading.round == self.timed[0].round) or self.in_every_trial(reading.kind))

    def in_every_trial(self, kind: Kind) -> set[str]:
        return set(kind.hosts).intersection(*(each.trial.hosts for each in self.timed if each.kind is kind))

    def _can_accuse(self, reading: Reading) -> bool:
        return not (self._untelling and _sort(reading) in self._untelling)

    def _may_have_collided(self, reading: Reading) -> bool:
        """It left its leaf beside others, and is as slow as meeting them would make it."""
        if reading.crowd <= 1:
            return False
        stick, leaves = self.stick(reading), (self.site.leaf_of.get(port, "") for port in reading.ports)
        share, room = stick.share(reading), self.site.design_flows(*leaves) or 0
        return stick.fits_collision(share) or (reading.crowd > room and slowness(share, stick, False) >= SLOW)

    def _dip_sign(self, reading: Reading) -> Sign[End]:
        dips = len(self.dips(reading))
        weight = SLOW * min(dips / 2, 1) if dips else -SLOW
        return Sign(reading, self.ends(reading), weight, not dips or reading.crowd <= 1 or self.site.adaptive)

    # Where each port stands

    def _find_acs(self) -> dict[str, tuple[list[Reading], list[Reading]]]:
        """For each such node, the trials of its slow NICs with GDR on and off."""
        arms: dict[str, tuple[list[Reading], list[Reading]]] = defaultdict(lambda: ([], []))
        slow_hosts = {end.port.host for end in self.slow.guilty}
        for each in self.contrasts:
            end = self.ends(each)[0]
            if each.rate and end.port.host in slow_hosts:
                on, off = arms[end.port.host]
                on += self.slow.guilty.get(end) or self.slow.against(end)
                off.append(each)
        return {host: both for host, both in arms.items() if all(both) and self.is_faster_without_gdr(*both)}

    def _failed_everywhere(self) -> dict[Kind, list[Reading]]:
        failed: dict[Kind, list[Reading]] = defaultdict(list)
        for each in self.readings:
            if not each.rate and not self._told_by_log(each) and len(each.kind.hosts) > 1:
                failed[each.kind].append(each)
        working = {each.kind for each in self.readings if each.rate}
        return {
            kind: alike
            for kind, alike in failed.items()
            if kind not in working
            and (len(kind.hosts) >= 2 * FEW_NODES or len({each.round for each in alike}) >= ENOUGH_FAILURES)
        }

    def _sort_ports(self) -> None:
        site, working = self.site, {each.kind for each in self.timed}
        # A log may name only its first host, so nobody is convicted until some trial has worked.
        self.dead = {
            end.port: proof for end, proof in self.failing.guilty.items() if proof[0].kind in working
        }
        self.faulty = {*self.dead, *self.lost_link, *(end.port for end in self.slow.guilty)}
        self.faulty |= {end.port for end in self.unsteady.guilty if end in self.slow.cleared}
        self.faulty |= {port for port in self.no_gdr if site.lane_of[port] not in self.lanes_without_gdr}
        self.faulty |= {port for host in self.behind_acs for port in site.ports_of(host)}
        out = self.nodes.out.union(*(kind.hosts for kind in self.blocked))
        self.live = [port for port in site.lane_of if port not in self.faulty and port.host not in out]
        self.open = [
            end for port in self.live for way in self.ways if (end := End(port, way)) not in self.cleared
        ]
        unsure = {end.port for end in self.open if not self.is_likely_sound(end)}
        self.sound = {p for p in self.live if p not in unsure and p.host not in self.nodes.unproven}

    def is_likely_sound(self, end: End) -> bool:
        """Only noise keeps it from being cleared, which the fabric's trials can do in passing."""
        return (
            end in self.failing.cleared
            and end in self.unsteady.cleared
            and self.slow.suspicion(end) < LEANING
        )

    def suspicion(self, end: End) -> float:
        tallies = (self.failing, self.slow, self.unsteady)
        return max((tally.suspicion(end) for tally in tallies if end in tally.open), default=0)


def _sort(reading: Reading) -> Sort:
    return Sort(reading.kind, reading.trial.settings.gdr, reading.trial.settings.loopback)
