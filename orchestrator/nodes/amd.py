"""Reads AMD's GPUs: the kernel's list of them, and what amd-smi or rocm-smi prints."""

import re
from dataclasses import dataclass

from orchestrator.nodes.devices import read_records
from orchestrator.nodes.nvidia import Card, number, pci_address

# amd-smi has a block for each GPU, and rocm-smi starts each line with its GPU.
_LINE = re.compile(r"^\s*(?:GPU\[(\d+)\]\s*:\s*)?([^:\n]+):[ \t]*(.*?)\s*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Agent:
    """A GPU, as the kernel offers it to HIP."""

    address: str
    xgmi_links: int


def read_agents(text: str) -> list[Agent]:
    rows = (
        [number(each.get(key, "")) for key in ("domain", "location", "xgmi")] for each in read_records(text)
    )
    return [
        Agent(f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}", links)
        for domain, place, links in rows
        if domain is not None and place is not None and links is not None
    ]


def read_cards(text: str, agents: list[Agent]) -> list[Card]:
    """Numbered as HIP numbers them, since that is what a trial's GPU means."""
    shared: dict[str, str] = {}
    by_gpu: dict[str, dict[str, str]] = {}
    block = shared
    for gpu, key, value in _LINE.findall(text):
        if key == "GPU":
            block = by_gpu.setdefault(value, {})
        else:
            (by_gpu.setdefault(gpu, {}) if gpu else block).setdefault(key.lower(), value)
    told = {
        pci_address(address): shared | own
        for own in by_gpu.values()
        if (address := _either(own, "bdf", "pci bus"))
    }
    addresses = [agent.address for agent in agents] or list(told)
    return [
        _card(index, address, told[address]) for index, address in enumerate(addresses) if address in told
    ]


def _card(index: int, address: str, facts: dict[str, str]) -> Card:
    in_bytes = number(facts.get("vram total memory (b)", ""))
    return Card(
        index,
        address,
        name=_either(facts, "market_name", "card series") or "AMD GPU",
        memory_mib=in_bytes >> 20 if in_bytes else number(facts.get("size", "").removesuffix(" MB")),
        driver=_either(facts, "version", "driver_version", "driver version"),
        vbios="",
        ecc_errors=number(facts.get("total_uncorrectable_count", "")),
    )


def _either(facts: dict[str, str], *keys: str) -> str:
    return next((facts[key] for key in keys if facts.get(key, "N/A") != "N/A"), "")
