"""What trials put on the cluster: the components that each loads, and the uplinks that they share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from orchestrator.config.inventory import Kind
from orchestrator.model import RINGS, Trial
from orchestrator.topology import routing
from orchestrator.topology.components import ACROSS, Component, Port
from orchestrator.topology.graph import Topology, stripe_of
from orchestrator.topology.links import Links

Nics = tuple[str | None, ...]


class Load(NamedTuple):
    """A trial on the uplinks, beside the others of its round."""

    tiers: int = 0  # that its traffic climbs above the leaves
    share: float = 1  # of the NICs' rate, what the uplinks allow
    contended: bool = False  # flows may collide by design, so a low figure proves nothing
    may_collide: bool = False  # several flows leave one leaf, and nothing says that routing is adaptive

    @property
    def crosses(self) -> bool:
        """Some of its traffic goes from one leaf to another."""
        return self.tiers > 0


def nics_of(trial: Trial, kind: Kind) -> Nics:
    """The NICs that a trial uses on each host. None stands for the NIC of a node that names none."""
    if len(trial.hosts) == 1 and not trial.settings.loopback:
        return ()
    beside = (nic for gpu in trial.gpus for nic in kind.nics_of(gpu) or (None,))
    return trial.settings.nics or tuple(dict.fromkeys(beside))


class Traffic:
    """`by_tables` is for a hunt, which keeps its flows apart. A sweep's collide, whatever the tables say."""

    def __init__(self, topology: Topology, by_tables: bool = False) -> None:
        self.topology = topology
        self.links = (
            Links(topology) if by_tables and topology.has_tables and not topology.may_spread else None
        )
        self._flows: dict[object, Counter[str]] = {}
        self._components: dict[object, tuple[Component, ...]] = {}

    def is_adaptive(self, trial: Trial) -> bool:
        return self.topology.adaptive and trial.settings.adaptive_routing is not False

    def nics(self, trial: Trial, kind: Kind) -> Nics:
        """NCCL over TCP takes the system's interface, whichever NICs the inventory names."""
        nics = () if self.topology.stays_on_nvlink(trial) else nics_of(trial, kind)
        if nics and self.topology.is_striped(kind):
            return tuple(dict.fromkeys(stripe_of(kind, gpu) for gpu in trial.gpus))
        return (None,) if nics and kind.sockets and not self.topology.host_memory else nics

    # Components

    def components(self, trial: Trial, kind: Kind) -> tuple[Component, ...]:
        """The hardware whose speed is the trial's limit. A sweep repeats its node sets, so they are kept."""
        nics = self.nics(trial, kind)
        one_way = self.topology.host_memory and trial.collective == "broadcast" and len(trial.hosts) > 1
        key = trial.hosts, nics or (trial.gpus, trial.settings.nvlink), self.is_adaptive(trial), one_way
        if key not in self._components:
            found = self._on_network(trial, nics, one_way) if nics else self._on_nvlink(trial)
            self._components[key] = tuple(dict.fromkeys(found))
        return self._components[key]

    def _on_nvlink(self, trial: Trial) -> Iterator[Component]:
        """In a domain, even the GPUs of one node talk through the rack's NVSwitches."""
        yield from gpus_of(trial)
        domain = self.topology.domain_of.get(trial.hosts[0]) if trial.hosts else None
        if domain and trial.settings.nvlink is not False and trial.collective != "host_to_gpu":
            yield Component("domain", detail=(domain,))
            if len(trial.hosts) > 1:
                yield Component("domain", detail=(domain, ACROSS))
                yield from (Component("board", host, detail=ACROSS) for host in trial.hosts)

    def _on_network(self, trial: Trial, nics: Nics, one_way: bool) -> Iterator[Component]:
        topology, hosts = self.topology, trial.hosts
        static = not (self.is_adaptive(trial) or topology.ecmp)  # or else the flow has no link of its own
        route = self.links.loaded if self.links else partial(routing.unknown_static, topology)
        hops = list(zip(hosts, hosts[1:] if one_way else hosts[1:] + hosts[:1], strict=False))
        for nic in nics:
            for source, target in ((Port(a, nic), Port(b, nic)) for a, b in hops):
                yield topology.ends_of(source)[0]
                yield topology.ends_of(target)[-1]
                up, down = topology.leaf_of.get(source), topology.leaf_of.get(target)
                yield from (Component("switch", switch=leaf) for leaf in (up, down) if leaf)
                if static and up and down and up != down:
                    yield from route(up, target)

    # Uplinks

    def loads(self, together: Sequence[Trial]) -> list[Load]:
        """For trials that ran at once."""
        flows = [self.flows(trial) for trial in together]
        total: Counter[str] = Counter()
        for own in flows:
            total.update(own)
        return [self._load(trial, own, total) for trial, own in zip(together, flows, strict=True)]

    def flows(self, trial: Trial) -> Counter[str]:
        """By leaf or group of leaves, the traffic that leaves it, in NICs at full rate."""
        topology = self.topology
        if len(trial.hosts) == 1 or not topology.switches or not all(map(topology.kinds.get, trial.hosts)):
            return Counter()
        if self.topology.stays_on_nvlink(trial):
            return Counter()
        cablings = tuple(map(self._cablings[0].__getitem__, trial.hosts))
        nics = self.nics(trial, topology.kinds[trial.hosts[0]])
        key = cablings, nics, trial.collective == "alltoall"
        if key not in self._flows:
            self._flows[key] = (self._all_to_all if key[2] else self._ring)(cablings, nics)
        return self._flows[key]

    @cached_property
    def _cablings(self) -> tuple[dict[str, int], list[dict[str | None, str]]]:
        """Hosts that are cabled alike share a number, which is cheaper to compare than their leaves."""
        cabling = {host: self.topology.leaves_of(host) for host in self.topology.kinds}
        numbers = {leaves: number for number, leaves in enumerate(dict.fromkeys(cabling.values()))}
        return {host: numbers[leaves] for host, leaves in cabling.items()}, list(map(dict, numbers))

    def _ring(self, cablings: tuple[int, ...], nics: Nics) -> Counter[str]:
        leaves = self._cablings[1]
        hops = (
            (leaves[a], leaves[b])
            for a, b in zip(cablings, cablings[1:] + cablings[:1], strict=True)
            if a != b
        )
        crossings = (
            (a[nic], b.get(nic)) for a, b in hops for nic in nics if nic in a and a[nic] != b.get(nic)
        )
        return Counter(bundle for up, down in crossings for bundle in self.topology.exits(up, down))

    def _all_to_all(self, cablings: tuple[int, ...], nics: Nics) -> Counter[str]:
        leaves, nodes = self._cablings[1], len(cablings)
        on_leaf: Counter[tuple[str, str | None]] = Counter()
        for cabling, count in Counter(cablings).items():
            for nic in filter(leaves[cabling].__contains__, nics):
                on_leaf.update(
                    {(bundle, nic): count for bundle in self.topology.bundles_over(leaves[cabling][nic])}
                )
        flows: Counter[str] = Counter()
        for (leaf, _), count in on_leaf.items():
            flows[leaf] += -(-count * (nodes - count) // (nodes - 1))
        return +flows

    def _load(self, trial: Trial, own: Counter[str], total: Counter[str]) -> Load:
        topology = self.topology
        uplinks = {leaf: topology.bundles[leaf].uplinks for leaf in own}
        most = topology.narrowest_link if own and not self.is_adaptive(trial) else 1.0
        shares = (topology.narrowest_link * count / total[leaf] for leaf, count in uplinks.items() if count)
        share = min([most, *shares])
        unmapped = len(trial.hosts) > 1 and not (topology.switches and trial.hosts[0] in topology.kinds)
        if trial.collective in RINGS:
            contended = trial.settings.adaptive_routing is False and (bool(own) or unmapped)
        elif own:
            contended = not (topology.adaptive and all(uplinks.values()))
        else:
            contended = unmapped and len(trial.hosts) > 2
        may_collide = not topology.adaptive and any(total[leaf] > 1 for leaf in own)
        leaves = filter(topology.switches.__contains__, own)
        climbed = (sum(name in own for name in topology.bundles_over(leaf)) for leaf in leaves)
        return Load(max(climbed, default=0), round(share, 2) or share, contended, may_collide)


def gpus_of(trial: Trial) -> list[Component]:
    return [Component("gpu", host, gpu=gpu) for host in trial.hosts for gpu in trial.gpus]
