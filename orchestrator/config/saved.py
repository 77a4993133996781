"""The text of a file in which someone saved a tool's output."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache, wraps
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import InputError
from orchestrator.streams import Content, form_of

Parsed = TypeVar("Parsed")
MAX_BYTES = 256 * 2**20
_PIECE = 2**19
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def read_pieces(path: Path, most_bytes: int) -> Iterator[str]:
    """Whole lines, without what terminals and web pages leave in them. The file may be compressed."""
    with Content(path, str(path)) as content:
        start, size, on_disk = content.start(), 0, path.stat().st_size if path.is_file() else 0
        if form_of(start) != "text":
            raise InputError(f"{path}: not text. Unpack it, or save it as UTF-8")
        try:
            for piece in content.text(start, _PIECE):
                if max(size := size + len(piece), on_disk) > most_bytes:
                    raise InputError(f"{path}: larger than the limit of {most_bytes // 2**20:,} MiB")
                plain = _COLOUR.sub("", piece) if "\x1b" in piece else piece
                yield plain.replace("\N{NO-BREAK SPACE}", " ")
        except EOFError:
            raise InputError(f"{path}: the compressed file is cut short. Copy or save it again") from None


def read_file(path: Path) -> str:
    return "".join(read_pieces(path, MAX_BYTES))


def parsed_once(read: Callable[[Path], Parsed]) -> Callable[[Path], Parsed]:
    """Keeps what `read` returns for as long as the file stays the same."""
    kept = lru_cache(maxsize=8)(lambda path, *_: read(path))

    @wraps(read)
    def read_or_recall(path: Path) -> Parsed:
        try:
            status = path.stat()
        except OSError:
            return read(path)  # which says what is wrong
        return kept(path, status.st_ino, status.st_size, status.st_ctime_ns)

    return read_or_recall
