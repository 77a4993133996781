"""Figures and parts as findings and open questions give them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

from orchestrator.causes import REPLACE_CABLE
from orchestrator.diagnosis.baseline import expected_alone
from orchestrator.diagnosis.diagnosis import Case
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.diagnosis.observations import Observation, grouped, hosts_of
from orchestrator.model import Finding
from orchestrator.topology import Component, Port, Topology
from orchestrator.wording import MOST_PROOFS, figure, hostlist

MOST_NAMES = 4
NARROW = 1.1  # figures within this factor need no range


def ids(observations: Iterable[Observation], most: int = MOST_PROOFS) -> tuple[str, ...]:
    return tuple(dict.fromkeys(seen.id for seen in observations))[:most]


def see(evidence: Iterable[Evidence]) -> str:
    return f"See {', '.join(ids((item.observation for item in evidence), 3))}."


def figures(slow: Sequence[Evidence]) -> dict[str, float]:
    rates = [item.observation.rate for item in slow]
    rate, expected = median(rates), median(item.baseline.busbw for item in slow)
    return {
        "busbw": rate,
        "lowest_busbw": min(rates),
        "highest_busbw": max(rates),
        "expected": expected,
        "peers_busbw": expected,
        "share": rate / expected,
        "nodes": len(slow[0].observation.hosts),
    }


def against(slow: Sequence[Evidence]) -> str:
    """What trials of one test gave, beside what they should have."""
    seen, shown = slow[0].observation, figures(slow)
    text = f"{figure(shown['busbw'])} GB/s" + (" of host memory" if seen.origin.host_memory else "")
    if shown["highest_busbw"] > NARROW * shown["lowest_busbw"]:
        text += f" (from {figure(shown['lowest_busbw'])} to {figure(shown['highest_busbw'])})"
    if not seen.samples:
        text += f" in {seen.trial.collective}"
    expected = figure(shown["expected"])
    share = f"{shown['share']:.0%}" if shown["share"] >= 0.01 else "under 1%"
    return text + {
        "hardware": f", where the hardware should give {expected_alone(seen)}",
        "fewer nodes": f", where fewer nodes give {expected}",
        "GDR off": f", where GDR off gives {expected}",
        "smaller sizes": f", where smaller messages reach {expected}",
    }.get(slow[0].baseline.source, f", {share} of the peers' {expected}")


def ports_text(ports: Iterable[Port]) -> str:
    """Hosts that have the same NICs are folded."""
    by_host = grouped(dict.fromkeys(ports), lambda port: port.host)
    by_nics = grouped(by_host, lambda host: ", ".join(port.nic for port in by_host[host] if port.nic))
    return some([f"{hostlist(hosts)} {nics}".strip() for nics, hosts in by_nics.items()])


def contenders_text(case: Case) -> str:
    by_kind = grouped(
        case.contenders, lambda part: {"uplinks": "route", "link": "cable"}.get(part.kind, part.kind)
    )
    names = []
    for kind, parts in by_kind.items():
        if kind == "port":
            names.append(ports_text(part.port for part in parts))
        elif kind == "route":
            names.append("the uplinks of " + some(sorted({part.switch or "" for part in parts})))
        elif kind in ("path", "cluster"):
            hosts = hostlist(hosts_of(item.observation for item in case.suspect.bad))
            names.append(f"the path between {hosts}" if kind == "path" else f"all of {hosts}")
        elif kind != "gpu" or "board" not in by_kind:
            names.append(some(list(dict.fromkeys(map(str, parts)))))
    return "; ".join(dict.fromkeys(names))


def ends_of(cable: Component) -> tuple[str, str]:
    one, other = cable.cable.ends
    return str(one), str(other)


def in_fabric(finding: Finding, part: Component, topology: Topology) -> Finding:
    """With the place keys of a part that no node owns."""
    if part.kind == "spine":
        return replace(finding, switch=str(part))
    if part.is_cable:
        leaves = (end.switch for end in part.cable.ends if topology.tier[end.switch] == 1)
        return replace(finding, action=REPLACE_CABLE, leaf=next(leaves, None), cable=ends_of(part))
    return replace(finding, leaf=part.switch if part.switch in topology.switches else None)


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more
