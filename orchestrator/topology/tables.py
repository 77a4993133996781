"""Reads the switches' forwarding tables, as dump_fts, ibroute, OpenSM and ibdiagnet print them.

A large fabric has millions of entries. They all have the same columns, so they are read as arrays.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from orchestrator.config.saved import parsed_once, read_pieces
from orchestrator.errors import InputError

MAX_BYTES = 16 * 2**30
NO_PORT = 255
LIDS = 2**16
SAVE_AGAIN = "Save the output of `dump_fts` again"
_HEADING = re.compile(r"(?:(Unicast) lids .*? guid|ucast_routes: Switch) 0x([0-9a-fA-F]{16})")
_FOOTER = re.compile(r"(\d{1,6}) (valid )?lids dumped")
_ENTRY = re.compile(r"^[ \t]*0x([0-9a-fA-F]{4})[ \t:]+(\d{3})\b", re.MULTILINE)
_NO_ROUTE = re.compile(r"0x[0-9a-fA-F]{4}[ \t:]+UNREACHABLE")
_PRIVATE_TABLE = re.compile(r"PLFT_NUM:\s*[1-9]")
_ADAPTER = re.compile(
    r"^[ \t]*0x([0-9a-fA-F]{4}) .*?Channel Adapter portguid 0x([0-9a-fA-F]{16})", re.MULTILINE
)
_NOT_A_DIGIT = -(2**20)  # outweighs any digits beside it


@dataclass
class Tables:
    out_ports: dict[int, bytes] = field(default_factory=dict)  # by a switch's GUID, and then by LID
    line_of: dict[int, int] = field(default_factory=dict)  # where each switch's table starts
    lid_of: dict[int, int] = field(default_factory=dict)  # of adapters by GUID, where the dump names them


class _Columns(NamedTuple):
    lid: int
    port: int


@parsed_once
def read_tables(path: Path) -> Tables:
    reader = _Reader(path)
    for piece in read_pieces(path, MAX_BYTES):
        reader.feed(piece if piece.endswith("\n") else piece + "\n")
    return reader.finish()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._tables = path, Tables()
        self._lines = 0
        self._columns: _Columns | None = None
        self._guid: int | None = None  # of the switch whose table is open
        self._needs_footer = False
        self._entries, self._last_lid = 0, -1
        self._ports = np.full(LIDS, NO_PORT, np.uint8)
        self._named = np.zeros(LIDS, bool)  # the LIDs whose owners have been read

    def feed(self, text: str) -> None:
        if not self._columns and (first := _ENTRY.search(text)):
            self._columns = _Columns(first.start(1) - first.start(), first.start(2) - first.start())
        data = text.encode()
        starts, lids, ports = _split(data, self._columns or _Columns(2, 7))
        done = 0
        for index in [*np.flatnonzero((lids < 0) | (ports < 0)).tolist(), len(lids)]:
            if index > done:
                self._add(lids[done:index], ports[done:index], self._lines + done + 1)
                if not self._named[lids[done:index]].all():
                    self._named[lids[done:index]] = True
                    self._name(data[starts[done] : starts[index]].decode())
            if index < len(lids):
                self._other(data[starts[index] : starts[index + 1]].decode().strip(), self._lines + index + 1)
            done = index + 1
        self._lines += len(lids)

    def finish(self) -> Tables:
        self._close(self._lines)
        if not self._tables.out_ports:
            raise InputError(f"{self._path}: no forwarding table. Save the output of `dump_fts` there")
        return self._tables

    def _add(self, lids: NDArray[np.int32], ports: NDArray[np.int32], number: int) -> None:
        if self._guid is None:
            raise self._error(number, "an entry with no switch's heading above it")
        if (back := np.flatnonzero(np.diff(lids, prepend=self._last_lid) <= 0)).size:
            raise self._error(number + int(back[0]), "this LID is out of order, as if a heading were missing")
        self._last_lid = int(lids[-1])
        self._ports[lids] = np.minimum(ports, NO_PORT)
        self._entries += len(lids)

    def _name(self, text: str) -> None:
        """With LMC above 0 a port has several LIDs. NCCL uses the first."""
        lid_of = self._tables.lid_of
        for lid, guid in _ADAPTER.findall(text):
            lid_of.setdefault(int(guid, 16), int(lid, 16))

    def _other(self, line: str, number: int) -> None:
        if heading := _HEADING.search(line):
            self._close(number)
            self._guid, self._needs_footer = int(heading[2], 16), bool(heading[1])
            self._tables.line_of[self._guid] = number
        elif (footer := _FOOTER.match(line)) and self._guid is not None:
            if footer[2] and int(footer[1]) != self._entries:
                raise self._error(number, f"the table has {self._entries} of its {footer[1]} entries")
            self._needs_footer = False
            self._close(number)
        elif _PRIVATE_TABLE.match(line):
            raise InputError(
                f"{self._path}:{number}: a switch with several tables, whose routes depend on where traffic "
                "came in. busbw cannot follow those. Remove `fabric.routes`"
            )
        elif line.startswith("0x") and not _NO_ROUTE.match(line):
            raise self._error(number, f"cannot read {line[:80]!r}")

    def _close(self, number: int) -> None:
        if self._guid is None:
            return
        if self._needs_footer:
            raise self._error(
                number, f"the table that starts on line {self._tables.line_of[self._guid]} is cut short"
            )
        ports = self._ports.tobytes().rstrip(bytes([NO_PORT]))
        if self._tables.out_ports.setdefault(self._guid, ports) != ports:
            line = self._tables.line_of[self._guid]
            raise self._error(
                line, f"a second table for switch {self._guid:#018x}, which differs from the first"
            )
        self._ports.fill(NO_PORT)
        self._guid, self._entries, self._last_lid = None, 0, -1

    def _error(self, number: int, text: str) -> InputError:
        return InputError(f"{self._path}:{number}: {text}. {SAVE_AGAIN}")


def _split(data: bytes, columns: _Columns) -> tuple[NDArray[np.intp], NDArray[np.int32], NDArray[np.int32]]:
    """Where each line starts, and its LID and port. One of those is negative for a line that is no entry."""
    width = columns.port + 3
    characters = np.frombuffer(data + bytes(width), np.uint8)
    starts = np.concatenate(([0], np.flatnonzero(characters == ord("\n")) + 1))
    heads = sliding_window_view(characters, width)[starts[:-1]]
    lids = _number(heads[:, columns.lid : columns.lid + 4], 16)
    lids[(heads[:, columns.lid - 1] != ord("x")) | (np.diff(starts) <= width)] = -1
    return starts, lids, _number(heads[:, columns.port :], 10)


def _number(digits: NDArray[np.uint8], base: int) -> NDArray[np.int32]:
    total = np.zeros(len(digits), np.int32)
    for column in digits.T:
        total = np.maximum(total * base + _DIGITS[base].take(column), _NOT_A_DIGIT)
    return total


def _digit_values(base: int) -> NDArray[np.int32]:
    digits = "0123456789abcdef"[:base]
    values = [digits.find(chr(byte).lower()) for byte in range(256)]
    return np.array([_NOT_A_DIGIT if value < 0 else value for value in values], np.int32)


_DIGITS = {base: _digit_values(base) for base in (10, 16)}
