"""Reads RDMA ports and PCIe links, as the collector prints them from sysfs and lspci."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

FABRIC_KINDS = {"InfiniBand": "infiniband", "Ethernet": "roce", "EFA": "efa"}  # by a port's layer
_NAME = re.compile(
    r"\w[\w.-]{0,59}:\d{1,3}", re.ASCII
)  # a device and its port, as an inventory can name them
_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")


@dataclass(frozen=True, slots=True)
class Port:
    name: str  # as NCCL_IB_HCA takes it: mlx5_0, or mlx4_0:2 where a device has several ports
    device: str
    number: str
    state: str
    physical: str
    gbps: float | None  # None while it is down, since a dead port still shows a rate, or if it is virtual
    layer: str
    firmware: str
    board: str
    address: str | None
    default_route: bool

    @property
    def active(self) -> bool:
        return self.state == "ACTIVE"


@dataclass(frozen=True, slots=True)
class Function:
    """One PCI function. Speeds are GT/s, and 0 stands for what the kernel does not tell."""

    chain: tuple[str, ...]  # the addresses from its root port down to itself
    speed: float
    width: float
    max_speed: float
    max_width: float
    numa: str
    iommu: str | None  # its group's type: None without an IOMMU, and empty on kernels that do not tell


@dataclass(frozen=True, slots=True)
class Hop:
    """One PCIe link as it trained, and the best that both of its ends can do."""

    address: str  # of the lower end
    speed: float
    width: float
    best_speed: float
    best_width: float

    @property
    def gbps(self) -> float:
        return self.speed * self.width * (0.8 if self.speed < 8 else 128 / 130)


def read_pairs(text: str, separator: str = "\n") -> dict[str, str]:
    return {
        key: value for key, equals, value in (part.partition("=") for part in text.split(separator)) if equals
    }


def read_records(text: str) -> list[dict[str, str]]:
    return [read_pairs(line, "\t") for line in text.splitlines()]


def read_ports(text: str) -> dict[str, Port]:
    records = [
        record
        for record in read_records(text)
        if _NAME.fullmatch(f"{record.get('device', '')}:{record.get('port')}")
    ]
    count = Counter(record["device"] for record in records)
    ports = (_port(record, count[record["device"]] > 1) for record in records)
    return {port.name: port for port in ports}


def read_functions(text: str) -> dict[str, Function]:
    functions = {}
    for record in read_records(text):
        if chain := _chain(record.get("path", "")):
            names = ("current_link_speed", "current_link_width", "max_link_speed", "max_link_width")
            speed, width, max_speed, max_width = (_leading_number(record.get(name, "")) for name in names)
            numa, iommu = record.get("numa_node", "-1"), record.get("iommu")
            functions[chain[-1]] = Function(chain, speed, width, max_speed, max_width, numa, iommu)
    return functions


def hops(functions: Mapping[str, Function], address: str, own_end_only: bool = False) -> list[Hop]:
    """The links from a device up to its root port. Inside a switch there is no link."""
    chain = functions[address].chain[::-1] if address in functions else ()
    ends = (
        zip(chain[:1], chain[:1], strict=True) if own_end_only else zip(chain[::2], chain[1::2], strict=False)
    )
    found = (_hop(functions[low], functions[high]) for low, high in ends if {low, high} <= functions.keys())
    return [hop for hop in found if hop.speed and hop.best_speed and 0 < hop.width <= 32 and hop.best_width]


def path_between(one: Function, other: Function) -> str:
    """In the words of `nvidia-smi topo -m`, for the devices that it does not list."""
    shared = sum(a == b for a, b in zip(one.chain[:-1], other.chain[:-1], strict=False))
    if shared > 1:  # a root port, and a switch below it
        return "PIX" if max(len(one.chain), len(other.chain)) - shared <= 2 else "PXB"
    if one.numa != other.numa:
        return "SYS"
    return "PHB" if one.chain[0].rpartition(":")[0] == other.chain[0].rpartition(":")[0] else "NODE"


def read_acs(text: str) -> dict[str, bool]:
    """Whether each bridge redirects peer traffic. Without root, lspci hides ACS: such bridges are left out."""
    parts = re.split(r"^((?:[0-9a-f]{4,}:)?[0-9a-f]{2}:[0-9a-f]{2}\.\d)", text, flags=re.MULTILINE)[1:]
    return {
        (address if _ADDRESS.fullmatch(address) else f"0000:{address}"): bool(
            re.search(r"ACSCtl:.*(ReqRedir|CmpltRedir)\+", body)
        )
        for address, body in zip(parts[::2], parts[1::2], strict=True)
        if "access denied" not in body
    }


def read_counters(text: str) -> dict[tuple[str, str], dict[str, int | None]]:
    """By device and port. A counter that is left out is zero, and one that could not be read is None."""
    lines = (line.split() for line in text.splitlines())
    return {
        (words[0], words[1]): {
            name: int(value) if value.isdecimal() else None
            for name, value in read_pairs(" ".join(words[2:]), " ").items()
        }
        for words in lines
        if len(words) > 1
    }


def read_guids(text: str) -> dict[tuple[str, str], int]:
    """Each port's GUID, the lower half of its first GID, by device and port."""
    found = re.findall(r"^(\S+) (\d+) (?:\w{4}:){4}((?:[0-9a-f]{4}:){3}[0-9a-f]{4})$", text, re.MULTILINE)
    return {(device, port): int(guid.replace(":", ""), 16) for device, port, guid in found}


def _port(record: dict[str, str], one_of_several: bool) -> Port:
    device, number = record["device"], record["port"]
    state, physical = (record.get(key, "").rpartition(": ")[2] for key in ("state", "phys_state"))
    chain = _chain(record.get("path", ""))
    gbps = _leading_number(record.get("rate", "")) if chain and state == "ACTIVE" else 0
    return Port(
        name=f"{device}:{number}" if one_of_several else device,
        device=device,
        number=number,
        state=state,
        physical=physical,
        gbps=gbps or None,
        layer="EFA" if "efa" in record else record.get("link_layer", ""),
        firmware=record.get("fw_ver", ""),
        board=record.get("board_id", ""),
        address=chain[-1] if chain else None,
        default_route="default_route" in record,
    )


def _chain(path: str) -> tuple[str, ...]:
    """A bus can hang below a device of another bus, so only what follows the last root counts."""
    return tuple(filter(_ADDRESS.fullmatch, path.rpartition("pci")[2].split("/")))


def _hop(low: Function, high: Function) -> Hop:
    best_speed, best_width = min(low.max_speed, high.max_speed), min(low.max_width, high.max_width)
    return Hop(low.chain[-1], low.speed, low.width, best_speed, best_width)


def _leading_number(text: str) -> float:
    match = re.match(r"\d+(\.\d+)?", text)
    return float(match[0]) if match else 0
