"""What a check is given, and what it gives back."""

from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.nodes.devices import Port
from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import Card
from orchestrator.nodes.peers import Peers

Level = Literal["ok", "fault", "advice", "not-checked"]


@dataclass(frozen=True, slots=True)
class Note:
    level: Level
    text: str
    cause: str = ""
    action: str = ""
    host: str | None = None  # only from the fabric: a node's notes are shared by its like
    nic: str | None = None
    gpu: int | None = None
    leaf: str | None = None
    vital: bool = False  # without this check there is no pass
    check: str = ""


@dataclass(frozen=True)
class Subject:
    """A node, what the inventory says it should be, and its like."""

    node: Node
    kind: Kind
    peers: Peers
    inventory: Inventory
    nics: tuple[str, ...]  # the inventory's, or else those that look like the compute fabric's
    as_job: bool  # whether the node was reached the way that a job's ranks are
    nic_gpus: tuple[int, ...] = ()

    @property
    def build(self) -> Kind:
        """The kind, with its NICs even where the inventory names none."""
        return replace(self.kind, nics=self.nics, nic_gpus=self.nic_gpus)

    @property
    def cards(self) -> list[Card]:
        return self.node.cards if self.kind.gpus and not self.node.gpus_hidden else []

    @property
    def ports(self) -> dict[str, Port]:
        return {nic: port for nic in self.nics if (port := self.node.port(nic))}

    @property
    def uses_peer_transfers(self) -> bool:
        return self.kind.gpus > 1 or bool(self.kind.gpus and self.nics)

    def without_gpus(self, section: str) -> list[Note]:
        """The note for a check that nvidia-smi left with nothing to judge."""
        if not self.kind.gpus:
            return []
        if self.node.gpus_hidden:
            return [unchecked("this job or user may not use all of the GPUs")]
        if self.node.is_amd and self.cards:
            return [unchecked("it is not read from AMD's GPUs")]
        section = section if self.cards else self.node.gpu_section
        return [unchecked(self.node.why_not(section), vital=self.node.hung(section))]


def ok(text: str) -> Note:
    return Note("ok", text)


def fault(cause: str, text: str, action: str, nic: str | None = None, gpu: int | None = None) -> Note:
    return Note("fault", text, cause, action, nic=nic, gpu=gpu)


def advice(text: str, cause: str = "", nic: str | None = None, gpu: int | None = None) -> Note:
    """`cause` names the findings that it could explain."""
    return Note("advice", text, cause, nic=nic, gpu=gpu)


def unchecked(why: str, vital: bool = False) -> Note:
    return Note("not-checked", why, vital=vital)
