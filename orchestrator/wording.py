"""Phrases that findings and messages share."""

from collections.abc import Iterable, Mapping

from orchestrator.config.fields import format_bytes
from orchestrator.config.hostlist import fold

MOST_PROOFS = 8
_LONGEST_LIST = 80


def hostlist(hosts: Iterable[str]) -> str:
    """Short enough for a sentence. verdict.json has the whole lists."""
    names = set(hosts)
    text = fold(names)
    return text if len(text) <= _LONGEST_LIST else f"{min(names)} and {len(names) - 1:,} more"


def by_reason(hosts: Mapping[str, str]) -> str:
    groups: dict[str, list[str]] = {}
    for host, reason in hosts.items():
        groups.setdefault(reason, []).append(host)
    return "; ".join(f"{fold(names)}: {reason}" for reason, names in groups.items())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(gbs: float) -> str:
    """Three digits, from 100 Mb/s links to NVLink."""
    return f"{gbs:.0f}" if gbs >= 99.95 else f"{gbs:.3g}"


def size_text(size: int) -> str:
    text = format_bytes(size)
    return f"{text[:-1]} {text[-1]}iB" if text[-1] in "KMGT" else f"{size} bytes"
