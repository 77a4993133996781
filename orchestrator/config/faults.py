"""The faults that an inventory plants in a simulated cluster."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from orchestrator.config.fields import Count, Line, Section, one_of
from orchestrator.config.leaves import Leaf

if TYPE_CHECKING:
    from orchestrator.config.inventory import Inventory


class Keys(NamedTuple):
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


KEYS = {
    "slow-link": Keys(("host",), ("nic", "gpu", "share", "way")),
    "link-flap": Keys(("host",), ("nic", "gpu", "share", "chance")),
    "link-down": Keys(("host",), ("nic", "gpu")),
    "slow-nvlink": Keys(("host", "gpu"), ("share",)),
    "slow-nvswitch": Keys(("domain",), ("share",)),
    "imex-unavailable": Keys(("host",)),
    "nvlink-unused": Keys(("host",)),
    "acs-iommu": Keys((), ("host", "share")),
    "gdr-unavailable": Keys((), ("host", "nic")),
    "unresponsive": Keys(("host",)),
    "data-corruption": Keys(("host",), ("gpu",)),
    "slow-switch": Keys(("leaf",), ("share",)),
    "slow-network": Keys((), ("share",)),
    "bad-uplink": Keys(("leaf",), ("share", "uplink")),
    "adaptive-routing-fault": Keys(("from_nodes",), ("share",)),
    "adaptive-routing-off": Keys(),
    "gpu-error": Keys(("host",), ("gpu",)),
    "memlock-limit": Keys((), ("host",)),
    "missing-library": Keys((), ("host",)),
    "socket-fallback": Keys((), ("host",)),
    "non-mpi-build": Keys(),
}
# Faults that only `fabric.ibnetdiscover` has a place for. Their first key tells them from those above.
WIRED_KEYS = {"slow-switch": Keys(("switch",), ("share",)), "bad-uplink": Keys(("cable",), ("share", "way"))}
COMMON_KEYS = ("cause", "from_round", "until_round", "presence")


class Fault(Section):
    """A fault of the simulated cluster. Without `host`, a fault of nodes is on all of them."""

    cause: Annotated[str, BeforeValidator(one_of(*KEYS))]
    host: Line | None = None
    nic: Line | None = None
    gpu: Annotated[int, Field(ge=0)] | None = None
    """For a fault of a link, it stands for the GPU's first NIC."""
    domain: Line | None = None
    leaf: Line | None = None
    switch: Line | None = None
    """A spine or a core."""
    cable: tuple[Line, Line] | None = None
    """Its two ends, each as switch:port."""
    share: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """What is left of the healthy rate. For acs-iommu, 0 makes transfers fail."""
    chance: Annotated[float, Field(gt=0, le=1)] = 0.25
    """How often a measurement meets the flap."""
    way: Annotated[Literal["send", "receive"], BeforeValidator(one_of("send", "receive"))] | None = None
    """The one direction in which the link is slow. Of a cable, as its first end sees it."""
    uplink: Annotated[int, Field(ge=0)] = 0
    from_nodes: Count | None = None
    """The smallest job that the routing fault slows."""
    from_round: Count = 1
    """The round in which the fault appears."""
    until_round: Count | None = None
    """The last round in which it is present."""
    presence: Annotated[float, Field(gt=0, le=1)] = 1
    """The chance, drawn for each round, that it is present."""

    def mistakes(self, inventory: "Inventory", leaf: Leaf | None, wired: bool) -> Iterator[tuple[str, str]]:
        """Each key that is wrong for this cause or this inventory, and the way out."""
        needed, optional = KEYS[self.cause]
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        if (keys := WIRED_KEYS.get(self.cause)) and keys.needed[0] in given:
            needed, optional = keys
            if not wired:
                yield needed[0], "needs `fabric.ibnetdiscover`, and no `launcher.leaves`. Or name a `leaf`"
        for key in needed:
            if key not in given:
                yield key, f"missing. {self.cause} needs this key"
        for key in sorted(given - {*COMMON_KEYS, *needed, *optional}):
            beside = f" with `{needed[0]}`" if keys else ""
            yield key, f"means nothing for {self.cause}{beside}. Remove it"
        if self.share == 0 and self.cause != "acs-iommu":
            yield "share", "must be above 0. For a dead NIC, use `cause: link-down`"
        if self.until_round and self.until_round < self.from_round:
            yield (
                "until_round",
                f"before `from_round`, so the fault never appears. Give {self.from_round} or more",
            )
        if leaf and leaf.uplinks and self.uplink >= leaf.uplinks:
            yield "uplink", f"{leaf.name} has {leaf.uplinks} uplinks, numbered from 0"
        yield from self._domain_mistakes(inventory)
        if self.nic and self.gpu is not None and "gpu" in optional:
            yield "gpu", "`nic` already names the link. Keep one of the two"
        on_a_link = "nic" in optional and "gpu" in optional and self.gpu is None
        yield from self._node_mistakes(inventory, on_a_link or bool(self.nic and "nic" in optional))

    def _domain_mistakes(self, inventory: "Inventory") -> Iterator[tuple[str, str]]:
        domain_of = inventory.fabric.domain_of
        if self.domain and self.domain not in domain_of.values():
            yield "domain", "not among `fabric.nvlink_domains`"
        if self.cause in ("imex-unavailable", "nvlink-unused") and self.host and self.host not in domain_of:
            yield "host", "in none of `fabric.nvlink_domains`, so the fault would never show"

    def _node_mistakes(self, inventory: "Inventory", of_a_nic: bool) -> Iterator[tuple[str, str]]:
        if self.host is None:
            if self.nic and not any(self.nic in kind.nics for kind in inventory.kinds):
                yield "nic", "not a NIC of any node"
            return
        kind = inventory.kinds_by_host.get(self.host)
        if kind is None:
            yield "host", "not among the nodes. Name one host for each fault"
            return
        if of_a_nic and self.nic not in (kind.nics or (None,)):
            way_out = f"Name one of {', '.join(kind.nics)}" if kind.nics else "The node names no `nics`"
            yield "nic", f"{'not a NIC of that node' if self.nic else 'missing'}. {way_out}"
        if self.gpu is not None and self.gpu >= kind.gpus:
            yield "gpu", f"{self.host} has {kind.gpus} GPUs, numbered from 0"
