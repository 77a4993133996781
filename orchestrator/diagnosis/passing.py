"""The rule for a pass: what was not measured well enough."""

from collections import Counter
from collections.abc import Iterator, Set

from orchestrator.analysis.expected import far_below
from orchestrator.analysis.measurements import CUT_OFF
from orchestrator.diagnosis.baseline import THRESHOLD_SIGMAS, as_log, expected_alone
from orchestrator.diagnosis.cable_coverage import cable_coverage
from orchestrator.diagnosis.diagnosis import Diagnosis
from orchestrator.diagnosis.evidence import THRESHOLD_SHARE
from orchestrator.diagnosis.observations import Observation, grouped, hosts_of
from orchestrator.diagnosis.phrases import ports_text
from orchestrator.model import RINGS, Verdict
from orchestrator.wording import counted, figure, hostlist

MUST_SHOW = 0.25  # the loss of one lane of a four-lane link
THIN = 0.3  # of their stated uplinks; even a random routing table leaves more
THIN_FLOWS = 16  # it takes so many to tell that from bad luck


def gaps(diagnosis: Diagnosis, quick: bool, settled: Set[str]) -> Iterator[Verdict]:
    """`settled` are the hosts that a finding or an open question already concerns."""
    if not any(seen.rate for seen in diagnosis.observations) and not settled and not diagnosis.origin.hunt:
        yield Verdict(doubts=("No trial moved data between two ranks, so nothing was measured.",))
    yield from _too_noisy(diagnosis)
    yield from _far_below_the_link_rate(diagnosis, settled)
    yield from _unverified(diagnosis)
    if diagnosis.origin.hunt:
        yield from _unmeasured_nodes(diagnosis, settled)
        yield from _unmeasured_domains(diagnosis, settled)
        yield from _unmeasured_fabric(diagnosis, quick, settled)
    else:
        yield from _off_the_network(diagnosis)
        yield from _too_small(diagnosis)
        yield from _cut_off(diagnosis)


def _too_noisy(diagnosis: Diagnosis) -> Iterator[Verdict]:
    origin, baselines = diagnosis.origin, diagnosis.baselines
    if origin.one_machine or (origin.host_memory and not origin.hunt):
        return
    for key in dict.fromkeys(item.observation.peer_group for item in diagnosis.speed if item.conclusive):
        peers, group = baselines.peers.get(key), baselines.groups.get(key)
        if (
            peers
            and group
            and group[0].nics
            and THRESHOLD_SIGMAS * peers.noise / THRESHOLD_SHARE > as_log(MUST_SHOW)
        ):
            doubt = (
                f"Like trials differ by {peers.noise:.0%} here, which would hide the loss of a quarter of a link. "
                "Try again when the cluster is quiet."
            )
            yield Verdict(doubts=(doubt,), undecided=hosts_of(group))


def _far_below_the_link_rate(diagnosis: Diagnosis, settled: Set[str]) -> Iterator[Verdict]:
    """For rings that have no range, because the GPU is unknown or GDR is off."""
    rings = (seen for seen in diagnosis.observations if _fills_a_link(seen))
    for like in grouped(rings, lambda seen: seen.kind).values():
        best = max(like, key=lambda seen: seen.rate)
        least, kind = far_below(best.measurement.case), best.kind
        if (
            least
            and best.rate < least
            and not expected_alone(best).low
            and not settled >= set(hosts_of(like))
        ):
            doubt = (
                f"Even the best ring across {hostlist(hosts_of(like))} gives only {figure(best.rate)} GB/s, far "
                f"below their {kind.nic_gbps:g} Gb/s links. Check `nic_gbps`, the ports' rates and the PCIe links."
            )
            yield Verdict(doubts=(doubt,), undecided=hosts_of(like))


def _fills_a_link(seen: Observation) -> bool:
    measurement, settings = seen.measurement, seen.trial.settings
    if not (seen.rate and measurement.over_network and seen.trial.collective in RINGS) or measurement.obscure:
        return False
    held_back = settings.proto or settings.channels or settings.nvlink is False or measurement.load.contended
    return not held_back and bool(seen.samples or (measurement.curve and measurement.curve.reached))


