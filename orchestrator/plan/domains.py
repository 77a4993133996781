"""Node counts and node sets for trials that use NVLink between nodes."""

from collections.abc import Collection
from itertools import chain, zip_longest

from orchestrator.config.fabric import Fabric
from orchestrator.config.inventory import Kind
from orchestrator.plan.placement import NodeSet, ladder, node_sets

Domains = list[list[str]]


def domains_of(kind: Kind, fabric: Fabric) -> Domains:
    """The hosts of each domain, largest first. A node that is alone in its domain has no use for it."""
    hosts: dict[str, list[str]] = {}
    for host in filter(fabric.domain_of.__contains__, kind.hosts):
        hosts.setdefault(fabric.domain_of[host], []).append(host)
    return sorted((own for own in hosts.values() if len(own) > 1), key=len, reverse=True)


def domain_counts(asked: int | str, domains: Domains) -> list[int]:
    """A ladder climbs inside a domain up to each one whole, then over 2, 4 ... all domains."""
    sizes = list(map(len, domains))
    if asked != "ladder":
        return [asked if isinstance(asked, int) else sum(sizes)]
    return sorted({*ladder(1, sizes[0]), *sizes, *(sum(sizes[:count]) for count in ladder(1, len(sizes)))})


def domain_sets(domains: Domains, nodes: int, turn: int, without: Collection[str]) -> list[NodeSet]:
    """A set that is to hold whole domains makes do with the nodes that are left of them."""
    left = [[host for host in own if host not in without] for own in domains]
    if nodes > len(domains[0]):
        return _across(domains, left, nodes)
    whole = [tuple(rest) for own, rest in zip(domains, left, strict=True) if len(own) == nodes and rest[1:]]
    larger = {frozenset(own[:1]): rest for own, rest in zip(domains, left, strict=True) if len(own) > nodes}
    return whole + (
        node_sets(larger, nodes, turn) if any(len(rest) >= nodes for rest in larger.values()) else []
    )


def _across(domains: Domains, left: Domains, nodes: int) -> list[NodeSet]:
    """As few domains as hold it, in even parts, since the smallest part has the fewest NICs to send with."""
    count = next(n for n in range(len(domains) + 1) if sum(map(len, domains[:n])) >= nodes)
    dealt = set(list(filter(None, chain(*zip_longest(*left[:count]))))[:nodes])
    parts = [part for rest in left if (part := [host for host in rest if host in dealt])]
    return [tuple(chain(*parts))] if 1 < len(parts) < len(dealt) else []
