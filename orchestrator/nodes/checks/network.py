"""The NICs, and the PCIe paths that join them to the GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok, unchecked
from orchestrator.nodes.devices import FABRIC_KINDS, Hop, Port, hops
from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import SAME_SWITCH, nearness
from orchestrator.wording import natural

BUSY_PERCENT = 50
FULL_RATE = 0.99  # of the stated rate, which may be rounded
BY_DESIGN_NODES = 3  # so many like nodes narrow in one place, with none wider, were built so
DMA_BUF_KERNEL = "5.12"
CABLE = "Reseat or replace the cable and its transceivers, then try another switch port"


def nics(subject: Subject) -> list[Note]:
    node = subject.node
    if not subject.nics:
        if subject.inventory.sockets_on_purpose:
            return []
        needed = bool(node.ports) and len(subject.inventory.hosts) > 1
        return [unchecked("no RDMA port is up, and the inventory names none", vital=needed)]
    if not node.finished("ports"):
        return [unchecked(node.why_not("ports", "sysfs"), vital=True)]
    usual = subject.peers.usual(Node.rates)
    notes = []
    for nic in subject.nics:
        port = node.port(nic)
        usual_gbps = usual[port.name].value if port and port.name in usual else None
        # Older EFA drivers report 100 Gb/s for every device.
        stated_gbps = None if port and port.layer == "EFA" else subject.kind.nic_gbps
        if note := _judge_port(nic, port, stated_gbps or usual_gbps):
            notes.append(note)
    return notes or [ok(node.description(subject.nics)["NICs"])]


def _judge_port(nic: str, port: Port | None, expected_gbps: float | None) -> Note | None:
    if port is None:
        action = "Look for it in lspci and dmesg. If it has another name here, correct the inventory"
        return fault("link-down", f"{nic} is missing", action, nic)
    if port.physical == "LinkUp" and not port.active:
        text = f"{nic} has a link, and its state is {port.state}"
        return fault("link-down", text, "Check that a subnet manager runs and reaches this port", nic)
    if not port.active:
        return fault("link-down", f"{nic} is down ({port.physical})", CABLE, nic)
    if port.gbps and expected_gbps and port.gbps < FULL_RATE * expected_gbps:
        return fault("slow-link", f"{nic} runs at {port.gbps:g} Gb/s, not {expected_gbps:g}", CABLE, nic)
    return None


def link_layer(subject: Subject) -> list[Note]:
    usual, stated = subject.peers.usual(_layers), subject.inventory.fabric.kind
    layers = {nic: (port.layer, usual[port.name]) for nic, port in subject.ports.items() if port.active}
    action = "Set the port's link type as on the other nodes, or correct the devices' names"
    notes = [
        fault("node-mismatch", f"{nic} is {layer}, and {like.value} on {like}", action, nic)
        for nic, (layer, like) in layers.items()
        if layer != like.value
    ]
    kinds = {FABRIC_KINDS.get(like.value, stated) for _, like in layers.values()}
    if len(kinds) == 1 and (found := kinds.pop()) != stated and (found, stated) != ("roce", "ethernet"):
        notes.append(
            advice(f"the inventory's fabric is {stated}. For these NICs, set `fabric.kind: {found}`")
        )
    return notes or ([ok("as on like nodes")] if layers else [])


def pcie(subject: Subject) -> list[Note]:
    if not subject.kind.gpus and not subject.nics:
        return []
    node = subject.node
    busy = {gpu for gpu, (load, _) in node.clocks.items() if load >= BUSY_PERCENT}
    notes, judged, idle = [], 0, []
    for card in subject.cards:
        for depth, hop in enumerate(_hops_of(node, card.address)):
            own_link = depth == 0 or node.is_amd  # AMD's GPUs sit behind bridges of their own
            resting = own_link and card.index not in busy and hop.speed < hop.best_speed
            idle += [str(card.index)] * (resting and str(card.index) not in idle)
            judged += 1
            if note := _judge_hop(subject, f"GPU {card.index}", depth, hop, resting):
                notes.append(replace(note, cause="slow-pcie", gpu=card.index))
    for nic, port in subject.ports.items():
        for depth, hop in enumerate(_hops_of(node, port.address)):
            judged += 1
            if note := _judge_hop(subject, nic, depth, hop) or _outrun(nic, port, hop):
                notes.append(replace(note, cause="slow-link", nic=nic))
    if idle:
        notes.append(unchecked(f"the speed of GPU {', '.join(idle)}, since idle GPUs slow their links"))
    if subject.kind.gpus and not subject.cards:
        notes += subject.without_gpus("gpus")
    if judged and not any(note.level in ("fault", "advice") for note in notes):
        notes.insert(0, ok(f"{judged} links at their full width{'' if idle else ' and speed'}"))
    return notes or [unchecked("sysfs tells of no PCIe link")]


def distance(subject: Subject) -> list[Note]:
    node, kind = subject.node, subject.build
    if not kind.gpus or not kind.nics:
        return []
    ports, usual = subject.ports, subject.peers.usual(Node.nic_paths)
    known = node.nic_paths()
    if not subject.cards or not (known or node.matrix):
        return subject.without_gpus("topo")
    if len(subject.cards) < kind.gpus:
        return [unchecked("a GPU is missing")]
    notes, paths = [], set()
    cards = [card for card in subject.cards[: kind.gpus] if not kind.nic_gpus or card.index in kind.nic_gpus]
    for card, nic in ((each, name) for each in cards for name in kind.nics_of(each.index)):
        own = {name: path for name, port in ports.items() if (path := known.get((card.index, port.device)))}
        if nic not in own:
            continue
        path, like = own[nic], usual[card.index, ports[nic].device]
        nearest = min(own, key=lambda name: nearness(own[name]))
        text = f"GPU {card.index} reaches {nic} by {path}"
        paths.add(path)
        if nearness(path) > nearness(like.value) and path not in SAME_SWITCH:
            text += f", and by {like.value} on {like}"
            action = "Move the card to the slot that it has on the other nodes, or correct the devices' names"
            notes.append(fault("nic-distance", text, action, nic, card.index))
        elif path not in SAME_SWITCH and nearness(own[nearest]) < nearness(path):
            notes.append(
                advice(f"{text}, and {nearest} by {own[nearest]}. Check the order of `nics`", nic=nic)
            )
        elif path == "SYS" or _on_other_numa_nodes(node, card.address, ports[nic].address):
            text += ", across NUMA nodes, where NCCL does not use GDR"
            notes.append(advice(text, "gdr-unavailable", nic, card.index))
    if not paths:
        return [unchecked("neither nvidia-smi nor sysfs tells where the NICs are")]
    return notes or [ok(" or ".join(sorted(paths, key=nearness)) + " from each GPU to its NIC")]


def acs(subject: Subject) -> list[Note]:
    """Only a switch's ports matter: traffic that reaches a root port has gone to the CPU already."""
    node = subject.node
    if not subject.uses_peer_transfers:
        return []
    if node.virtual:
        return [unchecked("a virtual machine cannot see its host's bridges")]
    if node.data_direct:
        return [unchecked("Data Direct needs some of it on. `rdma_topo check` judges that")]
    if not node.finished("acs"):
        return [unchecked(node.why_not("acs", "lspci"))]
    if not subject.cards:
        return subject.without_gpus("gpus")
    chains = [node.functions[end].chain for end in _ends(subject)]
    bridges = {bridge for chain in chains for bridge in chain[1:-1]}
    if on := sorted(bridge for bridge in bridges if node.acs.get(bridge)):
        more = f" and {len(on) - 4} more" if len(on) > 4 else ""
        text = f"ACS redirects peer traffic at {', '.join(on[:4])}{more}"
        return [_peer_path_trouble(node, text, "Turn ACS off on those bridges, at every boot")]
    if not chains or bridges - node.acs.keys():
        return [unchecked("lspci shows ACS only to root" if chains else "sysfs lists none of the devices")]
    return [ok("off on every PCIe switch port" if bridges else "no PCIe switch lies on the way")]


