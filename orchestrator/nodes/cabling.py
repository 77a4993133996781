"""Joins the cables that ibnetdiscover saw to what the nodes said of their adapters."""

from collections.abc import Iterable, Mapping, Sequence

from orchestrator.nodes.answers import Sections
from orchestrator.nodes.devices import read_guids
from orchestrator.nodes.facts import Node
from orchestrator.topology.adapters import Cabling, Owners, with_owners
from orchestrator.topology.ibnetdiscover import Cable


def with_hosts(
    cables: Sequence[Cable],
    hosts: Iterable[str] | None = None,
    answers: Mapping[str, Sections] | None = None,
    devices: Mapping[str, str] | None = None,
) -> Cabling:
    return with_owners(cables, hosts, owners_by_guid(answers or {}), devices or {})


def owners_by_guid(answers: Mapping[str, Sections]) -> Owners:
    owners = {}
    for host, sections in answers.items():
        node = Node(sections)
        guids = read_guids(node.text("guids"))
        for name, port in node.ports.items():
            if port.layer == "InfiniBand" and (guid := guids.get((port.device, port.number))):
                owners[guid] = host, name
    return owners
