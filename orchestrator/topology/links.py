"""The cables between switches as components, and those that static traffic takes by the forwarding tables."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median

from orchestrator.topology.components import Component, Port
from orchestrator.topology.graph import Topology


class Links:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.at = {near: Component("link", detail=(near, far)) for near, far in topology.peer.items()}
        self._taken: dict[tuple[str, Port], list[Component]] = {}

    def to(self, leaf: str, target: Port) -> list[Component]:
        if (leaf, target) not in self._taken:
            self._taken[leaf, target] = [self.at[out] for out in self._topology.route(leaf, target)]
        return self._taken[leaf, target]

    def loaded(self, leaf: str, target: Port) -> list[Component]:
        """The links, and the switches between them."""
        links = self.to(leaf, target)
        return [*links, *(Component("spine", detail=link.ends[0].switch) for link in links[1:])]

    def of_ring(self, ports: Sequence[Port]) -> list[Component]:
        """Each link once for every flow that takes it. Two ports make a pair, which in host memory goes one way."""
        leaf_of = self._topology.leaf_of
        targets = ports[1:] if self._topology.host_memory else [*ports[1:], ports[0]]
        hops = zip(ports, targets, strict=False)
        return [link for source, target in hops for link in self.to(leaf_of[source], target)]

    def width(self, link: Component) -> float:
        """How many NICs at full rate it takes to fill it. Uplinks are often twice as fast as a split port."""
        return max(1, self._topology.wiring.cables[link.ends[0]].gbps / self._nic_gbps)

    @cached_property
    def _nic_gbps(self) -> float:
        return median(cable.gbps for cable in self._topology.wiring.adapters.values()) or math.inf

    def routes_through(self, link: Component, target: Port) -> Iterator[str]:
        """The leaves whose traffic to `target` takes this link."""
        topology, sender = self._topology, link.ends[0].switch
        leaves = [sender] if sender in topology.switches else topology.leaves_on[topology.rail_of(target)]
        return (leaf for leaf in leaves if link in self.to(leaf, target))

    @cached_property
    def targets_of(self) -> dict[Component, list[Port]]:
        """The destinations whose traffic takes each link. A trial keeps to a rail, so some links have none."""
        topology, routes = self._topology, self._topology.wiring.routes
        assert routes is not None
        targets: dict[tuple[str, int], list[Port]] = defaultdict(list)
        beyond = {(near.switch, near.port): far.switch for near, far in topology.peer.items()}
        for rail, ports in topology.rails.items():
            for target in filter(topology.leaf_of.__contains__, ports):
                out_port = routes.out_ports_to(target)
                passed = {topology.leaf_of[target]}
                for switch in topology.leaves_on[rail]:
                    while switch not in passed:
                        passed.add(switch)
                        out = switch, out_port(switch)
                        targets[out].append(target)
                        switch = beyond[out]
        return {link: targets[near] for near, link in self.at.items() if near in targets}
