"""Where a collective's data lies, what goes in, and what must come out. Counts are in 32-bit words.

Word i of every rank's input is `first + (i % PERIOD) * step`, modulo 2**32. Sums of such runs are such runs,
so the timed operations themselves can be checked, however often they were repeated in place.
Floats that are summed are whole numbers whose total is under 2**24, so that every order of adding is exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

WORD = 4
PERIOD = 251  # a prime, so that no block or chunk lands on an equal one
_STEP = 0x9E3779B1
_RANK_STEP = 0x85EBCA6B
_HALF_EXACT = 2**23  # of the whole numbers that a float holds: one half for the firsts, one for the steps
_FLOAT_STEP = (_HALF_EXACT - 1) // PERIOD - 1  # of all ranks together; odd, so that the last bit varies
_SUMS = ("all_reduce", "reduce", "reduce_scatter")
_DIVIDED = ("all_gather", "reduce_scatter", "alltoall", "scatter", "gather")
_SMALL_INPUT = ("all_gather", "gather")
_SMALL_OUTPUT = ("reduce_scatter", "scatter")
_NEVER_IN_PLACE = ("alltoall", "sendrecv", "host_to_gpu")


class Span(NamedTuple):
    """Words from `start` on, of which word i is `first + ((phase + i) % PERIOD) * step`."""

    start: int
    words: int
    first: int
    step: int
    phase: int = 0
    floats: bool = False  # each word holds that number as a float


def words_for(collective: str, size: int, ranks: int) -> int:
    """Like nccl-tests, rounds down to 16 bytes for each rank where the ranks share the size out."""
    words = size // WORD
    return (words // ranks & ~3) * ranks if collective in _DIVIDED else words


@dataclass(frozen=True, slots=True)
class Layout:
    """Two buffers of `words` each, end to end. The output lies in the second; in place, so does the input."""

    collective: str
    ranks: int
    rank: int
    words: int
    second_half: bool = False  # of a row: in place, for the collectives that can be
    floats: bool = False

    @property
    def sums_floats(self) -> bool:
        """The other collectives only move bits, whatever their type."""
        return self.floats and self.collective in _SUMS

    @property
    def repeats_exactly(self) -> bool:
        """Floats that are summed in place again and again outgrow the exact range."""
        return not (self.sums_floats and self.in_place)

    @property
    def in_place(self) -> bool:
        return self.second_half and self.collective not in _NEVER_IN_PLACE

    @property
    def block(self) -> int:
        """The count that NCCL is given."""
        return self.words // self.ranks if self.collective in _DIVIDED else self.words

    @property
    def source(self) -> int:
        if not self.in_place:
            return 0
        return self.words + (self.rank * self.block if self.collective in _SMALL_INPUT else 0)

    @property
    def target(self) -> int:
        own_block = self.in_place and self.collective in _SMALL_OUTPUT
        return self.words + (self.rank * self.block if own_block else 0)

    def contents(self) -> list[Span]:
        """What to write before the first operation. Zeros go where an earlier result could pass for this one."""
        words = self.block if self.collective in _SMALL_INPUT else self.words
        run = self._floats_of(self.rank) if self.sums_floats else (_first(self.rank), _STEP)
        given = Span(self.source, words, *run, floats=self.sums_floats)
        return (
            [given] if self.in_place and words == self.words else [Span(self.words, self.words, 0, 0), given]
        )

    def expected(self, operations: int) -> list[Span]:
        name, rank, block = self.collective, self.rank, self.block
        if rank and name in ("reduce", "gather"):
            return []
        phase = rank * block if name in ("alltoall", *_SMALL_OUTPUT) else 0
        if self.sums_floats:
            first = sum(self._floats_of(each)[0] for each in range(self.ranks))
            return [Span(self.target, block, first, _FLOAT_STEP, phase, floats=True)]
        if name in _SUMS:
            return [Span(self.target, block, *self._sum(operations if self.in_place else 1), phase)]
        sender = {"broadcast": 0, "scatter": 0, "sendrecv": (rank - 1) % self.ranks, "host_to_gpu": rank}
        senders = [sender[name]] if name in sender else range(self.ranks)
        return [
            Span(self.target + place * block, block, _first(each), _STEP, phase)
            for place, each in enumerate(senders)
        ]

    def _floats_of(self, rank: int) -> tuple[int, int]:
        """The first and the step of a rank's input. The steps add up to _FLOAT_STEP."""
        return 1 + _first(rank) % (_HALF_EXACT // self.ranks), (_FLOAT_STEP + rank) // self.ranks

    def _sum(self, repeats: int) -> tuple[int, int]:
        ranks = self.ranks
        totals = (_RANK_STEP * ranks * (ranks + 1) // 2, _STEP * ranks)
        if self.collective == "all_reduce":  # every rank's input is the last sum
            first, step = (total * pow(ranks, repeats - 1, 2**32) for total in totals)
        else:  # only this rank's is
            owns = (_first(self.rank), _STEP)
            first, step = (own + repeats * (total - own) for own, total in zip(owns, totals, strict=True))
        return first % 2**32, step % 2**32


def _first(rank: int) -> int:
    return (rank + 1) * _RANK_STEP % 2**32
