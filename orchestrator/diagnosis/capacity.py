"""What a leaf's uplinks carry together. When cables are lost the routes move, and each alone still looks healthy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

from orchestrator.diagnosis.evidence import NEARLY_IMPOSSIBLE, Event, Evidence
from orchestrator.diagnosis.observations import grouped
from orchestrator.topology import Component, Topology
from orchestrator.topology.graph import Switch

FULL_LOAD = 0.75  # of the flows that a leaf is built for
LEAST_FLOWS = 4  # fewer may all share one link by the luck of the routing table
SHORT = 0.55  # of what like leaves carry; other jobs and unlucky routes leave more
# Under ECMP each flow is sprayed over all the uplinks, so the slowest paces them all once it is full.
SPRAYED_LOAD = 0.625  # of the uplinks' rate; with more, the luck of the hash would fill a healthy one
SPRAYED_SHORT = 0.8  # of a flow's rate
SPRAYED_MISSED = 0.02  # the hash may spare a bad uplink
PARTNERS = 3
BALANCED = 0.85  # leaves that carry this much of their load have routes that keep flows apart


@dataclass
class Exchange:
    """The pairs that left one leaf in one round."""

    switch: Switch
    pairs: list[Evidence]
    shares: list[float]  # of a link's rate
    adaptive: bool

    @property
    def carried(self) -> float:
        """In links at full rate."""
        return sum(self.shares)

    @property
    def share(self) -> float:
        return self.carried / len(self.pairs)

    @property
    def partners(self) -> list[str]:
        leaf_of = self.pairs[0].observation.topology.leaf_of
        leaves = dict.fromkeys(leaf_of.get(port) for pair in self.pairs for port in pair.observation.ports)
        return [leaf for leaf in leaves if leaf and leaf != self.switch.name]


def full_load(switch: Switch, topology: Topology) -> int:
    uplinks = switch.most_uplinks
    if topology.ecmp:  # flows that are not sprayed would collide
        return max(1, min(len(switch.ports), int(SPRAYED_LOAD * uplinks)) if topology.sprays else 1)
    return max(LEAST_FLOWS, math.ceil(FULL_LOAD * min(len(switch.ports), uplinks)))


class Exchanges:
    def __init__(self, pairs: Sequence[Evidence], topology: Topology) -> None:
        self._topology = topology
        found: dict[object, Exchange] = {}
        for pair in pairs:
            seen = pair.observation
            for leaf in filter(topology.switches.__contains__, seen.flows):
                if (key := (leaf, seen.moment)) not in found:
                    found[key] = Exchange(topology.switches[leaf], [], [], seen.is_adaptive)
                found[key].pairs.append(pair)
                found[key].shares.append(min(1, math.exp(pair.level + pair.baseline.slow_round)))
        self.of = grouped(found.values(), lambda exchange: exchange.switch.name)
        loaded = (each for each in found.values() if len(each.pairs) >= full_load(each.switch, topology))
        self.full = grouped(loaded, lambda exchange: exchange.switch.name)

    def best(self, leaf: str) -> float:
        return max((exchange.carried for exchange in self.of.get(leaf, ())), default=0)

    def has_passed(self, leaf: str) -> bool:
        """At full rate; or as well as any leaf does, with so many partners that they cannot all be the cause."""
        full = self.full.get(leaf, ())
        if any(median(each.shares) >= SPRAYED_SHORT for each in full):
            return True
        return len(full) >= PARTNERS and not all(map(self._is_short, full))

    def capacity(self, leaf: str) -> float:
        """In links: the design's, unless it is not stated or the leaf has fallen short of it."""
        if leaf not in self._topology.switches:
            return self._topology.narrowest_link * (self._topology.bundles[leaf].uplinks or 1)
        full = self.full.get(leaf)
        stated = self.of[leaf][0].switch.uplinks if leaf in self.of else None
        if stated and not (full and all(map(self._is_short, full))):
            return self._topology.narrowest_link * stated
        return max(self.best(leaf), 1) if full or (stated is None and leaf in self.of) else math.inf

    def are_balanced(self, but: str, adaptive: bool) -> bool:
        """Whether such routes keep flows apart on the other leaves. If not, any leaf may be short by bad luck."""
        others = (each for leaf, full in self.full.items() if leaf != but for each in full)
        shares = [each.share for each in others if but not in each.partners and each.adaptive == adaptive]
        return bool(shares) and fmean(shares) >= BALANCED

    @cached_property
    def _usual(self) -> dict[tuple[bool, bool], float]:
        """What most leaves carry, for each stated uplink or else in all. Adaptive routes carry no less than static."""
        usual = {}
        for stated in (False, True):
            for adaptive in (False, True):
                bests = [
                    max(exchange.carried / (exchange.switch.uplinks or 1) for exchange in own)
                    for full in self.full.values()
                    if bool(full[0].switch.uplinks) == stated
                    and (own := [exchange for exchange in full if adaptive or not exchange.adaptive])
                ]
                usual[stated, adaptive] = _upper(bests, 0)
        return usual

    @cached_property
    def _usual_share(self) -> float:
        """What each flow gets on most leaves, under full load."""
        return _upper([max(median(each.shares) for each in full) for full in self.full.values()], 1)

    def _is_short(self, exchange: Exchange) -> bool:
        if self._topology.ecmp and not exchange.adaptive:
            share = (
                1 if exchange.switch.uplinks else self._usual_share
            )  # unstated uplinks may be few by design
            return median(exchange.shares) < SPRAYED_SHORT * share
        uplinks = exchange.switch.uplinks
        usual = self._usual[bool(uplinks), exchange.adaptive] * (uplinks or 1)
        return exchange.carried < SHORT * min(len(exchange.pairs), usual)

    def evidence(self, is_telling: Callable[[Evidence], bool]) -> Iterator[Event]:
        """`is_telling` leaves out the pairs that a slow port, switch or route may have held back."""
        done: set[object] = set()
        for exchange in (exchange for full in self.full.values() for exchange in full):
            first, leaves = exchange.pairs[0], sorted([exchange.switch.name, *exchange.partners])
            short = self._is_short(exchange)
            if short and not all(map(is_telling, exchange.pairs)):
                continue
            if (key := (first.round, *leaves, short)) not in done:
                done.add(key)
                # A leaf that took only part of another's load has shown little of its own uplinks.
                loaded = leaves if short else [leaf for leaf in leaves if self._was_full(leaf, first.round)]
                components = tuple(Component("uplinks", switch=leaf) for leaf in loaded)
                missed = SPRAYED_MISSED if self._topology.ecmp else NEARLY_IMPOSSIBLE
                yield Event(first.observation, components, None, -1 if short else 0, missed=missed)

    def _was_full(self, leaf: str, round_number: int) -> bool:
        return any(exchange.pairs[0].round == round_number for exchange in self.full.get(leaf, ()))


def _upper(values: Sequence[float], default: float) -> float:
    """The upper quartile, which a few short leaves do not move."""
    return sorted(values)[len(values) * 3 // 4] if values else default
