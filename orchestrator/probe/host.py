"""probe-host: collectives on host memory, through MPI's point-to-point calls."""

import os
import time
from collections import deque
from collections.abc import Sequence

from mpi4py import MPI

from orchestrator.probe import memory, nics
from orchestrator.probe.failures import HOST, TrialError
from orchestrator.probe.group import DATA_TAG, WORLD, Group, Task
from orchestrator.probe.layout import WORD, Layout, Span
from orchestrator.probe.schedules import Schedule
from orchestrator.probe.table import Evidence
from orchestrator.probe.waiting import nap

# A whole message at once fills the link's queue, where the acknowledgements of the other direction then
# wait, and the rate collapses. So only some milliseconds of the link are in flight.
IN_FLIGHT_S = 0.016
FEWEST_IN_FLIGHT = 4
# MPI sends a small chunk at once. For a larger one it first asks, and the answer too waits in that queue.
SMALL_CHUNK, SMALL_CHUNKS_UP_TO_RATE = 24 * 2**10, 3e8
LARGE_CHUNK = 2**22  # so that Python keeps up with any link
BUFFERS = 3
MEMORY_SHARE = 0.5
KEPT_BYTES = 2**25  # between trials
ASSUMED_RATE = 1e9
# MPI moves data only while it is called, and naps hold shared memory to about three times this rate.
# So on anything faster, a rank in a transfer naps only once its chunks are overdue.
FAST_RATE = 6e7


class HostMemory:
    unsettled = 0
    floats = False

    def __init__(self) -> None:
        self._memory, self._touched = memoryview(b""), 0

    def begin(self, task: Task, group: Group) -> int:
        trial = task.trial
        self._group, self._per_host = group, len(trial.gpus)
        self._nics = trial.settings.nics if len(trial.hosts) > 1 else ()
        if down := [nic for nic in self._nics if nics.state(nic) == "down"]:
            raise TrialError("NIC", f"the port of {down[0]} is down")
        self._carried, self._moved = nics.carried(self._nics), 0
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return int(installed * MEMORY_SHARE / self._per_host / BUFFERS / WORD)

    def allocate(self, words: int) -> None:
        if len(self._memory) < BUFFERS * words * WORD:
            self._memory, self._touched = memory.allocate(BUFFERS * words), 0

    def fill(self, spans: Sequence[Span]) -> None:
        # The first touch of a page takes longer than its transfer, also in the buffer for partial sums.
        end = max(span.start + span.words for span in spans) * BUFFERS // 2
        if end > self._touched:
            spans, self._touched = [Span(self._touched, end - self._touched, 0, 0), *spans], end
        for span in spans:
            memory.fill(self._memory, span)

    def run(self, layout: Layout, operations: int, link_rate: float | None) -> list[float]:
        rate = link_rate or ASSUMED_RATE
        chunk, window = _pace(rate)
        schedule = Schedule(layout, chunk // WORD)
        self._moved += operations * self._between_hosts(schedule)
        transfer = _Transfer(schedule, self._memory, self._group.ranks, rate, window)
        began = time.perf_counter()
        return [transfer.run() - began for _ in range(operations)]

    def count_wrong(self, spans: Sequence[Span]) -> int:
        return sum(memory.count_wrong(self._memory, span) for span in spans)

    def end(self) -> Evidence:
        place = f"Pid {os.getpid():6} on {HOST:>10} device  0 [host] Host memory"
        doubt = nics.doubt(self._nics, self._carried, self._moved) if self._nics else None
        return Evidence(place, doubt=doubt and f"{HOST} {doubt}")

    def tidy(self) -> None:
        if len(self._memory) > KEPT_BYTES:
            self._memory = memoryview(b"")

    def _between_hosts(self, schedule: Schedule) -> int:
        here = self._group.rank // self._per_host
        return WORD * sum(move.words for move in schedule.moves if move.peer // self._per_host != here)


def _pace(rate: float) -> tuple[int, int]:
    """The bytes of a chunk, and how many chunks may be in flight."""
    if rate > SMALL_CHUNKS_UP_TO_RATE:
        return LARGE_CHUNK, FEWEST_IN_FLIGHT
    return SMALL_CHUNK, max(round(rate * IN_FLIGHT_S / SMALL_CHUNK), FEWEST_IN_FLIGHT)


class _Transfer:
    """A schedule with its buffers looked up, so that the timed loop does little but call MPI."""

    def __init__(
        self, schedule: Schedule, buffers: memoryview, ranks: Sequence[int], rate: float, window: int
    ) -> None:
        self._window, words = window, buffers.cast("I")

        def view(start: int, length: int) -> memoryview:
            return words[start : start + length]

        self._sends = [(view(at, length), ranks[peer], after) for peer, at, length, after in schedule.sends]
        self._receives = [(view(at, length), ranks[peer]) for peer, at, length, _ in schedule.receives]
        self._adds = [
            add and (view(add[0], length), view(add[1], length)) for _, _, length, add in schedule.receives
        ]
        self._copies = [
            (view(source, length), view(target, length)) for source, target, length in schedule.copies
        ]
        longest = max((move.words for move in schedule.moves), default=0)
        chunk_s = longest * WORD / rate
        self._busy_s, self._quiet_s = (window * chunk_s, 0.0) if rate > FAST_RATE else (0.0, chunk_s)

    def run(self) -> float:
        """One operation. Returns when it ended."""
        sends, receives, copies = deque(self._sends), deque(self._receives), deque(self._copies)
        sending: deque[MPI.Request] = deque()
        receiving: deque[MPI.Request] = deque()
        window, received, last_moved = self._window, 0, time.perf_counter()
        while sends or receives or sending or receiving or copies:
            while receives and len(receiving) < 2 * window:
                receiving.append(WORLD.Irecv(*receives.popleft(), DATA_TAG))
            while sends and len(sending) < window and sends[0][2] <= received:
                # A plain send is complete once the kernel has it, which bounds nothing.
                sending.append(WORLD.Issend(*sends.popleft()[:2], DATA_TAG))
            if receiving and receiving[0].Test():
                receiving.popleft()
                if add := self._adds[received]:
                    MPI.SUM.Reduce_local(*add)
                received += 1
            elif sending and sending[0].Test():
                sending.popleft()
            elif copies:
                source, target = copies.popleft()
                target[:] = source
            else:
                nap(time.perf_counter() - last_moved - self._busy_s, self._quiet_s)
                continue
            last_moved = time.perf_counter()
        return last_moved
