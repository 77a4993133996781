"""Static routes between leaves, where no forwarding tables tell them."""

from orchestrator.topology.components import Component, Port
from orchestrator.topology.graph import Topology


def unknown_static(topology: Topology, leaf: str, target: Port) -> list[Component]:
    """Each switch picks one link for each destination. Which one is hidden, but it is always the same."""
    home = topology.leaf_of[target]
    bundles = topology.exits(leaf, home) + topology.exits(home, leaf)
    return [Component("route", switch=bundle, detail=target) for bundle in bundles]


def likely_uplink(topology: Topology, leaf: str, target: Port) -> int:
    """Subnet managers deal a leaf's destinations out over the uplinks in turn. It guides a plan, and never judges."""
    switch = topology.bundles[leaf]
    return topology.slot[target] % switch.most_uplinks
