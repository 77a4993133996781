"""One trial, on each of its ranks: sizes, iterations and the data check."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby, pairwise

from orchestrator.model import bus_factor
from orchestrator.probe.backend import Backend
from orchestrator.probe.group import Group, Task
from orchestrator.probe.layout import WORD, Layout, words_for
from orchestrator.probe.table import Half, Row, log_text

# Ranks leave a barrier a little apart. Shorter operations than this need an untimed one to line them up.
SHORT_OPERATION_S = 0.005
# Samples run back to back, or the pauses to fill and check would keep trials from being each other's load.
ROWS_AT_A_STRETCH = 8
TELLING_BYTES = 2**17  # fewer, on a link, show its latency and not its rate
Timing = tuple[list[float], int]


class Measurement:
    def __init__(self, task: Task, group: Group, backend: Backend, start: Callable[[], None]) -> None:
        """`start` returns on the first rank when the trials of the round may begin."""
        self._task, self._trial, self._group, self._backend = task, task.trial, group, backend
        self._start: Callable[[], None] | None = start
        self._link_rate = task.link_gbs and task.link_gbs * 1e9
        self._rows: list[Row] = []
        self._notes: list[str] = []

    def log(self, engine: str) -> str:
        """Measures. The log is whole on the first rank only."""
        counts = self._word_counts(self._group.agree(self._backend.begin(self._task, self._group), min))
        self._backend.allocate(max(*counts, self._words(2 * TELLING_BYTES)))
        self._connect()
        for words, samples in groupby(counts):
            if not self._measure_size(self._layout(words), len(list(samples))):
                self._notes.append(
                    f"# Stopped at {words * WORD} bytes: one operation outlasts the time budget"
                )
                break
        ranks = self._group.gather(self._backend.end())
        return "" if self._group.rank else log_text(engine, self._trial, ranks, self._rows, self._notes)

    @property
    def wrong_data(self) -> bool:
        return any(half.wrong for row in self._rows for half in row.halves)

    def _word_counts(self, most: int) -> list[int]:
        sizes = self._trial.sizes
        counts = [self._words(size) for size in sizes.steps()]
        if counts[-1] > most:
            self._notes.append(f"# Reducing maxBytes to {most * WORD} due to memory limitation")
            counts = [words for words in counts if words <= most] or [
                self._words(most * WORD)
            ] * sizes.samples
        return counts if sizes.samples > 1 else list(dict.fromkeys(counts))

    def _words(self, size: int) -> int:
        name, ranks = self._trial.collective, self._group.size
        return words_for(name, size, ranks) or words_for(name, 16 * ranks, ranks)

    def _layout(self, words: int) -> Layout:
        group = self._group
        return Layout(self._trial.collective, group.size, group.rank, words, floats=self._backend.floats)

    def _connect(self) -> None:
        """Connections are made at first use, which must not fall into the time of the round."""
        self._backend.run(self._layout(self._words(16 * self._group.size)), 1, self._link_rate)
        if not self._link_rate and not self._backend.unsettled:
            self._time(self._layout(self._words(2 * TELLING_BYTES + 32 * self._group.size)), 0, 1)

    def _measure_size(self, layout: Layout, samples: int) -> bool:
        """False once a single operation outlasts the budget."""
        lead_in, iters, pilot = self._fit(layout)
        if iters < self._trial.iters:
            self._notes.append(f"# {iters} iterations at {layout.words * WORD} bytes fit the time budget")
        while samples:
            rows = 1 if pilot else min(samples, ROWS_AT_A_STRETCH)
            first, pilot = pilot or self._half(layout, lead_in, rows * iters), None
            lead_in = int(first.mean_s < SHORT_OPERATION_S)
            second = self._half(replace(layout, second_half=True), lead_in, rows * iters)
            self._rows += (
                Row(layout, pair) for pair in zip(first.split(rows), second.split(rows), strict=True)
            )
            samples -= rows
            if min(first.mean_s, second.mean_s) > (self._trial.budget_s or math.inf):
                return False
        return True

    def _fit(self, layout: Layout) -> tuple[int, int, Half | None]:
        """Times one operation of the warm-up, which tells the link's rate and what fits the budget.

        Returns the warm-up that is left, the iterations, and that operation if it is to stand as a result.
        """
        trial, budget, unsettled = self._trial, self._trial.budget_s, self._backend.unsettled
        if not budget and trial.warmup <= unsettled:
            return unsettled, trial.iters, None
        pilot = self._half(layout, unsettled, 1)
        left = int(budget / pilot.mean_s) - 1 if budget else trial.warmup + trial.iters
        iters = max(min(trial.iters, left), 1)
        lead_in = max(min(trial.warmup - unsettled - 1, left - iters), int(pilot.mean_s < SHORT_OPERATION_S))
        return lead_in, iters, pilot if left < 1 or pilot.wrong else None

    def _half(self, layout: Layout, lead_in: int, iters: int) -> Half:
        self._backend.fill(layout.contents())
        if start := self._start:
            self._start = None
            self._group.reduce(0, max)
            start()
            self._group.broadcast(0)
        self._group.barrier()
        return self._time(layout, lead_in, iters, check=True)

    def _time(self, layout: Layout, lead_in: int, iters: int, check: bool = False) -> Half:
        operations = lead_in + iters
        ends = self._backend.run(layout, operations, self._link_rate)
        wrong = self._count_wrong(layout, operations) if check else 0
        ends, wrong = self._group.agree((ends, wrong), _slowest)
        half = Half([max(end - begin, 1e-9) for begin, end in pairwise([0.0, *ends])][lead_in:], wrong)
        carried = layout.words * WORD * bus_factor(layout.collective, layout.ranks)
        if carried >= TELLING_BYTES:
            self._link_rate = carried / min(half.seconds)
        return half

    def _count_wrong(self, layout: Layout, operations: int) -> int:
        if operations > 1 and not layout.repeats_exactly:
            self._backend.fill(layout.contents())
            self._backend.run(layout, operations := 1, self._link_rate)
        return self._backend.count_wrong(layout.expected(operations))


def _slowest(one: Timing, other: Timing) -> Timing:
    return list(map(max, one[0], other[0])), one[1] + other[1]