def _unverified(diagnosis: Diagnosis) -> Iterator[Verdict]:
    measured = [seen for seen in diagnosis.observations if seen.rate or diagnosis.origin.hunt]
    for reason, like in grouped(measured, lambda seen: seen.result.unverified).items():
        if reason and diagnosis.origin.hunt:
            yield Verdict(
                doubts=(f"{counted(len(like), 'trial')} cannot be verified: {reason} ({like[0].id}).",)
            )
        elif reason:
            yield Verdict(advice=(f"{counted(len(like), 'trial')} unverified: {reason}.",))


# A hunt sets out to measure every node, port and leaf.


def _unmeasured_nodes(diagnosis: Diagnosis, settled: Set[str]) -> Iterator[Verdict]:
    topology, coverage = diagnosis.topology, diagnosis.coverage
    hosts = [host for host in topology.kinds if host not in settled]
    ran = set(hosts_of(seen for seen in diagnosis.facts.worked if topology.host_memory or not seen.nics))
    if idle := [host for host in hosts if host not in ran]:
        yield Verdict(doubts=(f"Not shown to run alone: {hostlist(idle)}.",), undecided=tuple(idle))
    ports = [
        port
        for host in hosts
        for port in topology.ports_of(host)
        if not all(map(coverage.is_measured, topology.ends_of(port)))
    ]
    if ports:
        text = f"The network was not measured on {ports_text(ports)}."
        if any(len(topology.kinds[port.host].hosts) == 1 for port in ports):
            text += " A node is paired only with nodes that the inventory describes alike."
        untested = tuple(port.host for port in ports)
        one_box = len(topology.kinds) == 1
        yield Verdict(advice=(text,)) if one_box else Verdict(doubts=(text,), untested=untested)


def _unmeasured_domains(diagnosis: Diagnosis, settled: Set[str]) -> Iterator[Verdict]:
    topology, sizes = diagnosis.topology, Counter(diagnosis.topology.domain_of.values())
    paired = dict.fromkeys(host for host, name in topology.domain_of.items() if sizes[name] > 1)
    if hosts := [host for host in paired if host not in settled and host not in diagnosis.good_between_trays]:
        doubt = f"NVLink to other nodes was not shown to work on {hostlist(hosts)}."
        yield Verdict(doubts=(doubt,), undecided=tuple(hosts))
    trays = (host for host, kind in topology.kinds.items() if kind.gpu and kind.gpu.nvlink_domain)
    if (hosts := [host for host in trays if host not in paired]) and not topology.host_memory:
        note = (
            f"NVLink to other nodes was not tested on {hostlist(hosts)}. That takes two nodes of one of "
            "`fabric.nvlink_domains`."
        )
        yield Verdict(advice=(note,))


def _unmeasured_fabric(diagnosis: Diagnosis, quick: bool, settled: Set[str]) -> Iterator[Verdict]:
    topology, exchanges = diagnosis.topology, diagnosis.exchanges
    if quick:
        yield Verdict(advice=("A quick hunt tests nodes and NICs, not uplinks or routing.",))
        return
    if not topology.switches and len(topology.kinds) > 2:
        note = "The inventory has no `fabric.leaves`, so switches, uplinks and collisions were not tested."
        yield Verdict(advice=(note,))
    usable = {
        rail: [port for port in ports if port.host not in settled] for rail, ports in topology.rails.items()
    }
    on_rails = [
        {topology.leaf_of[port] for port in ports if port in topology.leaf_of} for ports in usable.values()
    ]
    if diagnosis.origin.traffic.links:
        yield cable_coverage(diagnosis, settled)
    reachable = {leaf for leaves in on_rails if len(leaves) > 1 for leaf in leaves}
    if (skipped := sorted(reachable - exchanges.of.keys())) and not diagnosis.cases:
        yield Verdict(doubts=(f"The uplinks of {hostlist(skipped)} were not tested.",))
    if len(topology.switches) > 1 and (
        alone := sorted(set().union(*on_rails) - reachable - exchanges.of.keys())
    ):
        yield Verdict(
            advice=(f"The uplinks of {hostlist(alone)} were not tested: no other leaf has a like NIC.",)
        )
    wanted = not topology.host_memory and any(len(ports) > 2 for ports in usable.values())
    if wanted and not any(seen.is_large and not seen.checks_tables for seen in diagnosis.observations):
        yield Verdict(doubts=("No ring of all the healthy nodes has run.",))
    stated = [full[0] for full in exchanges.full.values() if full[0].switch.uplinks]
    carried, offered = (
        sum(exchanges.best(each.switch.name) for each in stated),
        sum(len(each.pairs) for each in stated),
    )
    if offered >= THIN_FLOWS and carried < THIN * offered and not diagnosis.cases:
        yield Verdict(
            doubts=(f"The leaves carry only {carried / offered:.0%} of what their `uplinks` should.",)
        )


