"""Each collective as one rank's sends and receives, in chunks.

MPI's own collectives pick an algorithm by size and version. These load known links, the same ones as NCCL's
Ring: rings and chains follow the order of the ranks.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.probe.layout import Layout

Add = tuple[int, int]  # the words from the first offset are added to those from the second


class Send(NamedTuple):
    peer: int
    start: int
    words: int
    after: int  # how many receives must be complete


class Receive(NamedTuple):
    peer: int
    start: int
    words: int
    add: Add | None = None  # once it is complete


class Copy(NamedTuple):
    source: int
    target: int
    words: int


class Schedule:
    """Offsets are the layout's. A third buffer, after its two, holds partial sums."""

    def __init__(self, layout: Layout, chunk: int) -> None:
        self.sends: list[Send] = []
        self.receives: list[Receive] = []
        self.copies: list[Copy] = []
        self._layout, self._chunk = layout, chunk
        self._rank, self._ranks, self._block = layout.rank, layout.ranks, layout.block
        self._source, self._target, self._partial = layout.source, layout.target, 2 * layout.words
        self._next, self._previous = (layout.rank + 1) % layout.ranks, (layout.rank - 1) % layout.ranks
        if layout.ranks == 1:
            self._copy(self._source, self._target, layout.words)
        else:
            _BUILDERS[layout.collective](self)

    @property
    def moves(self) -> list[Send | Receive]:
        return [*self.sends, *self.receives]

    def _all_reduce(self) -> None:
        self._sum_around_ring(self._target + self._share(self._rank)[0], pass_on=True)
        self._spread_around_ring()

    def _reduce_scatter(self) -> None:
        self._sum_around_ring(self._target, pass_on=False)

    def _all_gather(self) -> None:
        self._copy(self._source, self._target + self._rank * self._block, self._block)
        self._send(self._next, self._source, self._block)
        self._spread_around_ring()

    def _broadcast(self) -> None:
        if self._rank:
            self._receive(self._previous, self._target, self._block, pass_on=self._next != 0)
        else:
            self._copy(self._source, self._target, self._block)
            self._send(self._next, self._source, self._block)

    def _reduce(self) -> None:
        if self._rank == 1:
            self._send(self._next, self._source, self._block)
        else:
            self._sum(0, self._block, self._partial if self._rank else self._target, pass_on=self._rank != 0)

    def _sendrecv(self) -> None:
        self._send(self._next, self._source, self._block)
        self._receive(self._previous, self._target, self._block)

    def _alltoall(self) -> None:
        block = self._block
        self._copy(self._source + self._rank * block, self._target + self._rank * block, block)
        for distance in range(1, self._ranks):
            to, from_ = (self._rank + distance) % self._ranks, (self._rank - distance) % self._ranks
            self._send(to, self._source + to * block, block)
            self._receive(from_, self._target + from_ * block, block)

    def _scatter(self) -> None:
        if self._rank:
            return self._receive(0, self._target, self._block)
        for peer in range(1, self._ranks):
            self._send(peer, self._source + peer * self._block, self._block)
        return self._copy(self._source, self._target, self._block)

    def _gather(self) -> None:
        if self._rank:
            return self._send(0, self._source, self._block)
        for peer in range(1, self._ranks):
            self._receive(peer, self._target + peer * self._block, self._block)
        return self._copy(self._source, self._target, self._block)

    def _sum_around_ring(self, result: int, pass_on: bool) -> None:
        """Leaves the sum of this rank's share at `result`."""
        start, words = self._share(self._previous)
        self._send(self._next, self._source + start, words)
        for distance in range(2, self._ranks):
            start, words = self._share(self._rank - distance)
            self._sum(start, words, self._partial + start, pass_on=True)
        self._sum(*self._share(self._rank), result, pass_on)

    def _spread_around_ring(self) -> None:
        for distance in range(1, self._ranks):
            start, words = self._share(self._rank - distance)
            self._receive(self._previous, self._target + start, words, pass_on=distance < self._ranks - 1)

    def _share(self, rank: int) -> tuple[int, int]:
        start, end = ((rank % self._ranks + edge) * self._layout.words // self._ranks for edge in (0, 1))
        return start, end - start

    def _sum(self, start: int, words: int, result: int, pass_on: bool) -> None:
        """Adds this rank's input, from `start`, to what the rank before sends."""
        own = self._source + start
        landing, other = (self._partial + start, None) if own == result else (result, own)
        for at, length in self._chunks(words):
            add = ((landing if other is None else other) + at, result + at)
            self.receives.append(Receive(self._previous, landing + at, length, add))
            if pass_on:
                self.sends.append(Send(self._next, result + at, length, len(self.receives)))

    def _receive(self, peer: int, start: int, words: int, pass_on: bool = False) -> None:
        for at, length in self._chunks(words):
            self.receives.append(Receive(peer, start + at, length))
            if pass_on:
                self.sends.append(Send(self._next, start + at, length, len(self.receives)))

    def _send(self, peer: int, start: int, words: int) -> None:
        self.sends += (Send(peer, start + at, length, 0) for at, length in self._chunks(words))

    def _copy(self, source: int, target: int, words: int) -> None:
        if source != target:
            self.copies += (Copy(source + at, target + at, length) for at, length in self._chunks(words))

    def _chunks(self, words: int) -> Iterator[tuple[int, int]]:
        return ((at, min(self._chunk, words - at)) for at in range(0, words, self._chunk))


_BUILDERS: dict[str, Callable[[Schedule], None]] = {
    "all_reduce": Schedule._all_reduce,
    "all_gather": Schedule._all_gather,
    "reduce_scatter": Schedule._reduce_scatter,
    "broadcast": Schedule._broadcast,
    "reduce": Schedule._reduce,
    "alltoall": Schedule._alltoall,
    "sendrecv": Schedule._sendrecv,
    "scatter": Schedule._scatter,
    "gather": Schedule._gather,
}
