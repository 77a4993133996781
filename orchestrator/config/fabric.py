"""The inventory's `fabric`: a map of the network, written by hand or saved from the InfiniBand tools."""

import re
from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.config import hostlist
from orchestrator.config.document import Place
from orchestrator.config.fields import Axis, Hosts, Line, Section, Switch, one_of
from orchestrator.config.leaves import Leaves, hosts_up_to
from orchestrator.model import Trial

ServiceLevel = Annotated[int, Field(ge=0, le=15)]
File = Annotated[Line, Field(min_length=1)]
FabricKind = Literal["infiniband", "roce", "efa", "ethernet"]
FILE_KEYS = ("ibnetdiscover", "routes", "adapters")


def switch_names(value: Any) -> Any:
    """A list holds names as they are. One text may be a range, as in Slurm's files: leaf[1-4]."""
    try:
        return hostlist.expand(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _labels_once(names: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"HCA-\d+", label) for label in names) or len(set(names.values())) < len(names):
        raise ValueError("name each label and device once, as in {HCA-1: mlx5_0, HCA-2: mlx5_1}")
    return names


class ServiceLevels(Section):
    """The site's InfiniBand service levels with and without adaptive routing."""

    adaptive: ServiceLevel
    static: ServiceLevel


class UpperSwitch(Section):
    """A spine or a core. One entry may stand for all the spines of a pod."""

    name: Line
    children: Annotated[Axis[Line], BeforeValidator(switch_names)]
    """The leaves or switches right below it: a list of names, or a range such as leaf[1-4]."""


class NvlinkDomain(Section):
    """Nodes whose GPUs reach each other over NVLink, such as the trays of one NVL72 rack."""

    name: Line
    hosts: Hosts


class Fabric(Section):
    kind: Annotated[FabricKind, BeforeValidator(one_of(*get_args(FabricKind)))] = "infiniband"
    """RoCE and Ethernet route by ECMP, unless `adaptive_routing` is on."""
    nvlink_domains: Annotated[tuple[NvlinkDomain, ...], hosts_up_to(hostlist.MAX_NODES)] = ()
    adaptive_routing: Switch | None = None
    """What the design calls for."""
    service_levels: ServiceLevels | None = None
    leaves: Leaves = ()
    switches: tuple[UpperSwitch, ...] = ()
    """The switches above `leaves`."""
    ibnetdiscover: File | None = None
    """The saved output of ibnetdiscover. It takes the place of `leaves` and `switches`."""
    routes: File | None = None
    """The switches' forwarding tables, as dump_fts, ibroute, OpenSM or ibdiagnet saved them."""
    nic_names: Annotated[dict[Line, Line], AfterValidator(_labels_once)] = {}
    """The devices behind the labels in `ibnetdiscover`, as in {HCA-1: mlx5_0}."""
    adapters: File | None = None
    """A port's GUID, its host and its NIC on each line, for adapters that `ibnetdiscover` does not name."""

    @property
    def ecmp(self) -> bool:
        """Every connection draws a path of its own."""
        return self.kind != "infiniband"

    @cached_property
    def domain_of(self) -> dict[str, str]:
        return {host: domain.name for domain in self.nvlink_domains for host in domain.hosts}

    def stays_on_nvlink(self, trial: Trial) -> bool:
        """It may use NVLink between nodes, and needs no NIC. Where no domain is known, its GDR setting tells."""
        if not trial.settings.mnnvl:
            return False
        domains = set(map(self.domain_of.get, trial.hosts))
        return trial.settings.gdr is None if domains == {None} else len(domains) == 1

    @property
    def files(self) -> dict[str, str]:
        """The keys that name a file, with their paths."""
        return {key: path for key in FILE_KEYS if (path := getattr(self, key))}

    def mistakes(self) -> Iterator[tuple[Place, str]]:
        if self.ibnetdiscover and self.kind != "infiniband":
            yield ("ibnetdiscover",), f"is for InfiniBand, and `kind` is {self.kind}. Write `leaves`"
        if self.ibnetdiscover:
            for key in ("leaves", "switches"):
                if getattr(self, key):
                    yield (key,), "`ibnetdiscover` takes its place. Keep one of the two"
        else:
            for key in [*self.files, *(["nic_names"] if self.nic_names else [])]:
                yield (key,), "needs `ibnetdiscover` beside it, which says where each cable leads"
            yield from self._switch_mistakes()

    def _switch_mistakes(self) -> Iterator[tuple[Place, str]]:
        names = {leaf.name for leaf in self.leaves}
        for index, switch in enumerate(self.switches):
            if switch.name in names:
                yield ("switches", index, "name"), "already used. Give each switch its own name"
            names.add(switch.name)
        for index, switch in enumerate(self.switches):
            if unknown := [child for child in switch.children if child not in names]:
                message = f"{', '.join(unknown)[:200]} not among `leaves` or `switches`. Add them there"
                yield ("switches", index, "children"), message
        try:
            TopologicalSorter({switch.name: switch.children for switch in self.switches}).prepare()
        except CycleError as error:
            yield ("switches",), f"{error.args[1][0]} is below itself. List only the children of each switch"
