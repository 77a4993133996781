"""Reads what nvidia-smi prints."""

import re
from collections import Counter
from dataclasses import dataclass

DISTANCES = ("PIX", "PXB", "PHB", "NODE", "SYS")  # nearest first
SAME_SWITCH = DISTANCES[:2]
Matrix = dict[tuple[int, int | str], str]  # (GPU, other GPU or NIC's name) -> the path between them
_GPU_HEADING = re.compile(r"^GPU (\d+):.*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Card:
    index: int
    address: str
    name: str
    memory_mib: int | None
    driver: str
    vbios: str
    ecc_errors: int | None  # uncorrected, since the driver loaded


def rows(text: str, columns: int) -> list[list[str]]:
    """The rows of a CSV query, without the messages between them. The last column may hold commas."""
    split = (line.split(", ", columns - 1) for line in text.splitlines())
    return [row for row in split if len(row) == columns and re.fullmatch(r"[0-9A-Fa-f:.]+", row[0])]


def number(text: str) -> int | None:
    """None for `[N/A]` and its like."""
    return int(text) if text.isdecimal() else None


def pci_address(bus_id: str) -> str:
    """As sysfs writes it: nvidia-smi pads the domain to eight digits."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def read_cards(text: str) -> list[Card]:
    return [
        Card(int(index), pci_address(bus_id), name, number(memory), driver, vbios, number(ecc))
        for index, bus_id, memory, driver, vbios, ecc, name in rows(text, 7)
        if index.isdecimal()
    ]


def read_clocks(text: str) -> dict[int, tuple[int, int]]:
    """Each GPU's load in percent, and the bits that say what holds its clocks down."""
    found = re.findall(r"^(\d+), ([^,\n]*), (0x[0-9a-fA-F]+)$", text, re.MULTILINE)
    return {int(gpu): (number(load) or 0, int(bits, 16)) for gpu, load, bits in found}


def read_nvlinks(text: str) -> dict[int, list[float]]:
    """The rate in GB/s of each link that is up, by GPU. Words that we do not know are not links that are down."""
    if not re.search(r"Link \d+: [\d.]+ GB/s|inactive", text, re.IGNORECASE):
        return {}
    return {
        gpu: [float(rate) for rate in re.findall(r"Link \d+: (\d+(?:\.\d+)?) GB/s", body)]
        for gpu, body in _by_gpu(text).items()
    }


def read_nvlink_errors(text: str) -> dict[int, Counter[str]]:
    """Each kind of error, summed over a GPU's links."""
    errors: dict[int, Counter[str]] = {}
    for gpu, body in _by_gpu(text).items():
        errors[gpu] = Counter()
        for name, count in re.findall(r"Link \d+: (.*(?:[Ee]rrors|discards|events)): (\d+)", body):
            errors[gpu][f"NVLink {name}"] += int(count)
    return errors


def read_clique(text: str) -> str | None:
    """The NVLink domain that the GPUs are in, as UUID.clique. Empty for none, and None if they do not tell."""
    found = re.findall(r"^\d+, ([0-9a-f-]{32,36}), (\d+)$", text.lower(), re.MULTILINE)
    cliques = {f"{uuid}.{clique}" for uuid, clique in found if uuid.strip("0-")}
    return " and ".join(sorted(cliques)) if found else None


def read_matrix(text: str) -> Matrix:
    """The GPUs' rows of `topo -m`. Older drivers name NICs in the heading, and newer ones in a legend."""
    legend = dict(re.findall(r"^\s*(NIC\d+): (\S+)", text, re.MULTILINE))
    lines = [line.split() for line in text.splitlines() if re.match(r"\s*GPU\d", line)]
    if not lines:
        return {}
    heading = " ".join(lines[0]).partition(" CPU Affinity")[0].split()
    columns = [
        _gpu_index(name) if re.fullmatch(r"GPU\d+", name) else legend.get(name, name) for name in heading
    ]
    return {
        (_gpu_index(gpu), column): "SYS" if path == "SOC" else path
        for gpu, *paths in lines[1:]
        for column, path in zip(columns, paths, strict=False)
        if path != "X" and re.fullmatch(r"GPU\d+", gpu)
    }


def nearness(path: str | None) -> int:
    """Lower is nearer, and a path that is not known is farthest."""
    return DISTANCES.index(path) if path in DISTANCES else len(DISTANCES)


def _gpu_index(name: str) -> int:
    return int(name.removeprefix("GPU"))


def _by_gpu(text: str) -> dict[int, str]:
    parts = _GPU_HEADING.split(text)[1:]
    return dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
