"""The GPUs, and the NVLinks between them."""

from dataclasses import replace

from orchestrator.config.hardware import Gpu, gpu_model
from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok, unchecked
from orchestrator.nodes.facts import Node, tally
from orchestrator.nodes.nvidia import pci_address, read_nvlink_errors, rows

# Idling, set clocks and the software power cap are normal, and are not here.
THROTTLES = {0x08: "hardware slowdown", 0x20: "heat (driver)", 0x40: "heat", 0x80: "the power brake"}
REFUSALS = ("permission", "blocked by the operating system", "not a valid field")
FAILED_RECOVERY = "NVLink Link recovery failed events"
RESET = "Reset the GPU or restart the node. If it comes back, reseat or replace the GPU"


def count_and_model(subject: Subject) -> list[Note]:
    node, kind = subject.node, subject.kind
    if not kind.gpus:
        return []
    section = node.gpu_section
    if node.absent(section) or node.hung(section) or node.gpus_hidden or _refused(node, kind.gpus):
        return [replace(note, vital=True) for note in subject.without_gpus("gpus")]
    if len(node.cards) < kind.gpus:
        said = "" if node.cards else f": {node.why_not(section)}"
        text = f"{len(node.cards)} of {kind.gpus} GPUs answer{said}"
        words = "amdgpu" if node.is_amd else "Xid or NVRM"
        return [fault("gpu-missing", text, f"Look for {words} lines in dmesg, and restart the node")]
    names = tally(card.name for card in node.cards)
    usual = subject.peers.usual(_models)["GPUs"]
    models = {gpu_model(card.name) for card in node.cards}
    action = "Correct the inventory, or give this node an entry of its own"
    if kind.model and gpu_model(kind.model) and models - {kind.model, None}:
        return [fault("node-mismatch", f"has {names}, and the inventory says {kind.model}", action)]
    if _models(node)["GPUs"] != usual.value:
        return [fault("node-mismatch", f"has {names}, and {usual} have {usual.value}", action)]
    if node.in_mig_mode:
        text = f"GPU {', '.join(node.in_mig_mode)} in MIG mode, where NCCL cannot join it to others"
        return [fault("gpu-mig", text, "Turn it off with `nvidia-smi -mig 0`")]
    if len(node.cards) > kind.gpus:
        return [advice(f"has {len(node.cards)} GPUs, and the inventory uses {kind.gpus}")]
    return [ok(names)]


def nvlinks(subject: Subject) -> list[Note]:
    node = subject.node
    model = _model(subject)
    if subject.kind.gpus < 2 or (model and not model.nvlinks):
        return []
    if node.in_mig_mode:
        return [unchecked("MIG mode turns them off")]
    if not subject.cards or not node.nvlinks:
        return subject.without_gpus("nvlinks")
    up, usual = _links_up(node), subject.peers.usual(_links_up)
    # Bridges are optional and leave links unused, so only like nodes tell what such a card should have.
    built_in = model.nvlinks if model and not model.bridged else 0
    least = built_in if _whole_board(subject) else min(built_in, max(up.values()))
    fastest = max((rate for rates in node.nvlinks.values() for rate in rates), default=0)
    notes = []
    for gpu, count in up.items():
        expected = max(least, usual[gpu].value if gpu in usual else 0)
        if count < expected:
            notes.append(
                fault("slow-nvlink", f"GPU {gpu} has {count} of {expected} NVLinks up", RESET, gpu=gpu)
            )
        elif count and (slowest := min(node.nvlinks[gpu])) < 0.9 * fastest:
            text = f"GPU {gpu} has an NVLink at {slowest:g} GB/s, not {fastest:g}"
            notes.append(fault("slow-nvlink", text, RESET, gpu=gpu))
        elif model and count < model.nvlinks and (count or built_in):
            text = f"GPU {gpu} has {count} NVLinks up, and its model can have {model.nvlinks}"
            notes.append(advice(text, "slow-nvlink", gpu=gpu))
    return notes or [ok(" or ".join(map(str, sorted(set(up.values())))) + " up on each GPU")]


def nvlink_errors(subject: Subject) -> list[Note]:
    """Of NVLink 5, since the driver loaded. Like DCGM, it fails a GPU for a recovery that failed."""
    by_gpu = read_nvlink_errors(subject.node.text("nvlink_health")) if subject.cards else {}
    if not any(FAILED_RECOVERY in errors for errors in by_gpu.values()):
        return []
    notes = []
    for gpu, errors in by_gpu.items():
        if counts := ", ".join(f"{name} {count:,}" for name, count in errors.items() if count):
            text = f"GPU {gpu} counts {counts.replace('NVLink ', '')}"
            failed = fault("slow-nvlink", text, RESET, gpu=gpu)
            notes.append(failed if errors[FAILED_RECOVERY] else advice(text, "slow-nvlink", gpu=gpu))
    return notes or [ok("none since the driver loaded")]


