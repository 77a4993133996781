"""The things that can be at fault."""

from collections.abc import Hashable
from typing import Literal, NamedTuple, cast

from orchestrator.config.inventory import Kind
from orchestrator.topology.ibnetdiscover import SwitchPort

ComponentKind = Literal[
    "node",  # a host as a whole: all its trials need it
    "board",  # what joins the GPUs of a node. With `detail` ACROSS, what joins them to other nodes' by NVLink
    "domain",  # the NVSwitches of an NVLink domain. `detail` has its name, and ACROSS for their part between nodes
    "gpu",
    "port",  # a NIC with its slot and its cable. `detail` is its direction, where trials go one way
    "switch",  # a leaf
    "spine",  # the switch in `detail`, on any tier above the leaves
    "link",  # one direction of a cable between switches. `detail` has its ends, the sender first
    "cable",  # both its directions
    "route",  # the unknown uplink of `switch` that static traffic to the port in `detail` takes
    "uplinks",  # all the uplinks of `switch` together
    "scale",  # a fabric's ability to carry its largest jobs
    "spreading",  # adaptive routing's ability to keep flows apart
    "path",  # one set of ports together, for a fault that lies in none of the above
    "cluster",  # the hardware design and settings that all the nodes of one kind have in common
    "launch",  # the launcher and the software that every trial needs
]
ACROSS = "NVLink between nodes"
OF_TABLES = ("spine", "link", "cable")  # only forwarding tables tell which trials load these
Direction = Literal["send", "receive"]


class Port(NamedTuple):
    """`nic` is None where the inventory names none."""

    host: str
    nic: str | None

    def __str__(self) -> str:
        return f"{self.host} {self.nic}" if self.nic else self.host


class Rail(NamedTuple):
    """The same NIC of every node of one kind. A trial's hosts all use the same NICs, so it keeps to its rails."""

    kind: Kind
    nic: str | None


class Component(NamedTuple):
    kind: ComponentKind
    host: str | None = None
    nic: str | None = None
    gpu: int | None = None
    switch: str | None = None
    detail: Hashable = None

    @property
    def port(self) -> Port:
        """Of a port, or the destination of a route."""
        return self.detail if isinstance(self.detail, Port) else Port(self.host or "", self.nic)

    @property
    def domain(self) -> str:
        return cast(tuple[str, ...], self.detail)[0]

    @property
    def is_cable(self) -> bool:
        """In one direction, or both."""
        return self.kind in ("link", "cable")

    @property
    def ends(self) -> tuple[SwitchPort, SwitchPort]:
        """Of a link or a cable."""
        return cast(tuple[SwitchPort, SwitchPort], self.detail)

    @property
    def reverse(self) -> "Component":
        return Component("link", detail=self.ends[::-1])

    @property
    def cable(self) -> "Component":
        return Component("cable", detail=tuple(sorted(self.ends)))

    def __str__(self) -> str:
        if self.is_cable:
            return "the cable between {} and {}".format(*self.cable.ends)
        if self.kind == "domain":
            return f"the NVLink domain {self.domain}"
        if self.kind == "spine":
            return str(self.detail)
        if self.kind == "gpu":
            return f"GPU {self.gpu} of {self.host}"
        if self.kind in ("route", "uplinks"):
            return f"the uplinks of {self.switch}"
        return str(self.port) if self.host else self.switch or self.kind
