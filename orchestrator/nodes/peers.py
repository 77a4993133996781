"""What is usual among like nodes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from orchestrator.nodes.facts import Node
from orchestrator.wording import natural

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Usual(Generic[Value]):
    value: Value
    nodes: int  # that have this value
    of: int  # that told any
    best: Value

    def __str__(self) -> str:
        return f"{self.nodes} of {self.of} like nodes"


class Peers:
    def __init__(self, counts: Mapping[Node, int]) -> None:
        self.counts = counts  # how many hosts gave each answer
        self._known: dict[object, Any] = {}

    def usual(self, measure: Callable[..., Mapping[Key, Value]], *args: Hashable) -> dict[Key, Usual[Value]]:
        """The commonest value for each key of `measure(node, *args)`."""
        if (measure, args) not in self._known:
            votes: dict[Key, Counter[Value]] = defaultdict(Counter)
            for node, count in self.counts.items():
                for key, value in measure(node, *args).items():
                    votes[key][value] += count
            self._known[measure, args] = {
                key: Usual(value := commonest(tally), tally[value], tally.total(), max(tally, key=natural))
                for key, tally in votes.items()
            }
        found: dict[Key, Usual[Value]] = self._known[measure, args]
        return found


def commonest(values: Iterable[Value] | Counter[Value]) -> Value:
    """A tie goes to the larger, faster or newer, since faults take away."""
    tally = values if isinstance(values, Counter) else Counter(values)
    most = max(tally.values())
    return max((value for value, count in tally.items() if count == most), key=natural)