# A sweep or logs measure what they hold.


def _off_the_network(diagnosis: Diagnosis) -> Iterator[Verdict]:
    """Where the network was tested, a node is good only if it did well there."""
    networked = [seen for seen in diagnosis.observations if seen.measurement.over_network]
    if not networked:
        return
    spoiled = {item.observation for item in diagnosis.speed if item.bad}
    spoiled.update(seen for seen in networked if seen.result.flaw)
    good = [seen for seen in networked if seen not in spoiled]
    # A fault hides behind GDR off, or in an alltoall.
    telling = {item.observation for item in diagnosis.speed if item.conclusive}
    if not (spoiled.isdisjoint(networked) or telling.isdisjoint(networked)):
        good = [seen for seen in good if seen in telling]
    did_well = {port for seen in good for port in seen.ports}
    tried = set(hosts_of(networked))
    yield Verdict(
        undecided=tuple(
            sorted({port.host for seen in networked for port in seen.ports if port not in did_well})
        )
    )
    if left_out := sorted(set(hosts_of(diagnosis.observations)) - tried):
        yield Verdict(
            advice=(f"The network of {hostlist(left_out)} was not tested.",), untested=tuple(left_out)
        )


def _too_small(diagnosis: Diagnosis) -> Iterator[Verdict]:
    """It stands in the way of a pass if nothing at that scale, or a larger one, could be judged."""
    graded = grouped((seen for seen in diagnosis.observations if seen.rate), diagnosis.baselines.grade)
    if not (small := graded.get("too small")):
        return
    judged = [
        seen for grade in ("ok", "slow") for seen in graded.get(grade, ()) if seen.measurement.expected.low
    ]
    largest = {
        way: max((len(seen.hosts) for seen in judged if bool(seen.nics) == way), default=0) for way in (0, 1)
    }
    unjudged = [seen for seen in small if len(seen.hosts) > largest[bool(seen.nics)]]
    first = (unjudged or small)[0]
    text = (
        f"{counted(len(small), 'trial')} ended at sizes too small to reach the plateau, such as "
        f"{first.cell} at {figure(first.rate)} GB/s. Use larger sizes to judge the bandwidth."
    )
    yield Verdict(doubts=(text,), undecided=hosts_of(unjudged)) if unjudged else Verdict(advice=(text,))


def _cut_off(diagnosis: Diagnosis) -> Iterator[Verdict]:
    loose = [seen for seen in diagnosis.facts.worked if not seen.origin.planned]
    troubles = {
        "end before the footer, so the test may have hung or failed": [
            seen for seen in loose if seen.result.unverified == CUT_OFF
        ],
        "hold an error, or lines that cannot be read": [
            seen for seen in loose if seen.result.log.unread or seen.result.log.first_error
        ],
    }
    for what, logs in troubles.items():
        if logs:
            more = f" and {len(logs) - 1} more" if logs[1:] else ""
            yield Verdict(doubts=(f"Logs that {what}: {logs[0].id}{more}.",))
