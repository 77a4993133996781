"""Rows that other output has torn apart.

nccl-tests prints a row in pieces, with the collectives in between, so NCCL's messages land inside it.
"""

import re
from functools import lru_cache

from orchestrator.logs.layout import Layout, adds_up

_TYPE = r"(?:u?int\d*|b?float\d*|half|double|char|b?fp?\d\w*)"
_WORD = rf"(?:{_TYPE}|sum|prod|max|min|avg|mulsum|none)"
ROW_START = re.compile(rf"(?<![\w.])\d++[\s|]++\d++[\s|]++{_TYPE}", re.ASCII)
SIZE_ONLY = re.compile(r"(?<=  )\d++(?: ++\d++)?\Z", re.ASCII)
# The cells that are plainly whole even with other text printed against them.
GLUED_CELL = re.compile(rf"(?:-1|0|N/A|{_WORD})(?![\d.])", re.ASCII)
_CELL = rf"(?:[-+.\de][-+.:\de]*+|N/A|-?nan|inf|{_WORD})\*?"
_ONLY_CELLS = re.compile(rf"\s*+(?:{_CELL}(?:\s++|\Z))++", re.ASCII)
_LEADING_CELLS = re.compile(rf"(?:{_CELL}\s++)*+(?:{GLUED_CELL.pattern})?", re.ASCII)
_HALF = re.compile(r"\s[\d.e+]++ ++\d++\.\d++ ++\d++\.\d++ ++(?:N/A|\de[-+]\d\d|\d++(?=[^.e]))", re.ASCII)
# Open MPI and Hydra tag each write, so their tags also stand inside a line. The rest is Markdown.
_TAG = re.compile(r"\[\d+,\d+\]<std\w+>:|\[\d+\] |[|`]")
_MOST_PIECES = 100


@lru_cache(maxsize=64)
def _like(shape: str) -> re.Pattern[str]:
    return re.compile("".join(r"\s*+" + re.escape(word) for word in shape.split()).replace("0", r"\d++"))


class TornRow:
    """The pieces of one row, gathered from the lines that follow its start."""

    def __init__(self, number: int, line: str, start: int, end: int) -> None:
        """The row begins in `line[start:end]`; anything after that is NCCL's."""
        self.number, self.line, self.prefix = number, line, line[max(0, start - 200) : start]
        self._like_prefix = _like(re.sub(r"\d+", "0", _TAG.sub("", self.prefix)))
        self._interrupted = end < len(line)
        first = _TAG.sub(" ", line[start:end])
        if not _ONLY_CELLS.fullmatch(first) and (cells := _LEADING_CELLS.match(first)):
            first = " ".join([cells[0], *_HALF.findall(first + " " * self._interrupted, cells.end()), ""])
        self._pieces = [first]

    @property
    def has_start(self) -> bool:
        """Whether size, count and type have all come."""
        return len(self._pieces) > 1 or bool(ROW_START.match(self._pieces[0]))

    def add(self, text: str, interrupted: bool) -> bool:
        """Takes the cells in `text`, which may come behind the same launcher prefix as the first."""
        text = _TAG.sub(" ", text)
        if prefix := self._like_prefix.match(text):
            text = text[prefix.end() :]
        if not _ONLY_CELLS.fullmatch(text):
            text = "".join(f"{half} " for half in _HALF.findall(text + " " * interrupted))
        if not text or len(self._pieces) > _MOST_PIECES:
            return False
        self._pieces.append(text)
        self._interrupted = interrupted
        return True

    def read(self, layout: Layout) -> re.Match[str] | None:
        first, *rest = self._pieces
        readings = (
            "".join(self._pieces),  # a tear may be inside a cell
            " ".join(self._pieces),  # a paste may have lost the spaces that begin a piece
            " ".join([first, *(piece for piece in rest if piece[0] == " ")]),  # a number may be a stray
        )
        for text in readings:
            found = layout.row.search(re.sub(r"\s", " ", text) + " " * self._interrupted)
            if found and adds_up(found, layout):
                return found
        return None
