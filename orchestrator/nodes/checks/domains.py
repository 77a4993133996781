"""NVLink between nodes: IMEX on each node, and the GPUs' cliques against the inventory's domains."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.config.hardware import Gpu
from orchestrator.config.hostlist import fold
from orchestrator.config.inventory import Inventory
from orchestrator.nodes.answers import Sections, hosts_by
from orchestrator.nodes.checks.notes import Note, Subject, advice, fault, ok, unchecked
from orchestrator.nodes.devices import read_pairs
from orchestrator.nodes.facts import Node, cliques

_LACKS = {
    "service": ("nvidia-imex is not running", "Start nvidia-imex, and check `nvidia-imex-ctl -N`"),
    "channel": (
        "no IMEX channel can be opened",
        "Create one in /dev/nvidia-caps-imex-channels, for the jobs' users",
    ),
}


def may_span_nodes(gpu: Gpu | None) -> bool:
    """A board with NVSwitches of its own may have a fabric's ids too, but that fabric ends at the node."""
    return gpu is None or gpu.nvlink_domain or not gpu.nvswitch


def imex(subject: Subject) -> list[Note]:
    """Many sites set IMEX up for each job, so its absence is a fault only beside like nodes that have it."""
    node, kind, inventory = subject.node, subject.kind, subject.inventory
    hosts = set(kind.hosts)
    listed = any(not hosts.isdisjoint(domain.hosts) for domain in inventory.fabric.nvlink_domains)
    if len(hosts) < 2 or not (listed or (kind.gpu and kind.gpu.nvlink_domain)) or node.absent("imex"):
        return []
    if not node.finished("imex"):
        return [unchecked(node.why_not("imex", "systemctl"))]
    usual, notes = subject.peers.usual(_imex), []
    for part in (part for part, present in _imex(node).items() if not present):
        text, action = _LACKS[part]
        if part == "service" and read_pairs(node.text("imex")).get("service") == "failed":
            notes.append(fault("imex-unavailable", "nvidia-imex has failed", action))
        elif usual[part].value and subject.as_job:
            notes.append(fault("imex-unavailable", f"{text}, unlike on {usual[part]}", action))
        else:
            text += ". NVLink to other nodes needs that, unless it is set up for each job"
            notes.append(advice(text, "imex-unavailable"))
    return notes or [ok("it runs, and a channel can be opened")]


def judge_domains(inventory: Inventory, sections: Mapping[str, Sections]) -> tuple[Note, ...]:
    return tuple(replace(note, check="NVLink domains") for note in _notes(inventory, sections))


def _notes(inventory: Inventory, sections: Mapping[str, Sections]) -> Iterator[Note]:
    told = {host: clique for host, clique in cliques(sections).items() if host in inventory.kinds_by_host}
    names: dict[str, list[str]] = {}
    notes = []
    for domain in inventory.fabric.nvlink_domains:
        if untold := [host for host in domain.hosts if host in sections and host not in told]:
            notes.append(unchecked(f"the GPUs of {fold(untold)} do not tell their clique"))
        if members := hosts_by((host, told.pop(host)) for host in domain.hosts if host in told):
            main = max(members, key=lambda clique: (bool(clique), len(members[clique])))
            names.setdefault(main, []).append(domain.name)
            notes += _strays(domain.name, main, members)
    notes += (
        advice(f"{' and '.join(same)} are one clique. Make them one domain")
        for clique, same in names.items()
        if clique and same[1:]
    )
    loose = hosts_by(item for item in told.items() if may_span_nodes(inventory.kinds_by_host[item[0]].gpu))
    notes += (
        advice(f"NVLink joins {fold(hosts)} to other nodes. Add them to `fabric.nvlink_domains`")
        for clique, hosts in loose.items()
        if clique and (hosts[1:] or clique in names)
    )
    yield from notes or ([ok("each is one clique, as the inventory says")] if names else [])


def _strays(name: str, main: str, members: Mapping[str, Sequence[str]]) -> Iterator[Note]:
    """A node on its own has dropped out. Several that share another clique were put there."""
    if not main:
        yield unchecked(f"no GPU of {name} is in an NVLink domain, though the inventory says so", vital=True)
        return
    most = len(members[main])
    for clique, hosts in ((clique, hosts) for clique, hosts in members.items() if clique != main):
        where = f"clique {clique}" if clique else "no clique"
        if most > len(hosts) and not (clique and hosts[1:]):
            action = "Check the rack's NVLink partitions and reset the node's GPUs, or correct the inventory"
            for host in hosts:
                text = f"{host} is in {where}, and {most} nodes of {name} are in {main}"
                yield replace(fault("nvlink-unused", text, action), host=host)
        else:
            text = (
                f"{name} is not one domain: {fold(members[main])} in clique {main}, {fold(hosts)} in {where}"
            )
            yield unchecked(text, vital=True)


def _imex(node: Node) -> dict[str, bool]:
    if not node.finished("imex"):
        return {}
    said = read_pairs(node.text("imex"))
    running = said.get("service") == "active" or "imex" in node.text("processes").split()
    return {"service": running, "channel": said.get("channel") == "1"}
