"""What the probe and its client say to each other.

Orders go to rank 0's standard input. Each rank answers on its own standard output, which reaches the client
through the launcher, and so also when MPI, rank 0 or the link under test has failed.
"""

import json
import os
import re
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

Word = Literal[
    "alive",  # the heartbeat
    "ended",  # told to end
    "left",  # by itself
    "died",  # of a signal; carries its number
    "refused",  # the probe cannot run here; carries the reason
    "up",  # MPI has started
    "ready",  # a trial waits for "go"; carries the order's number
    "done",  # carries the order's number and the trial's log
    "failed",  # carries the order's number and the error
]
GO, QUIT = "go", "quit"
PIECE = 900  # srun keeps lines of up to 1,024 bytes whole
LEASE_S = 900.0  # a rank that is cut off from its launcher ends by itself after this long
MATCH_MPI = (
    "Under Slurm, set `launcher.mpi` to pmix for Open MPI or to pmi2 for MPICH. "
    "Otherwise use the mpirun of the MPI that mpi4py loads"
)
_LINE = re.compile(rb"@busbw (\d+) ([a-z]+)(?: (\d+)/(\d+) ([A-Za-z0-9+/=]+))?;")


class Message(NamedTuple):
    rank: int
    word: str
    content: Any = None


def pack(content: object) -> bytes:
    return b2a_base64(zlib.compress(json.dumps(content).encode()), newline=False)


def unpack(packed: bytes) -> Any:
    return json.loads(zlib.decompress(a2b_base64(packed)))


def lines(rank: int, word: Word, content: object = None) -> list[bytes]:
    head = f"@busbw {rank} {word}".encode()
    if content is None:
        return [head + b";\n"]
    packed = pack(content)
    pieces = [packed[start : start + PIECE] for start in range(0, len(packed), PIECE)]
    return [b"%s %d/%d %s;\n" % (head, index, len(pieces), piece) for index, piece in enumerate(pieces, 1)]


def say(rank: int, word: Word, content: object = None) -> None:
    for line in lines(rank, word, content):
        os.write(1, line)


def without_messages(output: bytes) -> str:
    """What the launcher, MPI and Python had to say."""
    rest = _LINE.sub(b"", output).decode(errors="replace")
    return "\n".join(line for line in rest.splitlines() if line.strip())


class Listener:
    """Reads messages out of the launcher's output. One that other output has torn is dropped."""

    def __init__(self) -> None:
        self._rest = b""
        self._pieces: dict[int, list[bytes]] = {}

    def feed(self, output: bytes) -> Iterator[Message]:
        whole, _, self._rest = (self._rest + output).rpartition(b"\n")
        for number, word, index, total, piece in _LINE.findall(whole):
            rank = int(number)
            if not piece:
                yield Message(rank, word.decode())
                continue
            if index == b"1":
                self._pieces[rank] = []
            self._pieces.setdefault(rank, []).append(piece)
            if index == total:
                try:
                    content = unpack(b"".join(self._pieces.pop(rank)))
                except (ValueError, zlib.error):
                    continue
                yield Message(rank, word.decode(), content)
