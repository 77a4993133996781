"""A launch as nccl-tests and NCCL would read it: only arguments and variables, never the trial."""

from collections.abc import Mapping, Set
from functools import cached_property
from pathlib import PurePath
from typing import Protocol

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.logs.runs import collective_of

UNNAMED_NIC = "mlx5_0"
CHANNELS_PER_NIC = 4
MOST_RINGS = 16


class Launch(Protocol):
    """As much of a launcher's launch as reaches the ranks."""

    @property
    def id(self) -> str: ...
    @property
    def hosts(self) -> tuple[str, ...]: ...
    @property
    def gpus(self) -> tuple[int, ...]: ...
    @property
    def argv(self) -> tuple[str, ...]: ...
    @property
    def env(self) -> Mapping[str, str]: ...


class Job:
    """`unready` hosts have not joined their NVLink domain. One of them sends the whole job to the NICs."""

    def __init__(self, launch: Launch, inventory: Inventory, unready: Set[str] = frozenset()) -> None:
        self.id, self.hosts, self.gpus, self.env = launch.id, launch.hosts, launch.gpus, launch.env
        self.kind = inventory.kinds_by_host[launch.hosts[0]]
        self.ranks = len(launch.hosts) * len(launch.gpus)
        self.program = launch.argv[0]
        self.collective = collective_of(PurePath(self.program).name)
        self.flags = dict(zip(launch.argv[1::2], map(int, launch.argv[2::2]), strict=True))
        env = launch.env
        self.algo, self.proto = env.get("NCCL_ALGO", "").lower(), env.get("NCCL_PROTO", "").lower()
        self.channels = int(env.get("NCCL_MAX_CTAS", 32))
        self.p2p = env.get("NCCL_P2P_DISABLE") != "1"
        self.loopback = not self.p2p and env.get("NCCL_SHM_DISABLE") == "1" and len(self.gpus) > 1
        may_join = self.p2p and env.get("NCCL_MNNVL_ENABLE") != "0" and unready.isdisjoint(self.hosts)
        # What NCCL takes for nodes: with NVLink between hosts, all those of a domain are one.
        self.nodes = _by_domain(self.hosts, inventory.fabric.domain_of if may_join else {})
        self.mnnvl = len(self.nodes) < len(self.hosts)
        self.node_gpus = max(map(len, self.nodes)) * len(self.gpus)
        self.networked = len(self.nodes) > 1 or self.loopback
        self.fabric = inventory.fabric.kind
        self.rccl = bool(self.kind.gpu and self.kind.gpu.amd)
        self.data_direct = self.kind.model == "GB300" and env.get("NCCL_IB_DATA_DIRECT") != "0"
        has_sharp = getattr(inventory.launcher, "sharp", False) and len(self.nodes) > 1
        self.sharp = has_sharp and env.get("NCCL_COLLNET_ENABLE") == "1"
        self.gdr = env.get("NCCL_NET_GDR_LEVEL") not in ("LOC", "0")
        self.sockets = env.get("NCCL_IB_DISABLE") == "1" or env.get("NCCL_NET", "").lower() == "socket"
        levels = inventory.fabric.service_levels
        on_its_level = levels is None or env.get("NCCL_IB_SL", "0") == str(levels.adaptive)
        self.adaptive = on_its_level and env.get("NCCL_IB_ADAPTIVE_ROUTING") != "0"

    def sizes(self) -> list[int]:
        sizes, factor = [self.flags["-b"]], self.flags.get("-f")
        while (size := sizes[-1] * factor if factor else sizes[-1] + self.flags["-i"]) <= self.flags["-e"]:
            sizes.append(size)
        return sizes

    def allowed_nics(self, kind: Kind) -> list[str]:
        """Those that NCCL_IB_HCA lets through. EFA's plugin does not read it."""
        if self.fabric == "efa":
            return list(kind.nics or (UNNAMED_NIC,))
        nics, wanted = kind.nics or (UNNAMED_NIC,), self.env.get("NCCL_IB_HCA", "")
        names = tuple(wanted.lstrip("^=").split(","))
        exact = "=" in wanted[:2]
        return [
            nic for nic in nics if (nic in names if exact else nic.startswith(names)) != (wanted[:1] == "^")
        ]

    def rails(self, kind: Kind) -> list[str]:
        """The NICs that carry its rings: those of its GPUs, as far as they are allowed."""
        allowed = self.allowed_nics(kind)
        near = {nic for gpu in self.gpus for nic in kind.nics_of(gpu)}
        return [nic for nic in allowed if nic in near] or allowed[:1]

    @cached_property
    def width(self) -> int:
        """How many hosts of each domain send to the next."""
        return max(min(*map(len, self.nodes), MOST_RINGS // (len(self.rails(self.kind)) or 1)), 1)

    @cached_property
    def queue_pairs(self) -> int:
        """From one NIC to the next."""
        rails = len(self.rails(self.kind)) or 1
        channels = max(self.channels // rails, 1) if "NCCL_MAX_CTAS" in self.env else CHANNELS_PER_NIC
        return channels * max(int(self.env.get("NCCL_IB_QPS_PER_CONNECTION", 1)), 1)


def _by_domain(hosts: tuple[str, ...], domain_of: Mapping[str, str]) -> list[list[str]]:
    groups: dict[object, list[str]] = {}
    for host in hosts:
        groups.setdefault(domain_of.get(host, (host,)), []).append(host)
    return list(groups.values())
