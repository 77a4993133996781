"""Filling and checking host memory at the speed of memcpy. Importing numpy would double the probe's start."""

import mmap
from array import array
from collections.abc import Iterator

from orchestrator.probe.layout import PERIOD, WORD, Span

_TILE_PERIODS = 256


def allocate(words: int) -> memoryview:
    return memoryview(mmap.mmap(-1, words * WORD, mmap.MAP_PRIVATE))


def fill(memory: memoryview, span: Span) -> None:
    for view, tile in _tiles(memory, span):
        view[:] = tile


def count_wrong(memory: memoryview, span: Span) -> int:
    # startswith is the one comparison with a view that is a plain memcmp.
    unequal = ((view, tile) for view, tile in _tiles(memory, span) if not tile.startswith(view))
    return sum(sum(map(int.__ne__, view.cast("I"), memoryview(tile).cast("I"))) for view, tile in unequal)


def _tiles(memory: memoryview, span: Span) -> Iterator[tuple[memoryview, bytes]]:
    places = range(span.phase, span.phase + min(PERIOD, span.words))
    period = array("I", [(span.first + place % PERIOD * span.step) % 2**32 for place in places])
    tile = period.tobytes() * min(_TILE_PERIODS, span.words // PERIOD + 1)
    end = (span.start + span.words) * WORD
    for start in range(span.start * WORD, end, len(tile)):
        yield memory[start : min(start + len(tile), end)], tile[: end - start]