def topology(subject: Subject) -> list[Note]:
    if subject.kind.gpus < 2:
        return []
    paths = subject.node.gpu_paths() if len(subject.cards) >= subject.kind.gpus else {}
    if not paths:
        few = subject.cards and subject.node.matrix
        return [unchecked("a GPU is missing")] if few else subject.without_gpus("topo")
    usual, all_linked = subject.peers.usual(Node.gpu_paths), _whole_board(subject)
    lost = [
        pair for pair, path in paths.items() if "NV" not in path and (all_linked or "NV" in usual[pair].value)
    ]
    odd = lost or [pair for pair, path in paths.items() if path != usual[pair].value]
    if not odd:
        return [ok(", ".join(sorted(set(paths.values()))) + " between GPUs")]
    (first, second), path, like = odd[0], paths[odd[0]], usual[odd[0]]
    instead = "not NVLink" if path == like.value else f"and by {like.value} on {like}"
    text = f"GPUs {first} and {second} are joined by {path}, {instead}"
    if len(odd) > 1:
        text += f" ({len(odd)} such pairs)"
    # Where links are down or off, another check has named the cause.
    if lost and not subject.node.in_mig_mode and not any(note.level == "fault" for note in nvlinks(subject)):
        return [fault("slow-nvlink", text, "Check the NVLink bridges or switches, and reset the GPUs")]
    return [advice(text, "slow-nvlink")]


def fabric_manager(subject: Subject) -> list[Note]:
    node = subject.node
    action = "Stop nvidia-fabricmanager, reset the GPUs, and start it in the driver's version"
    if subject.kind.gpu and subject.kind.gpu.nvlink_domain:
        action = "Check the fabric manager on the rack's switch trays, then reset this node's GPUs"
    switched = node.count("nvswitches") or (
        subject.kind.gpus > 1 and subject.kind.gpu and subject.kind.gpu.nvswitch
    )
    if not subject.kind.gpus or not switched:
        return []
    service = node.system.get("fabric_manager")
    running = service == "active" or "fabric-manager" in node.text("processes")
    states = {(state, status) for _, state, status in rows(node.text("fabric"), 3) if _told(state)}
    if unready := sorted(states - {("Completed", "Success")}):
        return [fault("fabric-manager", f"the NVLink fabric's state is {', '.join(unready[0])}", action)]
    if service in ("inactive", "failed") and not running:
        text = f"the node has NVSwitches, and nvidia-fabricmanager is {service}"
        # A virtual machine's host may run it, and the GPUs then say that they have joined.
        return [advice(text, "fabric-manager") if states else fault("fabric-manager", text, action)]
    if states or running:
        return [ok("the GPUs have joined the fabric" if states else "it is running")]
    return [unchecked("neither the GPUs nor systemd tell")]


def memory_errors(subject: Subject) -> list[Note]:
    cards = [card for card in subject.cards if card.ecc_errors is not None]
    if not cards:
        why = "only amd-smi tells, and only with ECC on" if subject.node.is_amd else "ECC is off or absent"
        return [unchecked(why)] if subject.cards else subject.without_gpus("gpus")
    remaps = {pci_address(bus_id): flags for bus_id, *flags in rows(subject.node.text("remaps"), 3)}
    notes = []
    for card in cards:
        pending, failed = (flag in ("Yes", "1") for flag in remaps.get(card.address, ("", "")))
        troubles = {
            f"{card.ecc_errors} uncorrected ECC errors": card.ecc_errors,
            "a memory row waiting to be remapped": pending,
            "a memory row that could not be remapped": failed,
        }
        if found := [words for words, present in troubles.items() if present]:
            text = f"GPU {card.index} has {' and '.join(found)}"
            notes.append(fault("gpu-ecc", text, "Replace the GPU" if failed else RESET, gpu=card.index))
    return notes or [ok("no uncorrected errors")]


def throttling(subject: Subject) -> list[Note]:
    if not subject.cards or not subject.node.clocks:
        return subject.without_gpus("clocks")
    notes = [
        fault("gpu-throttled", f"GPU {gpu} is slowed by {why}", "Check its cooling and power", gpu=gpu)
        for gpu, (_, reasons) in subject.node.clocks.items()
        if (why := " and ".join(words for bit, words in THROTTLES.items() if reasons & bit))
    ]
    return notes or [ok("none by heat or hardware")]


def other_processes(subject: Subject) -> list[Note]:
    if not subject.cards or not subject.node.finished("apps"):
        return subject.without_gpus("apps")
    users = [(pci_address(bus_id), name) for bus_id, name in rows(subject.node.text("apps"), 2)]
    notes = [
        fault(
            "gpu-busy",
            f"GPU {card.index} is in use by {names}",
            "End them, or wait for the job",
            gpu=card.index,
        )
        for card in subject.cards
        if (names := ", ".join(sorted({name[:40] for address, name in users if address == card.address})))
    ]
    return notes or [ok("none")]


def _model(subject: Subject) -> Gpu | None:
    return subject.inventory.gpu_figures(subject.cards[0].name) if subject.cards else subject.kind.gpu


def _whole_board(subject: Subject) -> bool:
    """Whether every GPU should reach every other. A virtual machine may be given only some of the links."""
    model = _model(subject)
    return bool(model and model.nvswitch) and not subject.node.virtual and len(subject.cards) >= 4


def _refused(node: Node, gpus: int) -> bool:
    """Where AMD's driver lists every GPU, it is the tool that has failed."""
    said = node.text(node.gpu_section).lower()
    return not node.cards and (any(words in said for words in REFUSALS) or len(node.agents) >= gpus)


def _told(value: str) -> bool:
    return value.strip("[]") not in ("N/A", "Not Supported")


def _models(node: Node) -> dict[str, str]:
    names = {gpu_model(card.name) or card.name for card in node.cards}
    return {"GPUs": " and ".join(sorted(names))} if names else {}


def _links_up(node: Node) -> dict[int, int]:
    return {gpu: len(rates) for gpu, rates in node.nvlinks.items()}
