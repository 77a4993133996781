"""The cabling that ibnetdiscover saw: slow or narrow links, missing uplinks and miscabled rails."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory, Kind
from orchestrator.nodes.answers import hosts_by
from orchestrator.nodes.checks.network import CABLE, FULL_RATE
from orchestrator.nodes.checks.notes import Note, advice, fault, ok, unchecked
from orchestrator.nodes.peers import commonest
from orchestrator.topology import Port, Topology
from orchestrator.topology.adapters import Cabling, Owners, listed_as
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.topology.wiring import wiring_of
from orchestrator.wording import natural

RAIL_SHARE = 0.75  # of a leaf's hosts on one NIC, for the leaf to be that NIC's rail
FULL_LEAF = 0.75  # of the usual number of hosts; an emptier leaf may have fewer uplinks by design
FIND_PORTS = "Find the ports with iblinkinfo, and reseat or replace their cables"
RECABLE = "Move the cable to its rail's leaf"


def judge_fabric(cabling: Cabling, inventory: Inventory | None) -> tuple[Note, ...]:
    kinds = inventory.kinds_by_host if inventory else {}
    cables = [cable for own in cabling.by_host.values() for cable in own if _computes(cable, kinds)]
    if not cables:
        return (
            replace(unchecked("no adapter in the file has a known host's name", vital=True), check="hosts"),
        )
    topology = Topology(inventory)
    checks = {
        "hosts": (_missing_cables(cabling, kinds), f"{len(cabling.by_host)} hosts, with no cable missing"),
        "host links": (_slow_host_links(cabling, cables, kinds), f"{len(cables)} at their full rate"),
        "switch links": (_slow_switch_links(cabling), "none is slower than its neighbours"),
        "uplinks": (_missing_uplinks(cabling, topology), f"none missing on {len(cabling.leaves)} leaves"),
        "rails": (_miscabled(cabling, topology), "no cable is on another NIC's leaf"),
    }
    return tuple(
        replace(note, check=name)
        for name, (notes, fine) in checks.items()
        for note in list(notes) or [ok(fine)]
    )


def judge_saved_cabling(inventory: Inventory, owners: Owners) -> tuple[Note, ...]:
    """The inventory's own file against the GUIDs that the nodes gave. Its rates may be old, and are not judged."""
    if not inventory.fabric.ibnetdiscover:
        return ()
    wiring, kinds = wiring_of(inventory), inventory.kinds_by_host
    notes = [unchecked(gap, vital=True) for gap in wiring.gaps]
    for guid, (host, nic) in owners.items():
        cable = wiring.adapters.get(Port(host, listed_as(nic, kinds[host].nics) or nic))
        if cable and cable.far_guid != guid:
            text = (
                f"{host} {nic} has the GUID {guid:#018x}, but the file has {cable.far_guid:#018x} for it, "
                f"at {cable.near}. Save it again with `busbw discover --fabric`"
            )
            notes.append(unchecked(text, vital=True))
    fine = ok(f"it places all {len(wiring.adapters)} NICs")
    return tuple(replace(note, check="saved cabling") for note in notes or [fine])


def _computes(cable: Cable, kinds: dict[str, Kind]) -> bool:
    """Not so for a device that the inventory leaves out, such as a storage NIC."""
    kind = kinds.get(cable.host or "")
    return not (kind and kind.nics and cable.device) or listed_as(cable.nic, kind.nics) is not None


def _on_host(cable: Cable, cause: str, text: str, action: str) -> Note:
    return replace(fault(cause, f"{cable.host} {cable.nic} {text}", action, cable.nic), host=cable.host)


def _on_leaf(switch: str, text: str, action: str) -> Note:
    return replace(fault("bad-uplink", text, action), leaf=switch)


def _missing_cables(cabling: Cabling, kinds: dict[str, Kind]) -> Iterator[Note]:
    """An adapter without its host's name may be the one that seems missing, so this is never a fault."""
    if absent := kinds.keys() - cabling.by_host.keys():
        yield unchecked(f"{fold(absent)} not in the file", vital=True)
    labels = {host: frozenset(cable.nic for cable in own) for host, own in cabling.by_host.items()}
    designs = Counter(labels.values())
    lacking = []
    for host, own in labels.items():
        kind = kinds.get(host)
        if kind and kind.nics and all(cable.device for cable in cabling.by_host[host]):
            lacks = set(kind.nics) - {listed_as(nic, kind.nics) for nic in own}
        else:
            fuller = (design for design, count in designs.items() if design > own and count > designs[own])
            # With half of them or fewer, it is more likely another sort of machine.
            lacks = next((set(design - own) for design in fuller if 2 * len(own) > len(design)), set())
        lacking.append((host, ", ".join(sorted(lacks, key=natural))))
    for nics, hosts in hosts_by(lacking).items():
        if nics:
            yield unchecked(f"the file has no cable for {nics} of {fold(hosts)}", vital=True)


