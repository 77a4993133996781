"""Finding logs, and reading one as a stream."""

import gc
import gzip
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from io import BufferedIOBase, BufferedReader, FileIO
from pathlib import Path
from typing import cast

from orchestrator.errors import InputError
from orchestrator.logs.json_output import json_start, read_json
from orchestrator.logs.records import Log, Unread
from orchestrator.logs.text import TextReader

_BLOCK = 1 << 16
_LONGEST_LINE = 1 << 20
_NO_LOG = re.compile(
    r"^\.|^report\.|\.(?:csv|tsv|sh|sbatch|slurm|pkl|pyc?|ya?ml|toml|xml|html|lock|tmp|conf|npy|parquet|xlsx?"
    r"|png|jpe?g|gif|svg|pdf|so|o)$",
    re.IGNORECASE,
)


def read_log(path: Path) -> Log:
    """Reads text, gzip or the JSON of -J. `-` is standard input."""
    file, collecting = str(path), gc.isenabled()
    gc.disable()  # a large job's log makes objects by the 100,000, none of them garbage
    try:
        with _open(file) as stream:
            return _read(file, _blocks(stream))
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{file}: not a sound gzip file ({error}). Check it with `gzip -t`.") from error
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror or error}.") from error
    finally:
        if collecting:
            gc.enable()


def _open(file: str) -> AbstractContextManager[BufferedIOBase]:
    if file == "-":
        return nullcontext(cast(BufferedIOBase, sys.stdin.buffer))
    return gzip.open(file) if file.endswith(".gz") else BufferedReader(FileIO(file))


def _blocks(stream: BufferedIOBase) -> Iterator[str]:
    """The text in pieces that end where a line does."""
    rest = b""
    while block := stream.read1(_BLOCK):
        rest += block
        end = rest.rfind(b"\n") + 1 if len(rest) < _LONGEST_LINE else len(rest)
        if end > 100:  # enough to tell JSON from text
            yield rest[:end].decode("utf-8-sig", "replace")
            rest = rest[end:]
    if rest:
        yield rest.decode("utf-8-sig", "replace")


def _read(file: str, blocks: Iterator[str]) -> Log:
    reader, binary = TextReader(file), False
    try:
        for block in blocks:
            binary = binary or "\0" in block.strip("\0")
            if "{" in block and not reader.runs.drafts and (start := json_start(block)) is not None:
                first_line = reader.number + block.count("\n", 0, start) + 1
                reader.feed(block[:start])
                block = block[start:]
                if not reader.runs.drafts:  # after a run's text, its JSON would only say the same again
                    return read_json(file, block + "".join(blocks), first_line)
            reader.feed(block)
    except EOFError:
        reader.log.unread.append(Unread(reader.number + 1, "the gzip file breaks off here"))
    log = reader.finish()
    if binary and not (log.runs or log.causes or log.transports):
        raise InputError(
            f"{file}: holds NUL bytes, so it is UTF-16, compressed or binary. "
            "Save it as UTF-8 (`iconv -f UTF-16 -t UTF-8`), or unpack it."
        )
    return log


def find_logs(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the logs in folders at any depth. Each comes once."""
    found: list[Path] = []
    for path in map(Path, paths):
        if path.is_dir():
            inside = list(_search(path))
            if not inside:
                raise InputError(f"{path}: no logs in this folder. Name the files, or another folder.")
            found += inside
        elif path.exists() or str(path) == "-":
            found.append(path)
        else:
            raise InputError(
                f"{path}: no such file or folder. Give logs, folders of logs, or - for standard input."
            )
    return list(dict.fromkeys(found))


def _search(folder: Path) -> Iterator[Path]:
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    if {"run.json", "rounds"} <= {entry.name for entry in entries}:
        yield from sorted(folder.glob("rounds/*/*.log"))
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
            yield from _search(folder / entry.name)
        elif entry.is_file() and not _NO_LOG.search(entry.name) and not _is_other_json(folder, entry.name):
            yield folder / entry.name


def _is_other_json(folder: Path, name: str) -> bool:
    if not name.endswith(".json"):
        return False
    with (folder / name).open(encoding="utf-8-sig", errors="replace") as stream:
        return json_start(stream.read(_BLOCK)) is None
