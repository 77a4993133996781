"""Rows that other output has torn apart.

nccl-tests prints a row in pieces, with the collectives in between, so NCCL's messages land inside it.
"""

import re
from functools import lru_cache

from orchestrator.logs.layout import Layout, adds_up

_TYPE = r"(?:u?int\d*|b?float\d*|half|double|char|b?fp?\d\w*)"
ROW_START = re.compile(rf"(?<![\w.])\d++\s++\d++\s++{_TYPE}", re.ASCII)
_CELL = rf"(?:[-+.:\de]++|N/A|-?nan|inf|{_TYPE}|sum|prod|max|min|avg|mulsum|none)\*?"
_ONLY_CELLS = re.compile(rf"\s*+(?:{_CELL}(?:\s++|\Z))++", re.ASCII)
_LEADING_CELLS = re.compile(rf"\s*+(?:{_CELL}\s++)*+(?:-1|0|N/A|sum|none)?", re.ASCII)
# Open MPI and Hydra tag each write, so their tags also stand inside a line.
_TAG = re.compile(r"\[\d+,\d+\]<std\w+>: ?|\[\d+\] |[|`]")
_LONGEST = 2000


@lru_cache(maxsize=64)
def _like(shape: str) -> re.Pattern[str]:
    return re.compile(r"\s*+" + r"\s*+".join(re.escape(word) for word in shape.split()).replace("0", r"\d++"))


class TornRow:
    """The pieces of one row, gathered from the lines that follow its start."""

    def __init__(self, number: int, line: str, start: int) -> None:
        self.number = number
        self.line = line
        # Later pieces come behind the same launcher prefix, give or take its digits.
        self._prefix = _like(re.sub(r"\d+", "0", _TAG.sub("", line[max(0, start - 200) : start])))
        first = _TAG.sub(" ", line[start:])
        if not _ONLY_CELLS.fullmatch(first) and (cells := _LEADING_CELLS.match(first)):
            first = cells[0] + " "
        self._pieces = [first]

    def add(self, text: str) -> bool:
        """Takes `text` if it holds nothing but cells."""
        text = _TAG.sub(" ", text)
        if prefix := self._prefix.match(text):
            text = text[prefix.end() :]
        if len(self._pieces) > _LONGEST or not _ONLY_CELLS.fullmatch(text):
            return False
        self._pieces.append(text)
        return True

    def read(self, layout: Layout) -> re.Match[str] | None:
        ends_in_debug_text = not self._pieces[-1][-1:].isspace()
        for glue in ("", " "):
            found = layout.row.search(glue.join(self._pieces) + " " * ends_in_debug_text)
            if found and adds_up(found, layout):
                return found
        return None
