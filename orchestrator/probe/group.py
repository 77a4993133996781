"""The ranks of one trial, and the little that they must agree on.

All of it is point-to-point in COMM_WORLD. Making a communicator would spin, and would need the dead too.
"""

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, NamedTuple, TypeVar

from mpi4py import MPI

from orchestrator.model import Trial
from orchestrator.probe.waiting import until

T = TypeVar("T")
WORLD = MPI.COMM_WORLD
ORDER_TAG, GROUP_TAG, DATA_TAG = range(3)
BRANCHES = 8


class Task(NamedTuple):
    trial: Trial
    ranks: Sequence[int]  # in COMM_WORLD, in the trial's order
    link_gbs: float | None  # the design rate, where the inventory gives it
    order: int = 0


def receive(message: MPI.Message) -> Any:
    request = message.irecv()
    outcome = until(lambda: tested if (tested := request.test())[0] else None)
    return outcome[1]


class Group:
    def __init__(self, ranks: Sequence[int]) -> None:
        self.ranks = ranks
        self.size = len(ranks)
        self.rank = ranks.index(WORLD.rank)
        self._parent = ranks[(self.rank - 1) // BRANCHES] if self.rank else None
        self._children = ranks[self.rank * BRANCHES + 1 : (self.rank + 1) * BRANCHES + 1]

    def pass_down(self, value: object, tag: int = GROUP_TAG) -> None:
        _send(value, self._children, tag)

    def reduce(self, value: T, merge: Callable[[T, T], T]) -> T:
        """The first rank gets all the values merged."""
        for child in self._children:
            value = merge(value, _receive_from(child))
        if self._parent is not None:
            _send(value, [self._parent], GROUP_TAG)
        return value

    def broadcast(self, value: T) -> T:
        if self._parent is not None:
            value = _receive_from(self._parent)
        self.pass_down(value)
        return value

    def agree(self, value: T, merge: Callable[[T, T], T]) -> T:
        return self.broadcast(self.reduce(value, merge))

    def barrier(self) -> None:
        self.agree(0, add)

    def gather(self, value: T) -> list[T]:
        """In rank order, on the first rank."""
        return [each for _, each in sorted(self.reduce([(self.rank, value)], add))]


def _receive_from(peer: int) -> Any:
    return receive(until(lambda: WORLD.improbe(peer, GROUP_TAG)))


def _send(value: object, peers: Sequence[int], tag: int) -> None:
    requests = [WORLD.isend(value, peer, tag) for peer in peers]
    until(lambda: MPI.Request.Testall(requests))