def iommu(subject: Subject) -> list[Note]:
    node = subject.node
    if not subject.uses_peer_transfers:
        return []
    if node.virtual:
        return [unchecked("a virtual machine cannot see its host's IOMMU")]
    modes = {node.functions[end].iommu for end in _ends(subject)}
    if modes & {"DMA", "DMA-FQ"}:
        text = "the IOMMU translates the addresses of GPUs or NICs"
        return [_peer_path_trouble(node, text, "Boot with iommu=pt, or turn the IOMMU off")]
    if modes == {None}:
        return [ok("off")]
    if modes and (modes <= {None, "identity"} or "iommu_passthrough" in node.system):
        return [ok("pass-through")]
    return [unchecked("sysfs does not tell its mode")]


def gdr(subject: Subject) -> list[Note]:
    system = subject.node.system
    if not (subject.kind.gpus and subject.nics and subject.inventory.gdr_expected):
        return []
    if subject.node.is_amd or any(port.layer == "EFA" for port in subject.ports.values()):
        return [unchecked("only a run tells here, since the drivers need no peermem module")]
    if "peermem" in system:
        return [ok("the peermem module is loaded")]
    if system.get("module") == "proprietary":
        text = "nvidia-peermem is not loaded, and DMA-BUF needs the open kernel module"
        if any("GeForce" in card.name for card in subject.node.cards):
            return [advice("GeForce cards have no GDR", "gdr-unavailable")]
        return [fault("gdr-unavailable", text, "Run `modprobe nvidia-peermem`, and load it at every boot")]
    if system.get("module") == "open" and natural(system.get("kernel")) >= natural(DMA_BUF_KERNEL):
        return [ok("the driver and the kernel offer DMA-BUF")]
    if "module" in system:
        return [unchecked(f"no peermem module; a kernel before {DMA_BUF_KERNEL} may or may not have DMA-BUF")]
    return [unchecked("no NVIDIA driver is seen")]


