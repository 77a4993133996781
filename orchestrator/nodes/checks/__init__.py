"""Judges nodes by their answers. A check gives no note where it does not apply."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.nodes.answers import Sections
from orchestrator.nodes.checks import amd, domains, gpus, network, roce, software
from orchestrator.nodes.checks.notes import Note, Subject
from orchestrator.nodes.facts import like_nodes
from orchestrator.nodes.pairing import pair
from orchestrator.nodes.peers import Peers

CHECKS: dict[str, Callable[[Subject], list[Note]]] = {
    "GPUs": gpus.count_and_model,
    "NVLinks": gpus.nvlinks,
    "topology": gpus.topology,
    "fabric manager": gpus.fabric_manager,
    "IMEX": domains.imex,
    "NVLink errors": gpus.nvlink_errors,
    "xGMI": amd.xgmi,
    "NUMA balancing": amd.numa_balancing,
    "ECC": gpus.memory_errors,
    "throttling": gpus.throttling,
    "GPU processes": gpus.other_processes,
    "NICs": network.nics,
    "link layer": network.link_layer,
    "RoCE": roce.settings,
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
_NVIDIA_ONLY = ("NVLinks", "topology", "fabric manager", "IMEX", "NVLink errors", "polling")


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
        named = kind if kind.nics else pair(peers, kind.gpus)
        nics, nic_gpus = ((), ()) if inventory.sockets_on_purpose else (named.nics, named.nic_gpus)
        for node, hosts in nodes.items():
            yield Subject(node, kind, peers, inventory, nics, as_job, nic_gpus), hosts


def notes_on(subject: Subject) -> tuple[Note, ...]:
    names = (name for name in CHECKS if not (subject.node.is_amd and name in _NVIDIA_ONLY))
    return tuple(
        replace(note, check=name, text=note.text.replace("\t", " "))
        for name in names
        for note in CHECKS[name](subject)
    )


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
