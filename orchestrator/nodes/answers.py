"""What the collector printed on each node, and the file in a run folder that keeps it."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from orchestrator.config.hostlist import expand, fold
from orchestrator.store import write_atomically
from orchestrator.wording import UNPRINTABLE, one_line

Key = TypeVar("Key", bound=Hashable)
Sections = Mapping[str, str]
_expanded = lru_cache(maxsize=16)(expand)
_HEADING = re.compile(r"\n@@ (\w+)(?=\n)")


class _File(BaseModel):
    sections: dict[str, dict[str, str]]  # section -> hostlist -> text
    silent: dict[str, str]  # hostlist -> why


@dataclass(frozen=True)
class Answers:
    sections: dict[str, Sections] = field(default_factory=dict)  # by host
    silent: dict[str, str] = field(default_factory=dict)  # the other hosts, and why

    @classmethod
    def of(cls, output: Mapping[str, str], failures: Mapping[str, str]) -> "Answers":
        answers = cls(silent={host: one_line(why) for host, why in failures.items()})
        for host, text in output.items():
            # Whatever the login printed comes before the first heading.
            parts = _HEADING.split("\n" + text.replace("\r", "") + "\n")[1:]
            sections = {name: _clean(body) for name, body in zip(parts[::2], parts[1::2], strict=True)}
            if sections.pop("end", None) is None:
                answers.silent[host] = "its answer broke off" if parts else f"it said {one_line(text)!r}"
            else:
                answers.sections[host] = sections
        return answers

    def save(self, path: Path) -> None:
        """Like nodes share one copy of each section."""
        names = dict.fromkeys(name for sections in self.sections.values() for name in sections)
        shared = {
            name: _by_hostlist({host: own[name] for host, own in self.sections.items() if name in own})
            for name in names
        }
        write_atomically(
            path, _File(sections=shared, silent=_by_hostlist(self.silent)).model_dump_json(indent=1)
        )

    @classmethod
    def load(cls, path: Path) -> "Answers":
        """Raises ValueError for a damaged file."""
        if not path.exists():
            return cls()
        saved = _File.model_validate_json(path.read_bytes())
        sections: dict[str, dict[str, str]] = {}
        for name, texts in saved.sections.items():
            for host, text in _by_host(texts).items():
                sections.setdefault(host, {})[name] = text
        return cls(dict(sections), _by_host(saved.silent))


def hosts_by(values: Iterable[tuple[str, Key]]) -> dict[Key, list[str]]:
    """The hosts that share each value."""
    hosts: dict[Key, list[str]] = {}
    for host, value in values:
        hosts.setdefault(value, []).append(host)
    return hosts


@lru_cache(maxsize=1024)  # like nodes then share one copy, too
def _clean(text: str) -> str:
    return UNPRINTABLE.sub("", text).strip("\n")


def _by_hostlist(texts: Mapping[str, str]) -> dict[str, str]:
    return {_folded(tuple(hosts)): text for text, hosts in hosts_by(texts.items()).items()}


@lru_cache(maxsize=16)  # most sections are shared by the same hosts
def _folded(hosts: tuple[str, ...]) -> str:
    return fold(hosts) if hosts[1:] else hosts[0]


def _by_host(texts: Mapping[str, str]) -> dict[str, str]:
    return {host: text for hosts, text in texts.items() for host in _expanded(hosts)}
