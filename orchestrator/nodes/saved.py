"""Reads saved files that name hosts and switches: hostfiles, and Slurm's topology in its three forms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.config import hostlist
from orchestrator.config.document import Document
from orchestrator.config.fabric import switch_names
from orchestrator.config.fields import as_list
from orchestrator.config.saved import read_file
from orchestrator.errors import InputError
from orchestrator.wording import one_line

_WORD = re.compile(r"(?:\[[^\[\]]*\]|[^\s,;])+")

_OPTION = re.compile(r"[\s,;](?:[\w-]+\s*=\s*[^\s,;]+|(?:max[_-])?slots[\s:]+\d+)")
_SLOTS = re.compile(r"^([^:]+):(?:\d*|\d+:\w+)$")  # MVAPICH adds the NIC
_ADDRESS = re.compile(r"\d+(?:\.\d+){3}")


@dataclass(frozen=True)
class Topology:
    leaves: dict[str, tuple[str, ...]]  # name -> hosts
    blocks: dict[str, tuple[str, ...]] = field(default_factory=dict)  # NVLink domains, and no switches
    children: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of the switches above the leaves


def hosts_in(text: str, place: str) -> tuple[str, ...]:
    try:
        return hostlist.expand(text)
    except ValueError as error:
        raise InputError(f"{place}: {text[:80]!r}: {error}") from None


def read_hostfile(path: Path) -> tuple[str, ...]:
    """Open MPI's `host slots=8`, MPICH's `host:8`, `host 8`, or hostlists. Slots are not GPUs, and are dropped."""
    hosts: list[str] = []
    for number, line in _lines(read_file(path)):
        names = _names(line, f"{path}:{number}")
        hosts += hosts_in(",".join(names), f"{path}:{number}") if names else ()
        if len(hosts) > 100 * hostlist.MAX_NODES:
            raise InputError(f"{path}: names more than the limit of {hostlist.MAX_NODES:,} nodes")
    if not hosts:
        raise InputError(f"{path}: names no host. Give one on each line")
    return tuple(dict.fromkeys(hosts))


def _names(line: str, place: str) -> list[str]:
    words = [_SLOTS.sub(r"\1", word) for word in _WORD.findall(_OPTION.sub("", line)) if word != ":"]
    # A number is a host only where nothing else on its line is.
    names = [word for word in words if not word.isdecimal()] or words
    counts, addresses = len(words) - len(names), sum(map(bool, map(_ADDRESS.fullmatch, names)))
    # "n1 8 gpus" and "10.0.0.1 n1" each speak of one host.
    if 0 < counts < len(names) or 0 < addresses < len(names):
        raise InputError(
            f"{place}: cannot tell which words of {line[:80]!r} are hosts. Give one on each line"
        )
    return names


def read_topology_file(path: Path) -> Topology:
    text = read_file(path)
    is_yaml = next((line for _, line in _lines(text)), "").startswith(("-", "["))
    topology = _read_yaml(path) if is_yaml else read_topology(text, str(path))
    if not (topology.leaves or topology.blocks):
        raise InputError(
            f"{path}: no switch or block with nodes. Give a topology.conf, a topology.yaml, "
            "or the output of `scontrol show topology`"
        )
    return topology


def read_topology(text: str, source: str) -> Topology:
    """topology.conf, or `scontrol show topology`, which lists the nodes below the upper switches too."""
    switches: dict[str, tuple[str, ...]] = {}
    blocks: dict[str, tuple[str, ...]] = {}
    children: dict[str, tuple[str, ...]] = {}
    for number, line in _lines(text):
        if line.lower().startswith("include "):
            raise InputError(
                f"{source}:{number}: Include is not followed. Save `scontrol show topology` instead"
            )
        keys = {
            key.lower(): value.strip('"') for key, value in re.findall(r'\b(\w+)\s*=\s*("[^"]*"|\S+)', line)
        }
        name = keys.get("switchname") or keys.get("blockname")
        if name and keys.get("switches", "(null)") != "(null)":
            _add_children(children, name, keys["switches"])
        elif name and keys.get("nodes", "(null)") != "(null)":
            _add(switches if "switchname" in keys else blocks, name, keys["nodes"], f"{source}:{number}")
    return Topology(switches, blocks, children)


def _read_yaml(path: Path) -> Topology:
    """One tree and one set of blocks. Among several, the cluster's default counts."""
    document = Document(path)
    entries = [
        (index, entry) for index, entry in enumerate(as_list(document.data)) if isinstance(entry, dict)
    ]
    entries.sort(key=lambda item: str(item[1].get("cluster_default")).lower() != "true")
    found: dict[str, Topology] = {}
    for kind, plural, singular in (("tree", "switches", "switch"), ("block", "blocks", "block")):
        for index, entry in entries:
            leaves: dict[str, tuple[str, ...]] = {}
            children: dict[str, tuple[str, ...]] = {}
            for place, part in enumerate(as_list(_get(entry.get(kind), plural))):
                if below := _get(part, "children"):
                    _add_children(children, str(part.get(singular)), ",".join(map(str, as_list(below))))
                elif nodes := _get(part, "nodes"):
                    line = document.line_of((index, kind, plural, place, "nodes"))
                    _add(
                        leaves, str(part.get(singular)), ",".join(map(str, as_list(nodes))), f"{path}:{line}"
                    )
            if leaves:
                found.setdefault(kind, Topology(leaves, children=children))
    return replace(found.get("tree", Topology({})), blocks=found.get("block", Topology({})).leaves)


def _get(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _add(leaves: dict[str, tuple[str, ...]], name: str, nodes: str, place: str) -> None:
    name = one_line(name) or "unnamed"
    leaves[name] = (*leaves.get(name, ()), *hosts_in(nodes, place))


def _add_children(children: dict[str, tuple[str, ...]], name: str, below: str) -> None:
    names = switch_names(below)
    name, listed = one_line(name) or "unnamed", names.split(",") if isinstance(names, str) else names
    children[name] = (*children.get(name, ()), *map(one_line, listed))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered, without comments, and joined where one ends in a backslash."""
    held = ""
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        line = held + raw.partition("#")[0].strip()
        held = line[:-1] if line.endswith("\\") else ""
        if line and not held:
            yield number, line
