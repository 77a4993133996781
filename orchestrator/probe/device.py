"""One GPU, through the CUDA driver alone."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from orchestrator.probe.failures import TrialError
from orchestrator.probe.layout import PERIOD, WORD, Span
from orchestrator.probe.waiting import until

THREADS, MOST_BLOCKS = 512, 2048
_PARAMETERS = (
    ctypes.c_uint64,
    ctypes.c_uint64,
    ctypes.c_uint32,
    ctypes.c_uint32,
    ctypes.c_uint64,
    ctypes.c_uint32,
    ctypes.c_uint64,
)


def checked(returned: tuple[Any, ...]) -> Any:
    error, *values = returned
    if error:
        text = driver.cuGetErrorString(error)[1]
        raise TrialError("CUDA", text.decode() if text else f"error {error}")
    return values[0] if values else None


def count_gpus() -> int:
    try:
        checked(driver.cuInit(0))
    except RuntimeError as error:  # the driver's library is missing
        raise TrialError("CUDA", str(error)) from None
    return int(checked(driver.cuDeviceGetCount()))


class Device:
    def __init__(self, index: int) -> None:
        count_gpus()
        self.index, device = index, checked(driver.cuDeviceGet(index))
        self.name = _text(checked(driver.cuDeviceGetName(256, device)))
        self.bus = _text(checked(driver.cuDeviceGetPCIBusId(32, device))).lower()
        checked(driver.cuDevicePrimaryCtxSetFlags(device, driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))
        self.make_current()
        self.stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        source = Path(__file__).with_name("pattern.ptx").read_bytes().replace(b"PERIOD", b"%d" % PERIOD)
        self._kernel = checked(
            driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(source + b"\0")), b"pattern")
        )
        self._counter = self.allocate(2)
        self._events: list[Any] = []

    def make_current(self) -> None:
        checked(driver.cuCtxSetCurrent(self._context))

    def free_bytes(self) -> int:
        return int(checked(driver.cuMemGetInfo()))

    def allocate(self, words: int) -> int:
        return int(checked(driver.cuMemAlloc(words * WORD)))

    def free(self, memory: int) -> None:
        checked(driver.cuMemFree(memory))

    def allocate_pinned(self, words: int) -> int:
        with self._on_nearest_cores():  # or the copies would also cross between the sockets, by chance
            return int(checked(driver.cuMemAllocHost(words * WORD)))

    def free_pinned(self, memory: int) -> None:
        checked(driver.cuMemFreeHost(memory))

    def upload(self, pinned: int, memory: int, words: int) -> None:
        checked(driver.cuMemcpyHtoDAsync(memory, pinned, words * WORD, self.stream))

    def download(self, memory: int, pinned: int, words: int) -> None:
        checked(driver.cuMemcpyDtoHAsync(pinned, memory, words * WORD, self.stream))

    def fill(self, memory: int, spans: Sequence[Span]) -> None:
        self._launch(memory, spans, 0)

    def count_wrong(self, memory: int, spans: Sequence[Span]) -> int:
        wrong = ctypes.c_uint64()
        checked(driver.cuMemsetD32Async(self._counter, 0, 2, self.stream))
        self._launch(memory, spans, self._counter)
        self.download(self._counter, ctypes.addressof(wrong), 2)
        self.finish()
        return wrong.value

    def finish(self) -> None:
        checked(driver.cuStreamSynchronize(self.stream))

    def time(self, operation: Callable[[], None], count: int, watch: Callable[[], None]) -> list[float]:
        """By the GPU's own clock, from the start to the end of each. `watch` is called during the wait."""
        self._events += (checked(driver.cuEventCreate(0)) for _ in range(count + 1 - len(self._events)))
        events = self._events[: count + 1]
        checked(driver.cuEventRecord(events[0], self.stream))
        for event in events[1:]:
            operation()
            checked(driver.cuEventRecord(event, self.stream))

        def over() -> bool:
            watch()
            state = driver.cuEventQuery(events[-1])
            return state[0] != driver.CUresult.CUDA_ERROR_NOT_READY and checked(state) is None

        until(over)
        return list(accumulate(checked(driver.cuEventElapsedTime(*pair)) / 1000 for pair in pairwise(events)))

    def _launch(self, memory: int, spans: Sequence[Span], counter: int) -> None:
        for start, words, first, step, phase, floats in spans:
            values = (memory + start * WORD, words, first, step, phase, int(floats), counter)
            shape = (min(words // THREADS + 1, MOST_BLOCKS), 1, 1, THREADS, 1, 1)
            checked(driver.cuLaunchKernel(self._kernel, *shape, 0, self.stream, (values, _PARAMETERS), 0))

    @contextmanager
    def _on_nearest_cores(self) -> Iterator[None]:
        allowed = os.sched_getaffinity(0)
        with suppress(OSError, ValueError):
            mask = int(Path("/sys/bus/pci/devices", self.bus, "local_cpus").read_text().replace(",", ""), 16)
            os.sched_setaffinity(0, [core for core in allowed if mask >> core & 1])
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()
