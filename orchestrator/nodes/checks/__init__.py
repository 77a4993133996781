"""Judges nodes by their answers. A check gives no note where it does not apply."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.nodes.answers import Sections
from orchestrator.nodes.checks import gpus, network, software
from orchestrator.nodes.checks.notes import Note, Subject
from orchestrator.nodes.facts import like_nodes
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers

CHECKS: dict[str, Callable[[Subject], list[Note]]] = {
    "GPUs": gpus.count_and_model,
    "NVLinks": gpus.nvlinks,
    "topology": gpus.topology,
    "fabric manager": gpus.fabric_manager,
    "ECC": gpus.memory_errors,
    "throttling": gpus.throttling,
    "GPU processes": gpus.other_processes,
    "NICs": network.nics,
    "PCIe": network.pcie,
    "GPU to NIC": network.distance,
    "ACS": network.acs,
    "IOMMU": network.iommu,
    "GDR": network.gdr,
    "locked memory": software.locked_memory,
    "/dev/shm": software.shared_memory,
    "versions": software.drift,
    "nccl-tests": software.nccl_tests,
    "cores": software.cores,
    "RAM": software.memory,
    "polling": software.polling,
}


@dataclass(frozen=True)
class Group:
    """Nodes of one kind about which there is the same to say."""

    hosts: tuple[str, ...]
    kind: Kind
    notes: tuple[Note, ...]


def subjects(
    inventory: Inventory, sections: Mapping[str, Sections], as_job: bool = True
) -> Iterator[tuple[Subject, list[str]]]:
    """Each distinct answer, with the hosts that gave it."""
    for kind in inventory.kinds:
        nodes = like_nodes({host: sections[host] for host in kind.hosts if host in sections})
        peers = Peers({node: len(hosts) for node, hosts in nodes.items()})
        nics = () if inventory.sockets_on_purpose else kind.nics or pair(peers, kind.gpus).nics
        for node, hosts in nodes.items():
            yield Subject(node, kind, peers, inventory, nics, as_job), hosts


def notes_on(subject: Subject) -> tuple[Note, ...]:
    return tuple(replace(note, check=name) for name, check in CHECKS.items() for note in check(subject))


def judge(inventory: Inventory, sections: Mapping[str, Sections], as_job: bool = True) -> list[Group]:
    """Kind by kind, and within a kind the largest and healthiest group first."""
    alike: dict[tuple[Kind, tuple[Note, ...]], list[str]] = {}
    for subject, hosts in subjects(inventory, sections, as_job):
        alike.setdefault((subject.kind, notes_on(subject)), []).extend(hosts)
    place = {kind: index for index, kind in enumerate(inventory.kinds)}
    groups = (Group(tuple(hosts), kind, notes) for (kind, notes), hosts in alike.items())
    return sorted(
        groups,
        key=lambda group: (place[group.kind], -len(group.hosts), sum(n.level != "ok" for n in group.notes)),
    )
