"""Ports that are slow together: those of one leaf, or the same NIC of every node."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from orchestrator.hunt.readings import Reading, Yardstick, ids
from orchestrator.hunt.site import Lane, Port, Site
from orchestrator.hunt.tally import sought
from orchestrator.model import Finding, Verdict
from orchestrator.wording import counted, figure, hostlist

MOST, MOST_PROVEN = 0.75, 0.6
MANY_HOSTS = 8
FEW_HOSTS_LOSS = 1.4  # a few ports may be a little slow together by chance
TWO_PAIRINGS_DO = 6  # hosts; with fewer, two bad nodes can spoil two pairings in a row
ALIKE, ALIKE_SIGMAS = 0.06, 3
SWITCH_ACTION = (
    "Leave the nodes in service. Check the switch's port rates, temperature and error counters "
    "(`iblinkinfo`, `ibqueryerrors`), which would confirm it."
)


class Slowness(NamedTuple):
    share: float
    ports: Sequence[Port]
    proof: list[Reading]


class Groups:
    def __init__(self, site: Site, timed: Sequence[Reading], stick: Callable[[Reading], Yardstick]) -> None:
        self._site, self._stick = site, stick
        self._readings: dict[Port, list[Reading]] = defaultdict(list)
        shares: dict[Port, list[float]] = defaultdict(list)
        best: dict[Yardstick, float] = defaultdict(float)
        for each in timed:
            share = stick(each).share(each)
            best[stick(each)] = max(best[stick(each)], share)
            for port in each.ports:
                self._readings[port].append(each)
                shares[port].append(share)
        self._shares = shares
        self._best = best
        leaves = {leaf: found for leaf, ports in site.leaves.items() if (found := self._slow(ports, leaf))}
        self.lanes = {lane: found for lane in site.lanes if (found := self._slow_lane(lane, leaves))}
        self.leaves = {
            leaf: found
            for leaf, found in leaves.items()
            if not all(site.lane_of[port] in self.lanes for port in found.ports)
        }
        together = (*self.lanes.values(), *self.leaves.values())
        self._left = {port: found.share for found in together for port in found.ports}

    def share(self, ports: Iterable[Port]) -> float:
        """What the slow groups leave to a trial of these ports."""
        return min(self._left.get(port, 1.0) for port in ports) if self._left else 1.0

    def _slow(self, ports: Sequence[Port], leaf: str | None = None) -> Slowness | None:
        levels = self._levels(ports)
        hosts = len({port.host for port in levels})
        if hosts < 2:
            return None
        stick = self._stick(self._readings[next(iter(levels))][0])
        share, loss = median(levels.values()), sought(stick, self._site.quick)
        loss *= 1 if hosts >= MANY_HOSTS else FEW_HOSTS_LOSS
        if share > 1 - loss / 2 or self._best[stick] < 1 - loss / 2:
            return None  # not slow, or nothing is faster
        spread = stick.margin(ALIKE, ALIKE_SIGMAS)
        alike = [
            port for port, level in levels.items() if abs(level / share - 1) < spread and level < 1 - loss / 4
        ]
        proven = [port for port in alike if self._proven(port, levels, hosts)]
        if len(alike) < MOST * len(levels) or len(proven) < MOST_PROVEN * len(alike):
            return None
        if hosts < TWO_PAIRINGS_DO and len({port.host for port in proven}) < hosts:
            return None
        proof = [each for port in proven for each in self._readings[port]]
        if leaf and all(each.crowd for each in proof):
            return None  # it was never tested inside, so its uplinks may be to blame
        return Slowness(median(each for port in alike for each in self._shares[port]), ports, proof)

    def _levels(self, ports: Sequence[Port]) -> dict[Port, float]:
        """Each port's best, since a sound one may have had bad partners. Among many, two trials will do."""
        trials = None if len({port.host for port in ports}) < MANY_HOSTS else 2
        return {port: max(self._shares[port][:trials]) for port in ports if port in self._shares}

    def _is_fair(self, reading: Reading, group: Collection[Port]) -> bool:
        """A partner from outside the group must have shown the full rate, or the slowness may be its own."""
        least = 1 - sought(self._stick(reading), False) / 2
        return all(port in group or max(self._shares[port]) > least for port in reading.ports)

    def _proven(self, port: Port, group: Collection[Port], hosts: int) -> bool:
        readings = self._readings[port]
        if hosts >= TWO_PAIRINGS_DO:
            return len({frozenset(each.ports) for each in readings}) > 1
        partners = {
            frozenset(each.ports) for each in readings if len(each.ports) == 2 and self._is_fair(each, group)
        }
        return len(readings) >= 3 and len(partners) >= min(max(hosts - 1, 2), 3)

    def _slow_lane(self, lane: Lane, slow_leaves: dict[str, Slowness]) -> Slowness | None:
        found, leaves = self._slow(self._site.lanes[lane]), self._site.leaves_on[lane]
        if not found or (len(leaves) == 1 and leaves[0] in slow_leaves):
            return None
        by_leaf = defaultdict(list)
        for port, level in self._levels(found.ports).items():
            by_leaf[self._site.leaf_of.get(port)].append(level)
        return found if all(median(each) < (1 + found.share) / 2 for each in by_leaf.values()) else None

    def verdicts(self) -> Iterator[Verdict]:
        for leaf, found in self.leaves.items():
            rate, peers = self._rates(found)
            summary = (
                f"Consistent with a slow switch: the {counted(len(found.ports), 'NIC')} on {leaf} reach "
                f"{figure(rate)} GB/s with each other, {found.share:.0%} of the {figure(peers)} elsewhere."
            )
            figures = {"busbw": rate, "peers_busbw": peers, "share": found.share}
            trials = ids(sorted(found.proof, key=lambda each: each.crowd))
            yield Verdict(
                (Finding("slow-switch", summary, SWITCH_ACTION, leaf=leaf, figures=figures, trials=trials),)
            )
        for lane, found in self.lanes.items():
            rate, peers = self._rates(found)
            doubt = (
                f"{lane.nic or 'The NIC'} reaches {figure(rate)} GB/s on nearly all of {hostlist(lane.kind.hosts)}, "
                f"where other NICs reach {figure(peers)}. That is its switches, or the way the nodes are built."
            )
            yield Verdict(doubts=(doubt,), undecided=lane.kind.hosts)

    def _rates(self, found: Slowness) -> tuple[float, float]:
        peers = self._stick(found.proof[0]).level
        return found.share * peers, peers