def _judge_hop(subject: Subject, device: str, depth: int, hop: Hop, resting: bool = False) -> Note | None:
    shortfalls = []
    if hop.width < hop.best_width:
        shortfalls.append(f"x{hop.width:g}, not x{hop.best_width:g}")
    if hop.speed < hop.best_speed and not resting:
        shortfalls.append(f"{hop.speed:g} GT/s, not {hop.best_speed:g}")
    if not shortfalls:
        return None
    place = f"the PCIe link above {device} at {hop.address}" if depth else f"the slot of {device}"
    text = f"{place} trained at {', and '.join(shortfalls)}"
    like = subject.peers.usual(_trained, resting)[hop.address]
    none_better = _trained(subject.node, resting)[hop.address] == like.best
    if none_better and like.value == like.best and like.nodes >= BY_DESIGN_NODES:
        return advice(f"{text}, as on its like nodes")
    if none_better and subject.node.virtual:
        return advice(f"{text}; a virtual machine cannot see what the slot can do")
    return fault(
        "", text, "Cut the node's power, since a warm restart may not retrain it. Then reseat the card"
    )


def _outrun(nic: str, port: Port, hop: Hop) -> Note | None:
    if port.gbps and hop.gbps < port.gbps:
        return advice(f"PCIe at {hop.address} carries {hop.gbps:.0f} Gb/s, under the {port.gbps:g} of {nic}")
    return None


def _peer_path_trouble(node: Node, text: str, action: str) -> Note:
    """Arm platforms such as Grace are meant to run with both on."""
    on_x86 = node.system.get("machine") == "x86_64"
    return fault("acs-iommu", text, action) if on_x86 else advice(text, "acs-iommu")


def _on_other_numa_nodes(node: Node, *addresses: str | None) -> bool:
    places = {node.functions[address].numa for address in addresses if address in node.functions}
    return len(places - {"-1", ""}) > 1


def _ends(subject: Subject) -> Iterator[str]:
    addresses = [card.address for card in subject.cards] + [port.address for port in subject.ports.values()]
    return (address for address in addresses if address and address in subject.node.functions)


def _hops_of(node: Node, address: str | None) -> list[Hop]:
    """A virtual machine's bridges are made up, and only the device's own figures are real."""
    return hops(node.functions, address or "", own_end_only=node.virtual)


def _layers(node: Node) -> dict[str, str]:
    return {name: port.layer for name, port in node.ports.items()}


def _trained(node: Node, width_only: bool) -> dict[str, tuple[float, float]]:
    return {
        address: (each.width, 0 if width_only else each.speed) for address, each in node.functions.items()
    }
