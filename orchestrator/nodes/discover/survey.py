"""All that the sources told of a cluster, before it is shaped into an inventory."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.nodes.answers import Answers
from orchestrator.nodes.saved import Topology
from orchestrator.topology.adapters import Cabling


@dataclass(frozen=True)
class Gres:
    gpus: int = 0
    types: tuple[str, ...] = ()


@dataclass
class Survey:
    hosts: tuple[str, ...]
    sources: list[str]
    launcher: dict[str, Any] | None = None  # None where no source tells
    name: str | None = None
    gres: dict[str, Gres] = field(default_factory=dict)
    gpus: int | None = None  # the user's word, for the nodes that nothing else tells of
    answers: Answers = field(default_factory=Answers)
    topology: Topology | None = None
    cabling: Cabling | None = None
    fabric_keys: dict[str, Any] = field(default_factory=dict)  # saved files, in the place of `leaves`
    remarks: list[str] = field(default_factory=list)
