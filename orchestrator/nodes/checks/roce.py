"""The settings of RoCE ports that must be alike on all nodes: GID, MTU and traffic class."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok, unchecked
from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import number

ROCE_MTUS = (256, 512, 1024, 2048, 4096)
HEADER_BYTES = 96  # that Linux takes from the interface's MTU
NO_GID = "missing"
_ACTIONS = {
    "GID": "Give the port its address, as on the other nodes. Compare `show_gids`",
    "RoCE MTU": "Give the port's interface the MTU that it has on the other nodes",
    "traffic class": "Set it as on the other nodes, or PFC and ECN will not cover this port's traffic",
}


@dataclass(frozen=True)
class _Wanted:
    """What the inventory's variables ask of NCCL."""

    gid_index: int | None
    version: str
    family: str
    traffic_class: str


def settings(subject: Subject) -> list[Note]:
    ports = {nic: port for nic, port in subject.ports.items() if port.layer == "Ethernet" and port.active}
    if not ports or subject.node.absent("roce"):
        return []
    wanted = _wanted(subject.inventory.env)
    own, usual = _settings(subject.node, wanted), subject.peers.usual(_settings, wanted)
    notes, seen = [], list[str]()
    for nic, port in ports.items():
        for name in _ACTIONS:
            if (key := (port.device, port.number, name)) not in own:
                continue
            value, like = own[key], usual[key]
            seen.append(f"{name} {value}")
            text = f"the {name} of {nic} is {value}, and {like.value} on {like}"
            if value == NO_GID:
                text = f"{nic} has no GID at index {wanted.gid_index}, which NCCL_IB_GID_INDEX names"
                notes.append(fault("gid-index", text, "Unset it, or give the port its address", nic))
            elif value == like.value or like.value == NO_GID:
                continue
            elif _is_better(name, value, like.value):
                notes.append(advice(text, "node-mismatch", nic))
            else:
                notes.append(
                    fault("gid-index" if name == "GID" else "node-mismatch", text, _ACTIONS[name], nic)
                )
    return notes or [ok(", ".join(dict.fromkeys(seen))) if seen else unchecked("sysfs does not tell")]


def _is_better(name: str, value: str, usual: str) -> bool:
    """Then the many may be the ones at fault."""
    if name == "RoCE MTU":
        return int(value) > int(usual)
    return name == "GID" and "link-local" in usual and "link-local" not in value


def _wanted(env: dict[str, str]) -> _Wanted:
    return _Wanted(
        number(env.get("NCCL_IB_GID_INDEX", "")),
        f"v{env.get('NCCL_IB_ROCE_VERSION_NUM', '2')}",
        "IPv6" if env.get("NCCL_IB_ADDR_FAMILY") == "AF_INET6" else "IPv4",
        env.get("NCCL_IB_TC", "0"),
    )


def _settings(node: Node, wanted: _Wanted) -> dict[tuple[str, str, str], str]:
    """As NCCL's traffic would meet them, so that differences which cannot matter do not show."""
    return {
        (record["device"], record.get("port", ""), name): value
        for record in node.records("roce")
        if "device" in record
        for name, value in _of_port(record, wanted)
    }


def _of_port(record: dict[str, str], wanted: _Wanted) -> Iterator[tuple[str, str]]:
    gids = {int(index): kind for index, kind in record.items() if index.isdecimal()}
    if gids and wanted.gid_index is not None:
        yield "GID", gids.get(wanted.gid_index, NO_GID)
    elif gids:
        yield "GID", max(gids.values(), key=lambda kind: (wanted.family in kind, wanted.version in kind))
    room = (number(record.get("mtu", "")) or 0) - HEADER_BYTES
    if fitting := [size for size in ROCE_MTUS if size <= room]:
        yield "RoCE MTU", str(fitting[-1])
    forced = re.match(r"(?:Global tclass=)?(\d+)", record.get("traffic_class", ""))
    yield "traffic class", forced[1] if forced else wanted.traffic_class
