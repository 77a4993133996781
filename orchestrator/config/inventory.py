"""The inventory: what exists, and how to launch there."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.config import hostlist
from orchestrator.config.fabric import Fabric
from orchestrator.config.fields import (
    EnvName,
    EnvValue,
    Hosts,
    Line,
    Section,
    Several,
    env_value,
    one_of,
    squash,
)
from orchestrator.config.hardware import Gpu, gpu_model, known_gpus
from orchestrator.config.launcher import Command, LauncherSection, Simulate, Slurm
from orchestrator.config.leaves import Leaves, Nics, hosts_up_to
from orchestrator.model import EngineName

MAX_GPUS = 72
Built = TypeVar("Built")
Mistake = tuple[tuple[str | int, ...], str]


def _program_folder(path: str) -> str:
    if path.startswith("~"):
        raise ValueError("no shell expands ~ here. Give the full path")
    if not path or "=" in path:
        raise ValueError("give the folder's path, which may not hold '='")
    return path


def _as_nccl_reads(env: dict[str, str]) -> dict[str, str]:
    return {name: env_value(name, value) for name, value in env.items()}


Engine = Annotated[EngineName, BeforeValidator(one_of("nccl-tests", "probe-gpu", "probe-host"))]


class Nodes(Section):
    """One kind of node."""

    hosts: Hosts
    gpu: Line | None = None
    """The GPU model, such as H100-SXM."""
    gpus: Annotated[int, Field(ge=0, le=MAX_GPUS)]
    nics: Nics = ()
    """In GPU order, and dealt out evenly over the GPUs."""
    nic_gpus: Several[Annotated[int, Field(ge=0)]] = ()
    """The GPU that each of `nics` is beside, where their order does not tell."""
    nic_gbps: Annotated[float, Field(gt=0, le=100_000)] | None = None


@dataclass(frozen=True, eq=False)
class Kind:
    """All the nodes that are built alike, and so may be compared."""

    hosts: tuple[str, ...]
    model: str | None  # the hardware table's key, or the name as typed
    gpu: Gpu | None  # None for a model that we have no figures for
    gpus: int
    nics: tuple[str, ...]
    nic_gbps: float | None
    sockets: bool = False  # NCCL is told to use TCP
    nic_gpus: tuple[int, ...] = ()
    striped: bool = False  # EFA spreads a GPU's traffic over all its NICs, and no setting chooses one

    def nics_of(self, gpu: int) -> tuple[str, ...]:
        """A GPU without a NIC of its own shares the nearest. On nodes without GPUs, rank i uses NIC i."""
        count = len(self.nics)
        if not (count and self.gpus):
            return (self.nics[gpu % count],) if count else ()
        if self.nic_gpus:
            nearest = min(self.nic_gpus, key=lambda other: (abs(other - gpu), other))
            return tuple(nic for nic, other in zip(self.nics, self.nic_gpus, strict=True) if other == nearest)
        first = gpu * count // self.gpus
        return self.nics[first : max((gpu + 1) * count // self.gpus, first + 1)]

    def nic_of(self, gpu: int) -> str | None:
        return next(iter(self.nics_of(gpu)), None)

    @cached_property
    def lanes(self) -> dict[str | None, int]:
        """The GPU through which each NIC is tested; without named NICs, {None: 0}."""
        first: dict[str | None, int] = dict(zip(self.nics, self.nic_gpus, strict=False))
        for gpu in range(self.gpus or len(self.nics) or 1):
            for nic in self.nics_of(gpu) or (None,):
                first.setdefault(nic, gpu)
        return first

    def __str__(self) -> str:
        gpus = f"{self.gpus} x {self.model or 'GPU'}" if self.gpus else "no GPUs"
        rate = f"{self.nic_gbps:g} Gb/s" if self.nic_gbps else "NIC"
        return f"{gpus}, {len(self.nics) or 1} x {rate}" if self.nics or self.nic_gbps else gpus


class Inventory(Section):
    """A cluster: its nodes, its fabric, and how to launch there."""

    name: Line = "cluster"
    launcher: LauncherSection = Slurm()
    engine: Engine | None = None
    """Default: nccl-tests if `nccl_tests` is set, and otherwise the best probe that can run."""
    nccl_tests: Annotated[Line, AfterValidator(_program_folder)] | None = None
    """The folder that holds all_reduce_perf and the rest, built with MPI=1."""
    env: Annotated[dict[EnvName, EnvValue], AfterValidator(_as_nccl_reads)] = {}
    nodes: Annotated[Several[Nodes], Field(min_length=1), hosts_up_to(hostlist.MAX_NODES)]
    fabric: Fabric = Fabric()
    hardware: dict[Line, Gpu] = {}
    """Figures that replace or add to the built-in table, by GPU model."""

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        hosts: dict[tuple[str | None, int, tuple[str, ...], float | None, tuple[int, ...]], list[str]] = {}
        for nodes in self.nodes:
            model = nodes.gpu and self._model(nodes.gpu)
            hosts.setdefault((model, nodes.gpus, nodes.nics, nodes.nic_gbps, nodes.nic_gpus), []).extend(
                nodes.hosts
            )
        sockets, striped = self.sockets_on_purpose, self.fabric.kind == "efa"
        return tuple(
            Kind(tuple(names), model, self.gpu_figures(model), gpus, nics, gbps, sockets, beside, striped)
            for (model, gpus, nics, gbps, beside), names in hosts.items()
        )

    @cached_property
    def kinds_by_host(self) -> dict[str, Kind]:
        return {host: kind for kind in self.kinds for host in kind.hosts}

    @cached_property
    def hosts(self) -> tuple[str, ...]:
        return tuple(host for nodes in self.nodes for host in nodes.hosts)

    @property
    def simulated(self) -> bool:
        return isinstance(self.launcher, Simulate)

    @property
    def one_machine(self) -> bool:
        """Several hosts are named, but all their ranks run here."""
        return self.launcher.kind == "local" and len(self.hosts) > 1

    @property
    def named_engine(self) -> EngineName | None:
        """None where the choice depends on what the nodes can run."""
        if self.engine is None and (self.nccl_tests or isinstance(self.launcher, Command | Simulate)):
            return "nccl-tests"
        return self.engine

    @property
    def sockets_on_purpose(self) -> bool:
        return self.env.get("NCCL_IB_DISABLE") == "1" or self.env.get("NCCL_NET", "").lower() == "socket"

    @property
    def gdr_expected(self) -> bool:
        return not self.sockets_on_purpose and self.env.get("NCCL_NET_GDR_LEVEL") not in ("LOC", "0")

    def only(self, hosts: Iterable[str]) -> "Inventory":
        """The same cluster with just these nodes. Leaves keep their design, and so their full host lists."""
        keep = set(hosts)
        trimmed = (
            nodes.model_copy(update={"hosts": tuple(host for host in nodes.hosts if host in keep)})
            for nodes in self.nodes
        )
        return self.changed(nodes=tuple(nodes for nodes in trimmed if nodes.hosts))

    def changed(self, **values: Any) -> "Inventory":
        # model_copy would carry the cached properties over.
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self).model_construct(self.model_fields_set | set(values), **fields | values)

    def with_files(self, move: Callable[[str, str], Path]) -> "Inventory":
        """The same cluster, with each of the fabric's files where `move(key, path)` says."""
        paths = {key: str(move(key, path)) for key, path in self.fabric.files.items()}
        return self.changed(fabric=self.fabric.model_copy(update=paths)) if paths else self

    def gpu_figures(self, model: str | None) -> Gpu | None:
        """The table's figures for a model or device name, with the inventory's on top."""
        key = model and self._model(model)
        own = next((gpu for name, gpu in self.hardware.items() if self._model(name) == key), None)
        known = known_gpus().get(key or "")
        return known.model_copy(update=own.model_dump(exclude_unset=True)) if known and own else known or own

    def _model(self, name: str) -> str:
        own = (key for key in self.hardware if squash(key) == squash(name))
        return gpu_model(name) or next(own, name)

    def _ports(self, host: str) -> tuple[str | None, ...]:
        kind = self.kinds_by_host.get(host)
        return (kind.nics or (None,)) if kind else ()

    def _cables(self, leaves: Leaves) -> Iterator[tuple[int, str, str | None]]:
        for index, leaf in enumerate(leaves):
            for host in leaf.hosts:
                for nic in self._ports(host):
                    if not leaf.nics or nic in leaf.nics:
                        yield index, host, nic

    def mistakes(self) -> Iterator[Mistake]:
        """What is wrong between keys, each with its place."""
        yield from self._node_mistakes()
        yield from self._domain_mistakes()
        yield from self._leaf_mistakes("fabric", self.fabric.leaves)
        yield from ((("fabric", *place), message) for place, message in self.fabric.mistakes())
        if self.named_engine == "nccl-tests" and not self.simulated and not self.nccl_tests:
            yield ("nccl_tests",), "missing. Give the folder that holds all_reduce_perf, built with MPI=1"
        if self.named_engine != "nccl-tests" and isinstance(self.launcher, Command | Simulate):
            yield ("engine",), f"the {self.launcher.kind} launcher runs only nccl-tests. Remove this key"
        if isinstance(self.launcher, Simulate):
            yield from self._simulation_mistakes(self.launcher)

    def _simulation_mistakes(self, setup: Simulate) -> Iterator[Mistake]:
        yield from self._leaf_mistakes("launcher", setup.leaves or ())
        leaves = {leaf.name: leaf for leaf in setup.true_leaves(self.fabric.leaves)}
        unknown = f"not among `{'fabric' if setup.leaves is None else 'launcher'}.leaves`"
        wired = setup.is_wired(self.fabric)  # the simulator then checks the names, once it has read the file
        if setup.rerouted and not (wired and self.fabric.routes):
            yield ("launcher", "rerouted"), "needs `fabric.routes`, and no `launcher.leaves`. Remove it"
        for index, name in enumerate(setup.busy_leaves):
            if name not in leaves and not wired:
                yield ("launcher", "busy_leaves", index), unknown
        for index, fault in enumerate(setup.faults):
            if fault.leaf is not None and fault.leaf not in leaves and not wired:
                yield ("launcher", "faults", index, "leaf"), unknown
            for key, message in fault.mistakes(self, leaves.get(fault.leaf or ""), wired):
                yield ("launcher", "faults", index, key), message

    def _node_mistakes(self) -> Iterator[Mistake]:
        seen: set[str] = set()
        for index, nodes in enumerate(self.nodes):
            if twice := seen.intersection(nodes.hosts):
                yield ("nodes", index, "hosts"), f"{hostlist.fold(twice)} already listed. List each node once"
            seen.update(nodes.hosts)
            if not nodes.gpus and self.named_engine in ("nccl-tests", "probe-gpu"):
                yield ("nodes", index, "gpus"), f"{self.named_engine} needs GPUs. Use `engine: probe-host`"
            if nodes.nic_gpus and (
                len(nodes.nic_gpus) != len(nodes.nics) or max(nodes.nic_gpus) >= nodes.gpus
            ):
                message = f"give a GPU from 0 to {nodes.gpus - 1} for each of the {len(nodes.nics)} `nics`"
                yield ("nodes", index, "nic_gpus"), message
            if nodes.gpu and not self.gpu_figures(nodes.gpu) and (meant := _likely_models(nodes.gpu)):
                message = f"unknown model. Did you mean {meant}? If not, describe it under `hardware`"
                yield ("nodes", index, "gpu"), message

    def _domain_mistakes(self) -> Iterator[Mistake]:
        names: set[str] = set()
        seen: set[str] = set()
        for index, domain in enumerate(self.fabric.nvlink_domains):
            place = "fabric", "nvlink_domains", index
            if domain.name in names:
                yield (*place, "name"), "already used. Give each domain its own name"
            if strangers := set(domain.hosts) - self.kinds_by_host.keys():
                yield (*place, "hosts"), f"{hostlist.fold(strangers)} not among the nodes. Add them there"
            elif twice := seen.intersection(domain.hosts):
                yield (*place, "hosts"), f"{hostlist.fold(twice)} already in a domain. A node has one"
            names.add(domain.name)
            seen.update(domain.hosts)

    def _leaf_mistakes(self, section: str, leaves: Leaves) -> Iterator[Mistake]:
        names: set[str] = set()
        for index, leaf in enumerate(leaves):
            place = (section, "leaves", index)
            if leaf.name in names:
                yield (*place, "name"), "already used. Give each leaf its own name"
            names.add(leaf.name)
            kinds = {self.kinds_by_host.get(host) for host in leaf.hosts}
            if None in kinds:
                strangers = hostlist.fold(set(leaf.hosts) - self.kinds_by_host.keys())
                yield (
                    (*place, "hosts"),
                    f"{strangers} not among the nodes. Add them there, or remove them here",
                )
            elif unknown := set(leaf.nics) - {nic for kind in kinds if kind for nic in kind.nics}:
                yield (*place, "nics"), f"{', '.join(sorted(unknown))} not among the `nics` of those nodes"
        cabled: dict[tuple[str, str | None], int] = {}
        clashes = {
            index: (host, nic, first)
            for index, host, nic in self._cables(leaves)
            if (first := cabled.setdefault((host, nic), index)) != index
        }
        for index, (host, nic, first) in clashes.items():
            message = f"{host} {nic or 'NIC'} is already on {leaves[first].name}. A NIC has one leaf"
            yield (section, "leaves", index, "hosts"), message


def once_per_inventory(build: Callable[[Inventory], Built]) -> Callable[[Inventory], Built]:
    """An inventory cannot be a key. Its kinds belong to it alone, and last as long as it does."""
    kept: WeakKeyDictionary[Kind, Built] = WeakKeyDictionary()

    @wraps(build)
    def build_or_recall(inventory: Inventory) -> Built:
        if not inventory.kinds:
            return build(inventory)
        if inventory.kinds[0] not in kept:
            kept[inventory.kinds[0]] = build(inventory)
        return kept[inventory.kinds[0]]

    return build_or_recall


def _likely_models(name: str) -> str:
    """Models that a name is short for, or a slip of. Other digits mean another GPU, not a slip."""
    typed = squash(name)
    chip = squash(re.split(r"[\s_-]", name.strip())[0])
    siblings = [key for key in known_gpus() if squash(key.split("-")[0]) == chip != "rtx"]
    close = [
        key
        for key in siblings
        if typed == chip or difflib.get_close_matches(typed, [squash(key)], cutoff=0.8)
    ]
    return " or ".join(f'"{key}"' for key in close)
