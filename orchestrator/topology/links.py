"""The cables between switches as components, and those that static traffic takes by the forwarding tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from orchestrator.topology.components import Component, Port
from orchestrator.topology.graph import Topology


class Links:
    def __init__(self, topology: Topology) -> None:
        assert topology.wiring.routes is not None
        self._topology = topology
        self.at = {near: Component("link", detail=(near, far)) for near, far in topology.peer.items()}
        self._tables = topology.wiring.routes.by_switch()
        self._lid_of = {port: cable.far_lid for port, cable in topology.wiring.adapters.items()}
        self._beyond: dict[str, dict[int, tuple[Component, str]]] = defaultdict(dict)
        for near, far in topology.peer.items():
            self._beyond[near.switch][near.port] = self.at[near], far.switch

    def to(self, switch: str, target: Port) -> list[Component]:
        """The routes were checked when the tables were read."""
        home, lid, links = self._topology.leaf_of[target], self._lid_of[target], []
        while switch != home:
            link, switch = self._beyond[switch][self._tables[switch][lid]]
            links.append(link)
        return links

    def loaded(self, leaf: str, target: Port) -> list[Component]:
        """The links, and the switches between them."""
        links = self.to(leaf, target)
        return [*links, *(Component("spine", detail=link.ends[0].switch) for link in links[1:])]

    def of_ring(self, ports: Sequence[Port]) -> list[Component]:
        """Each link once for every flow that takes it. Two ports make a pair, which in host memory goes one way."""
        leaf_of = self._topology.leaf_of
        targets = ports[1:] if self._topology.host_memory else [*ports[1:], ports[0]]
        hops = (hop for hop in zip(ports, targets, strict=False) if hop[0] in leaf_of and hop[1] in leaf_of)
        return [link for source, target in hops for link in self.to(leaf_of[source], target)]

    def routes_through(self, link: Component, target: Port) -> Iterator[str]:
        """The leaves whose traffic to `target` takes this link."""
        topology, sender = self._topology, link.ends[0].switch
        leaves = [sender] if sender in topology.switches else topology.leaves_on[topology.rail_of(target)]
        return (leaf for leaf in leaves if link in self.to(leaf, target))

    @cached_property
    def targets_of(self) -> dict[Component, list[Port]]:
        """The destinations whose traffic takes each link. A trial keeps to a rail, so some links have none."""
        topology, tables = self._topology, self._tables
        targets: dict[str, dict[int, list[Port]]] = {switch: defaultdict(list) for switch in self._beyond}
        for rail, ports in topology.rails.items():
            for target in filter(topology.leaf_of.__contains__, ports):
                lid, passed = self._lid_of[target], {topology.leaf_of[target]}
                for switch in topology.leaves_on[rail]:
                    while switch not in passed:
                        passed.add(switch)
                        out = tables[switch][lid]
                        targets[switch][out].append(target)
                        switch = self._beyond[switch][out][1]
        return {link: own for near, link in self.at.items() if (own := targets[near.switch].get(near.port))}
