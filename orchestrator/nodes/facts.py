"""One node's answer as facts. Like nodes share one `Node`, so each text is read and judged once."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TypeVar, cast

from orchestrator.model import TIMED_OUT
from orchestrator.nodes import amd, devices, nvidia
from orchestrator.nodes.answers import Sections, hosts_by
from orchestrator.wording import one_line

T = TypeVar("T")
_NOT_FOUND = 127
_PER_HOST = ("counters", "pauses", "nvlink_errors", "guids", "clique")


class Node:
    def __init__(self, sections: Sections) -> None:
        self._sections = sections

    def text(self, section: str) -> str:
        return self._outcome(section)[0]

    def finished(self, section: str) -> bool:
        return self._outcome(section)[1] == 0

    def absent(self, section: str) -> bool:
        """Whether the section was not asked for, or its tool is not installed."""
        return self._outcome(section)[1] == _NOT_FOUND

    def hung(self, section: str) -> bool:
        return self._outcome(section)[1] in (TIMED_OUT, 137)

    def why_not(self, section: str, tool: str = "nvidia-smi") -> str:
        tool = "amd-smi or rocm-smi" if section == "amd" else tool
        if self.absent(section):
            return f"{tool} is not installed"
        if self.hung(section):
            return f"{tool} did not answer in time"
        said = one_line(self.text(section))[:160]
        return f"{tool} said {said!r}" if said else f"{tool} told nothing"

    @cached_property
    def system(self) -> dict[str, str]:
        return self._read(devices.read_pairs, "system")

    @cached_property
    def programs(self) -> dict[str, str]:
        return self._read(devices.read_pairs, "programs")

    @cached_property
    def is_amd(self) -> bool:
        """An image may hold both makers' tools, and a node with NVIDIA's GPUs may have AMD's graphics."""
        if "module" in self.system or self._read(nvidia.read_cards, "gpus"):
            return False
        return bool(self.text("kfd").strip()) or (self.absent("gpus") and not self.absent("amd"))

    @property
    def gpu_section(self) -> str:
        return "amd" if self.is_amd else "gpus"

    @cached_property
    def agents(self) -> list[amd.Agent]:
        return self._read(amd.read_agents, "kfd")

    @cached_property
    def cards(self) -> list[nvidia.Card]:
        if self.is_amd:
            return amd.read_cards(self.text("amd"), self.agents)
        return self._read(nvidia.read_cards, "gpus")

    @cached_property
    def clocks(self) -> dict[int, tuple[int, int]]:
        return self._read(nvidia.read_clocks, "clocks")

    @cached_property
    def in_mig_mode(self) -> list[str]:
        return [gpu for gpu, mode in nvidia.rows(self.text("mig"), 2) if mode == "Enabled"]

    @cached_property
    def nvlinks(self) -> dict[int, list[float]]:
        told = not self.hung("nvlinks") and not self.gpus_hidden
        return self._read(nvidia.read_nvlinks, "nvlinks") if told else {}

    @cached_property
    def matrix(self) -> nvidia.Matrix:
        return {} if self.gpus_hidden else self._read(nvidia.read_matrix, "topo")

    @cached_property
    def ports(self) -> dict[str, devices.Port]:
        """Without those that only manage NVSwitches."""
        managers = {record.get("device") for record in self.records("vpd") if "switch_manager" in record}
        ports = self._read(devices.read_ports, "ports")
        return {name: port for name, port in ports.items() if port.device not in managers}

    @cached_property
    def data_direct(self) -> dict[str | None, str]:
        """Each device's Data Direct function. None is a key if the node has any."""
        return {
            each.get("device"): each["data_direct"] for each in self.records("vpd") if "data_direct" in each
        }

    @cached_property
    def functions(self) -> dict[str, devices.Function]:
        return self._read(devices.read_functions, "pci")

    @cached_property
    def acs(self) -> dict[str, bool]:
        return self._read(devices.read_acs, "acs") if self.finished("acs") else {}

    @property
    def virtual(self) -> bool:
        return "virtual" in self.system

    @property
    def gpus_hidden(self) -> bool:
        """Whether the job or user that asked may use only some of the GPUs, which are then renumbered."""
        return "denied=" in self.text("kfd") if self.is_amd else bool(self.count("gpus_denied"))

    def records(self, section: str) -> list[dict[str, str]]:
        return self._read(devices.read_records, section)

    def count(self, key: str) -> int | None:
        return nvidia.number(self.system.get(key, ""))

    def rates(self) -> dict[str, float]:
        """Gb/s, of the real ports that are up."""
        return {name: port.gbps for name, port in self.ports.items() if port.gbps}

    def nic_paths(self) -> dict[tuple[int, str], str]:
        return self._nic_paths

    @cached_property
    def _nic_paths(self) -> dict[tuple[int, str], str]:
        """From each GPU to each device: by nvidia-smi, and by sysfs for Data Direct and all that it leaves out."""
        paths = {(gpu, other): path for (gpu, other), path in self.matrix.items() if isinstance(other, str)}
        for card in () if self.gpus_hidden else self.cards:
            for port in self.ports.values():
                direct = self.data_direct.get(port.device)
                gpu, nic = (self.functions.get(end or "") for end in (card.address, direct or port.address))
                if gpu and nic and (direct or (card.index, port.device) not in paths):
                    paths[card.index, port.device] = devices.path_between(gpu, nic)
        return paths

    def gpu_paths(self) -> dict[tuple[int, int], str]:
        paths = self.matrix.items()
        return {(gpu, other): path for (gpu, other), path in paths if isinstance(other, int) and gpu < other}

    def port(self, nic: str) -> devices.Port | None:
        """An inventory may name a port that sysfs does not number, or a device that has several."""
        named = [port for port in self.ports.values() if nic in (port.device, f"{port.device}:{port.number}")]
        return max(named, key=lambda port: port.active, default=None)

    def versions(self, nics: Iterable[str]) -> dict[str, str]:
        """What should be the same on like nodes. Firmware is numbered apart for each board."""
        ports = [port for port in map(self.port, nics) if port]
        cuda = re.search(r"\d+\.\d+", self.text("cuda"))
        versions = {
            "driver": _listed(card.driver for card in self.cards),
            "CUDA": cuda[0] if cuda else "",
            "NCCL": self.programs.get("nccl", ""),
            "kernel": self.system.get("kernel", ""),
        } | {
            f"NIC firmware ({board})": _listed(port.firmware for port in ports if port.board == board)
            for board in sorted({port.board for port in ports})
        }
        return {one_line(name): one_line(version) for name, version in versions.items() if version}

    def description(self, nics: Iterable[str]) -> dict[str, str]:
        """Hardware and versions, in a few words each."""
        nics = list(nics) or list(self.ports)
        ports = [port for port in map(self.port, nics) if port]
        hardware = {
            "GPUs": tally(card.name for card in self.cards),
            "GPU to GPU": _listed(self.gpu_paths().values()),
            "NICs": tally(map(_port_words, ports)),
        }
        return {name: words for name, words in hardware.items() if words} | self.versions(nics)

    def _outcome(self, section: str) -> tuple[str, int]:
        """A section ends with its exit code, unless the collector gave up waiting for it."""
        if section not in self._sections:
            return "", _NOT_FOUND
        text, _, code = self._sections[section].rpartition("exit ")
        return (text, int(code)) if code.isdecimal() else (self._sections[section], TIMED_OUT)

    def _read(self, reader: Callable[[str], T], section: str) -> T:
        return cast(T, _read_once(reader, self.text(section)))


def like_nodes(sections: Mapping[str, Sections]) -> dict[Node, list[str]]:
    """The hosts that gave each answer, counters and serial numbers aside."""
    shared = (
        (host, tuple(item for item in own.items() if item[0] not in _PER_HOST))
        for host, own in sections.items()
    )
    return {Node(dict(items)): hosts for items, hosts in hosts_by(shared).items()}


def cliques(sections: Mapping[str, Sections]) -> dict[str, str]:
    """The NVLink domain of each host whose GPUs tell. Empty where they are in none."""
    told = ((host, nvidia.read_clique(own.get("clique", ""))) for host, own in sections.items())
    return {host: clique for host, clique in told if clique is not None}


def tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).most_common())


@lru_cache(maxsize=4096)
def _read_once(reader: Callable[[str], object], text: str) -> object:
    return reader(text)


def _listed(values: Iterable[str]) -> str:
    return ", ".join(sorted(set(values)))


def _port_words(port: devices.Port) -> str:
    if not port.active:
        return "down"
    return f"{port.gbps:g} Gb/s {port.layer}" if port.gbps else f"virtual {port.layer}"
