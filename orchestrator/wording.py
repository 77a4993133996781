"""Phrases that findings and messages share."""

import re
from collections.abc import Iterable, Mapping

from orchestrator.config.fields import format_bytes
from orchestrator.config.hostlist import fold

MOST_PROOFS = 8
UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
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


def one_line(text: str) -> str:
    """Text from elsewhere, made fit for a terminal or a comment."""
    line = " ".join(UNPRINTABLE.sub("", text).split())
    line = line if line.isprintable() else "".join(filter(str.isprintable, line))
    return line if len(line) <= 300 else f"{line[:297]}..."


def natural(value: object) -> list[int | str]:
    """A sort key that puts mlx5_2 before mlx5_10."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,30})", str(value)))
    ]