def _slow_host_links(cabling: Cabling, cables: list[Cable], kinds: dict[str, Kind]) -> Iterator[Note]:
    """Without the inventory's word, a link is held against those of the same NIC on its own leaf."""
    like: dict[tuple[object, ...], Counter[float]] = {}
    for cable in cables:
        like.setdefault((cable.switch, cable.nic, kinds.get(cable.host or "")), Counter())[cable.gbps] += 1
    for cable in cables:
        kind = kinds.get(cable.host or "")
        designed = kind.nic_gbps if kind and (cable.device or not kind.nics) else None
        expected = designed or commonest(like[cable.switch, cable.nic, kind])
        where = f"{cable.switch} port {cable.port}"
        if not cable.gbps:
            yield unchecked(f"the rate {cable.rate} at {where} is not one that busbw knows")
        elif cable.gbps < FULL_RATE * expected:
            text = f"is linked to {where} at {cable.rate}: {cable.gbps:g} Gb/s, not {expected:g}"
            yield _on_host(cable, "slow-link", text, CABLE)
    for own in cabling.leaves:
        nameless = (cable for cable in cabling.adapters[own] if not cable.host and cable.width == 1)
        yield from (advice(f"{own} port {c.port}, to {c.far_name!r}, runs at {c.rate}") for c in nameless)


def _slow_switch_links(cabling: Cabling) -> Iterator[Note]:
    """A fabric may mix generations, so a link is slow only if both of its switches do better elsewhere."""
    usual = {switch: commonest(cable.gbps for cable in own) for switch, own in cabling.uplinks.items()}
    leaves, seen = cabling.leaves, set()
    for switch in sorted(cabling.uplinks, key=lambda switch: (switch not in leaves, natural(switch))):
        for cable in cabling.uplinks[switch]:
            seen.add((switch, cable.port))
            ends = usual[switch], usual.get(cable.far_name, usual[switch])
            text = (
                f"{switch} port {cable.port} to {cable.far_name} port {cable.far_port} runs at {cable.rate}"
            )
            if (cable.far_name, cable.far_port) in seen:
                continue
            if not cable.gbps:
                yield unchecked(f"{text}, which is not a rate that busbw knows")
            elif cable.gbps < min(ends) or (cable.width == 1 and cable.gbps < max(ends)):
                text += f": {cable.gbps:g} Gb/s, not {min(end for end in ends if end > cable.gbps):g}"
                yield _on_leaf(switch, text, "Disable the port, and replace the cable")
            elif cable.gbps < max(ends):
                yield advice(f"{text}, under the {max(ends):g} Gb/s that is usual at one of its ends")


def _missing_uplinks(cabling: Cabling, topology: Topology) -> Iterator[Note]:
    far_ends = {cable.far_name for own in cabling.uplinks.values() for cable in own}
    if unlisted := far_ends - cabling.uplinks.keys():
        yield unchecked(f"the file is cut short: it lacks the ports of {min(unlisted)}", vital=True)
        return
    designed = {leaf.name: leaf.uplinks or 0 for leaf in topology.switches.values()}
    seen = {switch: len(cabling.uplinks.get(switch, ())) for switch in cabling.leaves}
    usual = commonest(seen.values())
    full = FULL_LEAF * median(len(cabling.adapters[switch]) for switch in seen)
    for switch in sorted(seen, key=natural):
        count, wanted = seen[switch], designed.get(switch, 0)
        if count < wanted:
            yield _on_leaf(
                switch, f"{switch} has {count} uplinks, and the inventory says {wanted}", FIND_PORTS
            )
        elif count < usual:
            text = f"{switch} has {count} uplinks, where other leaves have {usual}"
            yield (
                _on_leaf(switch, text, FIND_PORTS) if len(cabling.adapters[switch]) >= full else advice(text)
            )


def _miscabled(cabling: Cabling, topology: Topology) -> Iterator[Note]:
    for switch, cables in cabling.leaves.items():
        rail, count = Counter(cable.nic for cable in cables).most_common(1)[0]
        for cable in cables:
            host = cable.host or ""
            leaf = topology.leaf_of.get(Port(host, cable.device)) if cable.device else None
            where = f"is cabled to {switch} port {cable.port}"
            # An inventory may call its leaves by other names than the switches do.
            if leaf and leaf != switch and leaf in cabling.adapters:
                yield _on_host(cable, "miscabled", f"{where}, and the inventory says {leaf}", RECABLE)
            elif cable.nic != rail and count >= RAIL_SHARE * len(cables):
                elsewhere = (own for own in cabling.by_host[host] if own.nic == rail and own.switch != switch)
                if any(elsewhere):
                    yield _on_host(
                        cable, "miscabled", f"{where}, where {count} other hosts have {rail}", RECABLE
                    )
