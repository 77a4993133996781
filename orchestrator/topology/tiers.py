"""The height of each switch, and the pods that they make. Both come from what is joined to what, never from names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from graphlib import TopologicalSorter

from orchestrator.wording import natural

Neighbours = Mapping[str, set[str]]


def neighbours_of(links: Iterable[tuple[str, str]]) -> Neighbours:
    neighbours = defaultdict(set)
    for one, other in links:
        neighbours[one].add(other)
        neighbours[other].add(one)
    return dict(neighbours)


def heights(neighbours: Neighbours, leaves: Iterable[str]) -> dict[str, int]:
    """1 for the leaves, and one more for each step away from the nearest."""
    found = dict.fromkeys(leaves, 1)
    queue = list(found)
    for switch in queue:
        for other in sorted(neighbours.get(switch, set()) - found.keys()):
            found[other] = found[switch] + 1
            queue.append(other)
    return found


def of_tree(children: Mapping[str, Iterable[str]], leaves: Iterable[str]) -> dict[str, int]:
    """A switch is above the highest of its children."""
    tier = dict.fromkeys(leaves, 1)
    for switch in TopologicalSorter(children).static_order():
        tier[switch] = 1 + max((tier[child] for child in children.get(switch, ())), default=0)
    return tier


def of_cabling(neighbours: Neighbours, known: Collection[str], adapters: Mapping[str, int]) -> dict[str, int]:
    """`known` are leaves for certain. Other switches with adapters may be spines or cores with a server or two."""
    steps = heights(neighbours, known)
    most = max((adapters[leaf] for leaf in known), default=0)
    # In a fat tree, any two leaves are an even number of cables apart.
    others = [
        switch
        for switch, count in adapters.items()
        if switch not in steps or (steps[switch] % 2 and 2 * count >= most)
    ]
    tier = heights(neighbours, [*known, *others])
    pod_of = groups(neighbours, [switch for switch in steps if steps[switch] <= 2])
    for switch, height in tier.items():
        pods = {pod_of.get(other) for other in neighbours.get(switch, ())}
        if height == 3 and len(pods) == 1 and None not in pods:  # it joins no pods, so it is an emptier leaf
            tier[switch] = 1
    return dict.fromkeys([*neighbours, *adapters], 1) | tier


def groups(neighbours: Neighbours, switches: Iterable[str]) -> dict[str, str]:
    """For each of the switches, the first of those that it reaches through the others."""
    order = list(switches)
    among = {switch: neighbours.get(switch, set()).intersection(order) for switch in order}
    first: dict[str, str] = {}
    for switch in order:
        if switch not in first:
            first |= dict.fromkeys(heights(among, [switch]), switch)
    return first


def levels(
    neighbours: Neighbours, tier: Mapping[str, int], leaves: Collection[str], joined: bool
) -> list[dict[str, str]]:
    """A group bears the name of its first top switch. `joined`: all are one network, even if no link says so."""
    upper = sorted((switch for switch in tier if tier[switch] > 1), key=lambda s: (-tier[s], natural(s)))
    whole = groups(neighbours, tier)
    networks = 1 if joined else len({whole[leaf] for leaf in leaves})
    found = []
    for top in range(2, max(tier.values(), default=0) + 1):
        first = groups(neighbours, [*(switch for switch in upper if tier[switch] <= top), *leaves])
        if len({first[leaf] for leaf in leaves}) > networks:
            found.append({leaf: first[leaf] for leaf in leaves})
    return found


def level_name(index: int) -> str:
    return "pod" if index == 0 else "group of pods" if index == 1 else f"tier {index + 2} group"
