"""A file's content, whatever it is compressed with, and what sort of content that is."""

import os
import re
import sys
from collections.abc import Iterator
from io import BufferedReader, FileIO
from itertools import chain
from pathlib import Path
from typing import Literal, Self, cast

import webencodings
from xopen import xopen

from orchestrator.errors import InputError

Form = Literal["text", "tar", "zip", "binary"]
BLOCK = 1 << 16
MOST_EXPANSION = 500
_START = 1024
_LONGEST_LINE = 1 << 20
_ANY_EXPANSION_BYTES = 32 * 2**20
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")


class Content:
    """An open file, decompressed. `-` is standard input."""

    def __init__(self, path: Path, name: str) -> None:
        self.name = name
        try:
            # A descriptor has no name, so xopen goes by content: browsers unpack a .gz and keep its name.
            raw = cast(FileIO, sys.stdin.buffer) if name == "-" else FileIO(os.open(path, os.O_RDONLY))
            self._file = BufferedReader(raw)
            # No compression is ASCII, and asking xopen would add a tenth to a small log's time.
            plain = self._file.peek().isascii()
            self.stream = self._file if plain else cast(BufferedReader, xopen(self._file, "rb", threads=0))
        except OSError as error:
            raise InputError(f"{name}: cannot be read: {error.strerror or error}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.name == "-":
            self._file.detach()
        else:
            self._file.close()

    def start(self) -> bytes:
        """Enough for `form_of`, unless it ends or breaks off sooner. `chunks` goes on from there."""
        start = b""
        try:
            while len(start) < _START and (chunk := self._read()):
                start += chunk
        except EOFError:
            pass  # the next read says it again
        return start

    def chunks(self) -> Iterator[bytes]:
        """Raises EOFError where a compressed file breaks off."""
        size = 0
        while chunk := self._read():
            size += len(chunk)
            if (
                size > _ANY_EXPANSION_BYTES
                and self._file.seekable()
                and size > MOST_EXPANSION * self._file.tell()
            ):
                raise InputError(
                    f"{self.name}: expands past the limit of {MOST_EXPANSION} times its size. Unpack it yourself."
                )
            yield chunk

    def text(self, start: bytes, at_least: int) -> Iterator[str]:
        """The text, from `start` on, in pieces that end where a line does. Raises EOFError as `chunks` does."""
        decoder = webencodings.IncrementalDecoder(webencodings.UTF8)
        rest = ""
        try:
            for chunk in chain([start], self.chunks()):
                rest += decoder.decode(chunk).replace("\0", "")
                end = rest.rfind("\n") + 1 if len(rest) < at_least + _LONGEST_LINE else len(rest)
                if end > at_least:
                    yield rest[:end]
                    rest = rest[end:]
        except EOFError:
            yield rest
            raise
        if rest:
            yield rest

    def _read(self) -> bytes:
        try:
            return self.stream.read1(BLOCK)
        except EOFError:
            raise
        except Exception as error:  # each compression has errors of its own
            raise InputError(f"{self.name}: cannot be read, or is damaged: {error}.") from error


def form_of(start: bytes) -> Form:
    """NUL bytes alone prove nothing: UTF-16 has them, and so has a log that several nodes wrote to over NFS."""
    start = start[:_START]
    if 0 not in start:
        return "text"
    if start[257:262] == b"ustar":
        return "tar"
    if start.startswith(b"PK\3\4"):
        return "zip"
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "text"
    return "binary" if len(_CONTROL.findall(start)) * 50 > len(start) - start.count(0) else "text"
