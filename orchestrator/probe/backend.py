"""What probe-host and probe-gpu each provide."""

from collections.abc import Sequence
from typing import Protocol

from orchestrator.probe.group import Group, Task
from orchestrator.probe.layout import Layout, Span
from orchestrator.probe.table import Evidence


class Backend(Protocol):
    unsettled: int  # operations of a new size that say nothing about the link
    floats: bool  # or else unsigned integers

    def begin(self, task: Task, group: Group) -> int:
        """Returns the most words that a layout may have."""

    def allocate(self, words: int) -> None: ...

    def fill(self, spans: Sequence[Span]) -> None: ...

    def run(self, layout: Layout, operations: int, link_rate: float | None) -> list[float]:
        """Runs them back to back. Returns the seconds from the start to the end of each."""

    def count_wrong(self, spans: Sequence[Span]) -> int: ...

    def end(self) -> Evidence: ...

    def tidy(self) -> None:
        """Work that can wait until the result is out."""
