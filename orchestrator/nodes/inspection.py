"""The outcome of `busbw check`: as a verdict, as JSON and as lines for a terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.config.hostlist import fold
from orchestrator.model import Finding, Verdict
from orchestrator.nodes.answers import hosts_by
from orchestrator.nodes.checks import Group
from orchestrator.nodes.checks.notes import Note
from orchestrator.wording import counted

MARKS = {"ok": "ok", "fault": "FAULT", "advice": "advice", "not-checked": "not checked"}


@dataclass(frozen=True)
class Inspection:
    groups: list[Group] = field(default_factory=list)
    silent: dict[str, str] = field(default_factory=dict)  # host -> why it was not inspected
    fabric: tuple[Note, ...] = ()

    @cached_property
    def verdict(self) -> Verdict:
        """A node that did not answer, or whose GPUs or NICs could not be seen, is neither good nor bad."""
        blind = [(group, note) for group in self.groups for note in group.notes if note.vital]
        doubts = [f"{hosts} did not answer: {why}" for hosts, why in self._silence.items()]
        doubts += [f"{fold(group.hosts)}: {note.check} not checked: {note.text}" for group, note in blind]
        doubts += [note.text for note in self.fabric if note.vital]
        advice = [
            f"{fold(group.hosts)}: {note.text}"
            for group in self.groups
            for note in _at("advice", group.notes)
        ]
        advice += [note.text for note in _at("advice", self.fabric)]
        undecided = dict.fromkeys([*self.silent, *(host for group, _ in blind for host in group.hosts)])
        return Verdict(self._findings(), tuple(doubts), tuple(advice), tuple(undecided))

    def to_json(self) -> dict[str, Any]:
        verdict = self.verdict
        keys = ("cause", "host", "nic", "gpu", "leaf", "summary", "evidence", "action")
        return {
            "status": verdict.status,
            "findings": [_filled(finding, keys) for finding in verdict.findings],
            "doubts": verdict.doubts,
            "advice": verdict.advice,
            "groups": [
                {"hosts": fold(group.hosts), "kind": str(group.kind), "checks": _as_json(group.notes)}
                for group in self.groups
            ],
            "silent": self._silence,
            "fabric": _as_json(self.fabric),
        }

    def lines(self) -> Iterator[str]:
        """The first group of each kind in full, and the others only where they differ from it."""
        first: dict[object, Group] = {}
        for group in self.groups:
            main = first.setdefault(group.kind, group)
            yield f"{fold(group.hosts)}: {counted(len(group.hosts), 'node')}, " + (
                str(group.kind) if main is group else "as above but for"
            )
            yield from _table(group.notes if main is group else _differences(group, main))
        for hosts, why in self._silence.items():
            yield from (f"{hosts}: no answer, so nothing was checked", f"  {why}", "")
        if self.fabric:
            yield from ("fabric", *_table(self.fabric))
        yield self._summary()

    @cached_property
    def _silence(self) -> dict[str, str]:
        return {fold(hosts): why for why, hosts in hosts_by(self.silent.items()).items()}

    def _findings(self) -> tuple[Finding, ...]:
        """One for each cause and part. What else was seen of it is its evidence."""
        placed = [(host, note) for g in self.groups for note in _at("fault", g.notes) for host in g.hosts]
        found: dict[object, Finding] = {}
        for host, note in [*placed, *((note.host, note) for note in _at("fault", self.fabric))]:
            place = host, note.nic, note.gpu, note.leaf
            if known := found.get((note.cause, place)):
                found[note.cause, place] = replace(known, evidence=(*known.evidence, note.text))
            else:
                found[note.cause, place] = Finding(note.cause, note.text, note.action, *place)
        return tuple(found.values())

    def _summary(self) -> str:
        verdict = self.verdict
        notes = [*self.fabric, *(note for group in self.groups for note in group.notes)]
        hosts = {finding.host for finding in verdict.findings if finding.host}
        blind = dict.fromkeys(note.check for note in notes if note.vital)
        skipped = {note.check for note in _at("not-checked", notes)} - blind.keys()
        parts = [
            (counted(len(verdict.findings), "fault") if verdict.findings else "no fault found")
            + (f", with these nodes at fault: {fold(hosts)}" if hosts else ""),
            f"{counted(len(self.silent), 'node')} did not answer" if self.silent else "",
            f"no pass without a check of {' and '.join(blind)}" if blind else "",
            f"not checked everywhere: {', '.join(sorted(skipped, key=str.lower))}" if skipped else "",
        ]
        return f"{verdict.status.upper()}: {'; '.join(filter(None, parts))}"


def _at(level: str, notes: Iterable[Note]) -> list[Note]:
    return [note for note in notes if note.level == level]


def _differences(group: Group, main: Group) -> list[Note]:
    """Every note of each check that came out otherwise, so that a fault which it lacks shows too."""
    differing = {note.check for note in set(group.notes) ^ set(main.notes)}
    return [note for note in group.notes if note.check in differing]


def _table(notes: Iterable[Note]) -> Iterator[str]:
    notes = list(notes)
    for note, following in zip(notes, [*notes[1:], None], strict=False):
        yield f"  {MARKS[note.level]:<12}{note.check:<16}{note.text}"
        if note.action and not (following and following.action == note.action):
            yield f"{'':<30}-> {note.action}"
    yield ""


def _as_json(notes: Iterable[Note]) -> list[dict[str, Any]]:
    return [_filled(note, ("check", "level", "text", "host", "nic", "gpu", "leaf")) for note in notes]


def _filled(record: object, keys: Iterable[str]) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(record, key)) is not None}
