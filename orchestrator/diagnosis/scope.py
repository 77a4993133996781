"""What a pass is worth: the losses that would have shown, and what was not judged."""

import math
from collections import Counter
from collections.abc import Iterator

from orchestrator.diagnosis.baseline import expected_alone
from orchestrator.diagnosis.diagnosis import Diagnosis
from orchestrator.diagnosis.evidence import OWN_COLLISIONS
from orchestrator.diagnosis.inference import PATH_LOSS
from orchestrator.diagnosis.observations import grouped
from orchestrator.model import Verdict
from orchestrator.topology import Topology
from orchestrator.wording import counted, figure, hostlist

HASH_MARGIN = 0.85  # under ECMP, a bad uplink may draw less than its share of the load
ABOVE = 1.15  # of the most that the hardware should give


def scope(diagnosis: Diagnosis, quick: bool) -> Verdict:
    return Verdict(advice=tuple(_notes(diagnosis, quick)), smallest_loss=_smallest_loss(diagnosis, quick))


def _smallest_loss(diagnosis: Diagnosis, quick: bool) -> dict[str, float]:
    """On each kind of node the most sensitive test speaks, and of the kinds the least sensitive."""
    judged = (item for item in diagnosis.speed if item.baseline.source != "itself")
    losses: dict[str, float] = {}
    for (_, networked), like in grouped(
        judged, lambda item: (item.observation.cell.hardware, bool(item.observation.nics))
    ).items():
        name = "nics" if networked else "gpus"
        losses[name] = max(losses.get(name, 0), min(item.sought for item in like))
    if diagnosis.origin.hunt and diagnosis.exchanges.of and not (quick or _uplinks_were_sampled(diagnosis)):
        losses["uplinks"] = max(losses.get("nics", 0), PATH_LOSS) - math.log(_load_on_an_uplink(diagnosis))
    return (
        {}
        if diagnosis.origin.one_machine
        else {name: round(1 - math.exp(-loss), 2) for name, loss in losses.items()}
    )


def _load_on_an_uplink(diagnosis: Diagnosis) -> float:
    """As a share of its rate. It has to lose the rest before a flow feels it."""
    if not diagnosis.topology.ecmp:
        return 1 / diagnosis.topology.widest_link
    loads = (
        max(len(each.pairs) for each in own) / own[0].switch.most_uplinks
        for own in diagnosis.exchanges.of.values()
    )
    return HASH_MARGIN * min(1, *loads)


def _uplinks_were_sampled(diagnosis: Diagnosis) -> bool:
    """Static routes collided, or a leaf had fewer healthy routes than it has uplinks."""
    if diagnosis.origin.traffic.links:  # each cable is accounted for
        return False
    if diagnosis.topology.may_spread or diagnosis.topology.ecmp:
        stated = all(leaf.uplinks for leaf in diagnosis.topology.switches.values())
        return not (diagnosis.topology.sprays and stated)
    across = [item for item in diagnosis.speed if item.crosses]
    routes = {
        part for item in across if not item.collided for part in item.components if part.kind == "route"
    }
    tested = Counter(route.switch for route in routes)
    leaves = (own[0].switch for own in diagnosis.exchanges.of.values())
    too_few = any(tested[leaf.name] < (leaf.uplinks or len(leaf.ports)) for leaf in leaves)
    return too_few or sum(item.collided for item in across) > OWN_COLLISIONS * len(across)


def _cannot_collide(topology: Topology) -> bool:
    two_leaves = max(map(len, topology.leaves_on.values())) == 2
    return two_leaves and all(leaf.most_uplinks >= leaf.size for leaf in topology.switches.values())


def _notes(diagnosis: Diagnosis, quick: bool) -> Iterator[str]:
    measured = [seen for seen in diagnosis.observations if seen.rate]
    origin = diagnosis.origin
    for (hardware, networked), like in grouped(
        measured, lambda seen: (seen.cell.hardware, bool(seen.nics))
    ).items():
        first = like[0].measurement
        if not any(expected_alone(seen).low for seen in like):
            reason = expected_alone(like[0]).arithmetic.rpartition("; ")[2].removeprefix("and: ")
            where = (
                f" {'between nodes' if networked else 'inside a node'} ({hardware})" if first.hosts else ""
            )
            way_out = " State it with --inventory." if "not known" in reason and not origin.inventory else ""
            yield f"Speed{where} was not judged against the hardware: {reason}.{way_out}"
        if origin.hunt and networked and not (origin.host_memory or first.kind.nics or first.kind.gpus < 2):
            yield f"Only the NIC of GPU 0 was tested on {hostlist(first.kind.hosts)}. Name the `nics` to test each."
    if origin.hunt:
        yield from (f"In `fabric.ibnetdiscover`, {gap}." for gap in diagnosis.topology.wiring.gaps)
        if not quick and diagnosis.exchanges.of and _uplinks_were_sampled(diagnosis):
            yield "The flows collided, or did not take every uplink, so a bad uplink can hide."
        if not quick and diagnosis.topology.adaptive and diagnosis.topology.sprays:
            yield "Flows that are sprayed over many queue pairs hardly collide, so absent adaptive routing can hide."
        elif not quick and diagnosis.topology.adaptive and _cannot_collide(diagnosis.topology):
            yield "Between two leaves, static routes may never collide, so absent adaptive routing can hide."
        if not quick and diagnosis.topology.levels and not origin.traffic.links:
            yield "Links above the spines were only sampled. On InfiniBand, `fabric.routes` lets each be tested."
        for kind in dict.fromkeys(diagnosis.topology.kinds.values()):
            spare = [nic for nic in kind.nics if nic not in diagnosis.topology.gpus_by_nic(kind)]
            if spare and not diagnosis.topology.is_striped(kind):
                yield f"Not tested on {hostlist(kind.hosts)}, since no GPU's trial could choose it: {', '.join(spare)}."
        if not all(seen.result.overlapped for seen in measured if seen.crosses):
            yield "Some rounds' trials did not all run at once, so the uplinks had less load than planned."
        if origin.host_memory and origin.inventory and origin.inventory.fabric.adaptive_routing:
            yield "probe-host cannot turn adaptive routing on or off, so it was not tested."
        return
    fast = (seen for seen in measured if seen.rate > ABOVE * (seen.measurement.expected.high or seen.rate))
    if seen := next((seen for seen in fast if not seen.origin.host_memory), None):
        yield (
            f"{seen.cell} gave {figure(seen.rate)} GB/s, above the expected {seen.measurement.expected}. "
            "Either the hardware is better than stated, which makes this check lenient, or SHARP or NVLink carried it."
        )
    if inferred := [seen for seen in measured if seen.measurement.collective_inferred]:
        yield (
            f"The collective of {counted(len(inferred), 'trial')} was inferred from busbw / algbw and the columns, "
            f"such as {inferred[0].trial.collective} for {inferred[0].id}. --collective settles it."
        )
    if origin.run and any(seen.crosses for seen in measured):
        yield "A sweep can miss one bad uplink, a slightly slow NIC or absent adaptive routing. A hunt tests those."
