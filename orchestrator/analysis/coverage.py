"""Which parts the trials exercised, and what that makes of each node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator.analysis.measurements import Measurement
from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.model import Verdict
from orchestrator.topology import Port, Topology, nics_of


@dataclass(frozen=True)
class Parts:
    exercised: int
    total: int
    missing: tuple[str, ...]  # such as "gpu[03-04] mlx5_1"


@dataclass(frozen=True)
class Nodes:
    """Every node is in one of these."""

    good: frozenset[str]
    bad: frozenset[str]
    undecided: frozenset[str]
    untested: frozenset[str]


def sort_nodes(
    measurements: Sequence[Measurement], inventories: Iterable[Inventory], verdict: Verdict, finished: bool
) -> Nodes:
    tried = _hosts(measurements)
    bad = frozenset(finding.host for finding in verdict.findings if finding.host)
    worked = _hosts(each for each in measurements if not (each.result.flaw or each.origin.one_machine))
    untested = frozenset(verdict.untested) - bad - set(verdict.undecided)
    good = worked - bad - untested - set(verdict.undecided) if finished else frozenset()
    listed = frozenset(host for inventory in inventories for host in inventory.hosts)
    return Nodes(good, bad, tried - good - bad - untested, (listed - tried - bad) | untested)


def _hosts(measurements: Iterable[Measurement]) -> frozenset[str]:
    return frozenset(host for hosts in {each.hosts for each in measurements} for host in hosts)


def coverage(measurements: Sequence[Measurement], inventories: Sequence[Inventory]) -> dict[str, Parts]:
    """Only trials that ran as planned count. Parts that the cluster lacks are left out."""
    kinds: dict[str, Kind] = {}
    gpus: dict[int, set[str]] = defaultdict(set)
    nics: dict[str | None, set[str]] = defaultdict(set)
    uplinks: set[str] = set()
    shapes = {
        (
            each.hosts,
            each.gpus,
            each.result.trial.settings.nics,
            _loads_its_nics(each),
            bool(each.result.flaw),
        ): each
        for each in measurements
    }
    for each in shapes.values():
        kinds |= dict.fromkeys(each.hosts, each.kind)
        if each.result.flaw:
            continue
        for gpu in () if each.origin.host_memory else each.gpus:
            gpus[gpu].update(each.hosts)
        for nic in nics_of(each.result.trial, each.kind) if _loads_its_nics(each) else ():
            nics[nic].update(each.hosts)
        if each.load.crosses:
            uplinks.update(each.origin.traffic.flows(each.result.trial))
    for inventory in inventories:
        kinds |= inventory.kinds_by_host
    worked = _hosts(each for each in shapes.values() if not each.result.flaw)
    topologies = list(map(Topology, inventories))
    leaves = {leaf.name for inventory in inventories for leaf in inventory.fabric.leaves}
    leaves.update(leaf for topology in topologies for leaf in topology.switches)
    ports = [Port(host, nic) for nic, hosts in nics.items() for host in hosts]
    used = {topology.leaf_of[port] for topology in topologies for port in ports if port in topology.leaf_of}
    parts = {
        "nodes": _on_hosts((host, "", host in worked) for host in kinds),
        "gpus": _on_hosts(
            (host, f"GPU {gpu}", host in gpus[gpu])
            for host, kind in kinds.items()
            for gpu in range(kind.gpus)
        ),
        "nics": _on_hosts(
            (host, nic or "NIC", host in nics[nic]) for host, kind in kinds.items() for nic in _nics(kind)
        ),
        "leaves": _named(leaves, used),
        "uplinks": _named(leaves if len(leaves) > 1 else set(), uplinks),
    }
    return {name: each for name, each in parts.items() if each.total}


def _loads_its_nics(each: Measurement) -> bool:
    """Across NVLink domains, NCCL sends through only some of them."""
    return each.over_network and not each.result.trial.settings.mnnvl


def cables_covered(verdict: Verdict) -> dict[str, Parts]:
    """Of a hunt with forwarding tables. A cable counts once both its directions are measured."""
    missing = tuple(
        " to ".join(cable) + (" (one way only)" if ways else "")
        for cable, ways in verdict.cables.items()
        if ways < 2
    )
    total = len(verdict.cables)
    return {"cables": Parts(total - len(missing), total, missing)} if total else {}


def _nics(kind: Kind) -> Sequence[str | None]:
    return kind.nics or ([None] if kind.nic_gbps else [])


def _on_hosts(parts: Iterable[tuple[str, str, bool]]) -> Parts:
    total, missing = 0, defaultdict(list)
    for host, part, exercised in parts:
        total += 1
        if not exercised:
            missing[part].append(host)
    by_hosts = defaultdict(list)
    for part, hosts in missing.items():
        by_hosts[tuple(hosts)].append(part)
    lines = tuple(f"{fold(hosts)} {', '.join(names)}".strip() for hosts, names in by_hosts.items())
    return Parts(total - sum(map(len, missing.values())), total, lines)


def _named(names: set[str], exercised: set[str]) -> Parts:
    return Parts(len(names & exercised), len(names), tuple(sorted(names - exercised)))
