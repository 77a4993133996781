"""probe-gpu: NCCL's collectives on GPU memory, and copies between host and GPU."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from orchestrator.probe import communicators
from orchestrator.probe.communicators import Communicator, Communicators, DebugLog, NcclError
from orchestrator.probe.device import Device
from orchestrator.probe.failures import HOST, TrialError
from orchestrator.probe.group import WORLD, Group, Task
from orchestrator.probe.layout import WORD, Layout, Span
from orchestrator.probe.table import Evidence

RESERVE_BYTES = 2**30  # for the channels that NCCL connects later
MOST_PINNED_WORDS = 2**30 // WORD


class GpuMemory:
    unsettled = 1  # NCCL connects the channels of an algorithm when a size first calls for it
    floats = True  # as in training: NVLS reduces integers far more slowly

    def __init__(self, ranks_per_host: int, new_paths: bool) -> None:
        """With `new_paths` no communicator is used twice, since under ECMP it would keep its paths."""
        self._new_paths = new_paths
        self._index = int(os.environ.get("NCCL_TESTS_DEVICE", WORLD.rank % ranks_per_host))
        self._log = DebugLog()
        self._communicators = Communicators()
        self._communicator: Communicator | None = None
        self._pinned = 0

    @cached_property
    def _device(self) -> Device:
        """At the first trial: a rank that gets none holds no GPU memory."""
        return Device(self._index)

    def begin(self, task: Task, group: Group) -> int:
        self._communicator, device = None, self._device
        copies = task.trial.collective == "host_to_gpu"
        if not copies:
            with self._explained():
                self._communicator = self._connect(task, group)
        most = max(device.free_bytes() - RESERVE_BYTES, RESERVE_BYTES // 4) // 2 // WORD
        return min(most, MOST_PINNED_WORDS) if copies else most

    def allocate(self, words: int) -> None:
        self._memory = self._device.allocate(2 * words)
        self._pinned = 0 if self._communicator else self._device.allocate_pinned(words)

    def fill(self, spans: Sequence[Span]) -> None:
        self._device.fill(self._memory, spans)
        self._device.finish()

    def run(self, layout: Layout, operations: int, link_rate: float | None) -> list[float]:
        if not (communicator := self._communicator):
            return self._copy(layout, operations)
        with self._explained():
            operation = communicators.operation(
                layout, self._memory, communicator.handle, int(self._device.stream)
            )
            return self._device.time(operation, operations, communicator.require_health)

    def count_wrong(self, spans: Sequence[Span]) -> int:
        return self._device.count_wrong(self._memory, spans)

    def end(self) -> Evidence:
        device = self._device
        device.free(self._memory)
        if self._pinned:
            device.free_pinned(self._pinned)
        bus = device.bus.rpartition(".")[0]
        place = f"Pid {os.getpid():6} on {HOST:>10} device {device.index:2} [{bus}] {device.name}"
        return Evidence(place, self._log.lines(self._communicator) if self._communicator else ())

    def tidy(self) -> None:
        self._communicators.trim(self._device.make_current)

    def _connect(self, task: Task, group: Group) -> Communicator:
        # One for each collective, so that the channels in its log are those that it used.
        key = tuple(task.ranks), task.trial.collective
        if not self._new_paths and group.agree(
            self._communicators.identity_of(key), lambda one, other: one if one == other else None
        ):
            return self._communicators.reuse(key)
        self._log.lines(None)  # what is there belongs to communicators that have ended
        identity = group.broadcast(b"" if group.rank else communicators.new_identity())
        on_nvlink = len(task.trial.gpus) > 1 or bool(task.trial.settings.mnnvl)
        return self._communicators.join(key, identity, group.rank, group.size, on_nvlink)

    def _copy(self, layout: Layout, operations: int) -> list[float]:
        """The data goes from the GPU to the host and back. Each half of a row times one of the two ways."""
        device, words = self._device, layout.words
        source, target = self._memory + layout.source * WORD, self._memory + layout.target * WORD
        out = partial(device.download, source, self._pinned, words)
        back = partial(device.upload, self._pinned, target, words)
        if not layout.second_half:
            out()
            return device.time(back, operations, lambda: None)
        device.download(target, self._pinned, words)  # zeros, in place of the first half's data
        ends = device.time(out, operations, lambda: None)
        back()
        return ends

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """NCCL's error code says little. Its warnings give the cause."""
        try:
            yield
        except NcclError as error:
            raise TrialError("NCCL", str(error), self._log.lines(self._communicator)) from None
