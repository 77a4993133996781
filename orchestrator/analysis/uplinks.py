"""Which leaves a trial's traffic leaves, and how much of the NICs' rate their uplinks allow."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from orchestrator.analysis.expected import RINGS
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.model import Trial

Place = tuple[tuple[str | None, str], ...]  # each NIC of a host, and its leaf


class Route(NamedTuple):
    crosses: bool = False  # some of the traffic goes from one leaf to another
    share: float = 1
    contended: bool = False  # flows may collide by design, so a low figure proves nothing
    may_collide: bool = False  # several flows leave one leaf, and nothing says that routing is adaptive


def nics_of(trial: Trial, kind: Kind) -> tuple[str | None, ...]:
    """The NICs that a trial uses on each host. None stands for the NIC of a node that names none."""
    if len(trial.hosts) == 1 and not trial.settings.loopback:
        return ()
    return trial.settings.nics or tuple(dict.fromkeys(map(kind.nic_of, trial.gpus)))


class Uplinks:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._uplinks = {leaf.name: leaf.uplinks for leaf in inventory.fabric.leaves}
        self._loads: dict[object, Counter[str]] = {}

    @cached_property
    def places(self) -> dict[str, Place]:
        leaf_of = self._inventory.leaf_of
        return {
            host: tuple((nic, leaf.name) for nic in kind.nics or (None,) if (leaf := leaf_of(host, nic)))
            for host, kind in self._inventory.kinds_by_host.items()
        }

    @cached_property
    def _pods(self) -> tuple[dict[str, int], list[dict[str | None, str]]]:
        """Hosts that are cabled alike share a number, which is cheaper to compare than their leaves."""
        numbers = {place: number for number, place in enumerate(dict.fromkeys(self.places.values()))}
        return {host: numbers[place] for host, place in self.places.items()}, list(map(dict, numbers))

    def routes(self, together: Sequence[Trial]) -> list[Route]:
        """For trials that ran at once, and so shared the uplinks."""
        loads = [self.load(trial) for trial in together]
        total: Counter[str] = Counter()
        for load in loads:
            total.update(load)
        return [self._route(trial, load, total) for trial, load in zip(together, loads, strict=True)]

    def load(self, trial: Trial) -> Counter[str]:
        """By leaf, the traffic that leaves it, in NICs at full rate."""
        if len(trial.hosts) == 1 or not self._uplinks:
            return Counter()
        pods = tuple(map(self._pods[0].__getitem__, trial.hosts))
        nics = nics_of(trial, self._inventory.kinds_by_host[trial.hosts[0]])
        key = pods, nics, trial.collective == "alltoall"
        if key not in self._loads:
            self._loads[key] = (self._spread if key[2] else self._ring)(pods, nics)
        return self._loads[key]

    def _ring(self, pods: tuple[int, ...], nics: tuple[str | None, ...]) -> Counter[str]:
        leaves = self._pods[1]
        hops = ((leaves[a], leaves[b]) for a, b in zip(pods, pods[1:] + pods[:1], strict=True) if a != b)
        return Counter(a[nic] for a, b in hops for nic in nics if nic in a and a[nic] != b.get(nic))

    def _spread(self, pods: tuple[int, ...], nics: tuple[str | None, ...]) -> Counter[str]:
        leaves, nodes = self._pods[1], len(pods)
        on_leaf: Counter[tuple[str, str | None]] = Counter()
        for pod, count in Counter(pods).items():
            on_leaf.update({(leaves[pod][nic], nic): count for nic in nics if nic in leaves[pod]})
        load: Counter[str] = Counter()
        for (leaf, _), count in on_leaf.items():
            load[leaf] += -(-count * (nodes - count) // (nodes - 1))
        return +load

    def _route(self, trial: Trial, load: Counter[str], total: Counter[str]) -> Route:
        share = min([1.0, *(uplinks / total[leaf] for leaf in load if (uplinks := self._uplinks[leaf]))])
        unmapped = not self._uplinks and len(trial.hosts) > 1
        if trial.collective in RINGS:
            contended = trial.settings.adaptive_routing is False and (bool(load) or unmapped)
        elif load:
            sized = all(self._uplinks[leaf] for leaf in load)
            contended = not (sized and self._inventory.fabric.adaptive_routing)
        else:
            contended = unmapped and len(trial.hosts) > 2
        may_collide = not self._inventory.fabric.adaptive_routing and any(total[leaf] > 1 for leaf in load)
        return Route(bool(load), round(share, 2) or share, contended, may_collide)
