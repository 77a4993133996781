"""NCCL: its communicators, its collectives, and what it logs about them."""

import ctypes
import os
import re
import tempfile
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

# The low level, because nccl.core needs NCCL 2.23 and takes longer to import.
from nccl.bindings import nccl

from orchestrator.probe.layout import WORD, Layout

# A communicator with one GPU on each node has few channels, and so holds far less memory than one on NVLink.
KEPT_WEIGHT, NVLINK_WEIGHT = 32, 16
NcclError = nccl.NCCLError
_ONCE = re.compile(
    r"set by environment|NCCL_\w+ set to|NET/\w+ ?: (?:Using|Made virtual|No device)|Using network|NCCL version"
    r"|GPU Direct RDMA|Failed to open libibverbs|NET/OFI (?:Selected|Using|Initializing|NIC group)|MNNVL busId"
    r"|Loaded \w+ plugin|Could not find:"
)
_CHANNEL = re.compile(
    r"((?:\[\w+\] )?via (?:NET|COLLNET|P2P|SHM|direct).*|MNNVL \d cliqueId.*|nNodes \d+ localRanks.*"
    r"|Detected mixed local Net.*|Cannot initialize CollNet.*)|NCCL WARN .*|async\w* .{0,20}event.*"
)


def load_library() -> int:
    """Returns its version. The cluster's own comes before one in the Python environment."""
    with suppress(OSError):
        ctypes.CDLL("libnccl.so.2", ctypes.RTLD_GLOBAL)
    return int(nccl.get_version())


@dataclass
class Communicator:
    handle: Any
    identity: bytes
    weight: int
    channels: dict[str, str] = field(default_factory=dict)  # a transport -> the first line that showed it

    def require_health(self) -> None:
        if (state := nccl.comm_get_async_error(self.handle)) != nccl.Result.Success:
            raise NcclError(state)


class DebugLog:
    """NCCL names its devices once for a process, and its channels once for a communicator.

    Every trial's log needs them, so they are kept. Make this before NCCL's first call.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # for as long as the process lives
        os.environ["NCCL_DEBUG_FILE"] = f"/proc/self/fd/{self._file.fileno()}"
        self._once: dict[str, str] = {}

    def lines(self, communicator: Communicator | None) -> list[str]:
        """Those that speak of this communicator, and any warnings since the last call."""
        channels = communicator.channels if communicator else {}
        warnings: dict[str, str] = {}
        for line in self._file.read().decode(errors="replace").splitlines():
            if found := _CHANNEL.search(line):
                (channels if found[1] else warnings).setdefault(found[0], line)
            elif _ONCE.search(line):
                self._once.setdefault(line.partition(" NCCL ")[2], line)
        return [*self._once.values(), *channels.values(), *warnings.values()]


class Communicators:
    """Ending one takes longer than a round, so they are kept, and ended several at a time."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Communicator] = {}  # the one used longest ago first
        self._stale: list[Communicator] = []

    def identity_of(self, key: Hashable) -> bytes | None:
        return self._kept[key].identity if key in self._kept else None

    def reuse(self, key: Hashable) -> Communicator:
        self._kept[key] = self._kept.pop(key)
        return self._kept[key]

    def join(self, key: Hashable, identity: bytes, rank: int, ranks: int, on_nvlink: bool) -> Communicator:
        if key in self._kept:  # another rank has let go of it, or new paths are wanted
            self._stale.append(self._kept.pop(key))
        handle = nccl.comm_init_rank(ranks, nccl.UniqueId.from_buffer(bytearray(identity)), rank)
        self._kept[key] = Communicator(handle, identity, NVLINK_WEIGHT if on_nvlink else 1)
        return self._kept[key]

    def trim(self, enter_thread: Callable[[], None]) -> None:
        if sum(each.weight for each in (*self._kept.values(), *self._stale)) <= KEPT_WEIGHT:
            return
        ending = [*self._stale, *(self._kept.pop(key) for key in list(self._kept)[:-1])]
        self._stale = []
        with ThreadPoolExecutor(max(len(ending), 1), initializer=enter_thread) as threads:
            list(threads.map(nccl.comm_abort, (each.handle for each in ending)))


def new_identity() -> bytes:
    return bytes(nccl.get_unique_id())


def operation(layout: Layout, memory: int, handle: Any, stream: int) -> Callable[[], None]:
    """A call that enqueues the collective once."""
    name, rank, ranks, block = layout.collective, layout.rank, layout.ranks, layout.block
    source, target = memory + layout.source * WORD, memory + layout.target * WORD
    words, total, root = int(nccl.DataType.Float32), int(nccl.RedOp.Sum), 0
    options = {
        "all_reduce": (total,), "reduce_scatter": (total,), "all_gather": (),
        "broadcast": (root,), "reduce": (total, root),
    }  # fmt: skip
    if name in options:
        return partial(getattr(nccl, name), source, target, block, words, *options[name], handle, stream)

    def each_block(start: int) -> list[tuple[int, int]]:
        return [(start + peer * block * WORD, peer) for peer in range(ranks)]

    sends, receives = {
        "sendrecv": ([(source, (rank + 1) % ranks)], [(target, (rank - 1) % ranks)]),
        "alltoall": (each_block(source), each_block(target)),
        "scatter": (each_block(source) if rank == root else [], [(target, root)]),
        "gather": ([(source, root)], each_block(target) if rank == root else []),
    }[name]
    return partial(_exchange, sends, receives, (block, words), (handle, stream))


def _exchange(
    sends: Iterable[tuple[int, int]],
    receives: Iterable[tuple[int, int]],
    what: Sequence[int],
    where: Sequence[Any],
) -> None:
    nccl.group_start()
    for memory, peer in sends:
        nccl.send(memory, *what, peer, *where)
    for memory, peer in receives:
        nccl.recv(memory, *what, peer, *where)
    nccl.group_end()
