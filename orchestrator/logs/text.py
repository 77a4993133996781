"""The reader for the text that nccl-tests and rccl-tests print, of every generation.

It never strips a launcher's prefix. Each kind of line is found by its own words, wherever they stand.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from statistics import fmean

from orchestrator.logs.diagnosis import Episode, conclude
from orchestrator.logs.layout import Layout, guess_layout, layout_for
from orchestrator.logs.records import Log, Rank, Unread
from orchestrator.logs.runs import Draft, Runs, Stage, collective_of, nccl_version
from orchestrator.logs.secrets import quotable
from orchestrator.logs.torn import GLUED_CELL, ROW_START, SIZE_ONLY, TornRow
from orchestrator.logs.transports import INFO, Host, Line

_ORIGIN = re.compile(
    r"(?:\[[\d :.T-]{8,40}\] ?)?(?<![\w.-])([\w.-]{1,255}+):(\d++):\d++ \[-?\d++\]", re.ASCII
)
_RANK = re.compile(
    r"Rank +(\d{1,9}+)(?: +Group +(\d{1,9}+)|)(?: +Pid +(\d{1,9}+)|) +(?:on +(\S++)|uses) +device +(\d{1,9}+)"
    r" +\[([\w:.]*+)\] ?+([\w ()/-]*+)",
    re.ASCII,
)
_FIRST_RANK = re.compile(r"Device +(\d{1,9})()()() -> +(\d{1,9}) \[(\w+)\] ?([\w ()/-]*)", re.ASCII)
_KEYWORD = re.compile(
    r"nccl-tests version|rccl-tests: Version|Collective test (?:starting|concluded):|nThreads?:? \d"
    r"|size[ |]+count[ |]|bytes +N |Out of bounds values *:|Avg bus bandwidth *:|NCCL version|RCCL version"
    r"|busbw \{|Device +\d+ ->|Using devices|out-of-place|in-place *$|elements\)"
)
_PARAMETER = re.compile(r"(warmup|agg |)(?: ?[Ii]ters|(validation)): (\d{1,9})\s", re.ASCII)
_AVERAGE = re.compile(r"\s*(\d+\.?\d*(?:e[-+]\d+)?|-?nan|inf)([^\d.e]?)", re.ASCII)
_FIGURES = re.compile(r"\d\s+\d+\.\d\d\s+\d+\.\d\d(?!\S)|\d\.\d+\s+\d+\.\d+\s+(?:\d|N/A)", re.ASCII)
_MOST_UNREAD = 1000
_LONGEST_HEAD = 2000


class TextReader:
    def __init__(self, file: str) -> None:
        self.log = Log(file)
        self.runs = Runs()
        self.episode = Episode()
        self.episodes = [self.episode]
        self.table: Draft | None = None  # the run whose header came last
        self.torn: TornRow | None = None
        self.hosts: set[str] = set()
        self.number = 0

    def feed(self, lines: Iterable[str]) -> None:
        """Takes lines with their endings: the last line of a file that lacks one may have been cut."""
        for self.number, line in enumerate(lines, self.number + 1):  # noqa: B020
            if " NCCL " in line and self._debug(line):
                continue
            if not self._row(line) and not self._rank(line):
                self._other(line)

    def finish(self) -> Log:
        self._end_torn()
        self.log.runs = self.runs.finish()
        for run in self.log.runs:
            run.ranks.sort(key=attrgetter("rank"))
        for episode in self.episodes:
            if (each := episode.run) and each.rows:
                self._check_data(episode)
        if lone := self.runs.lone_process():
            self.episode.add("non-mpi-build", Line(lone.run.line_number, lone.first_line))
        conclude(self.log, self.episodes)
        return self.log

    def _check_data(self, episode: Episode) -> None:
        assert episode.run
        run = episode.run
        if wrong := next((row for row in run.rows if row.wrong or row.in_place_wrong), None):
            run.wrong_data = True
            text = f"#wrong is {wrong.wrong or wrong.in_place_wrong} at {wrong.size_bytes} bytes"
            episode.add("data-corruption", Line(run.line_number, text))
        if run.checked is None:
            run.checked = run.rows[-1].wrong is not None or run.rows[-1].error is not None

    # NCCL's own lines

    def _debug(self, line: str) -> bool:
        """False if the line may hold the test's output too."""
        head, level, message = line.partition(" NCCL INFO ")
        if not level:
            head, level, message = line.partition(" NCCL WARN ")
        origin = _origin(head) if level and len(head) < _LONGEST_HEAD else None
        if origin is None:
            return False
        before, host, pid = origin
        if host not in self.hosts:
            before, host = self._unglue(before, host)
        if level == " NCCL WARN ":
            self.episode.note(self.number, line, head.rpartition("] ")[2] + level + message, host)
        elif found := INFO.match(message):
            self._info(found, host, pid, line)
        if before:
            self._piece(line, before)
        # Another process's line may break off, with the test's next line straight after it.
        if "  " in message and not self._row(message):
            self._rank(message)
        if "# " in message:
            self._keyword(message)
        return True

    def _info(self, found: re.Match[str], name: str, pid: str, line: str) -> None:
        episode = self.episode
        if found.lastgroup == "trouble":
            return episode.note(self.number, line, found.string, name)
        host = episode.hosts.get(name) or episode.hosts.setdefault(name, Host())
        host.note(found, pid, self.number, line)
        if found.lastgroup == "version" and episode.run:
            episode.run.nccl_version = episode.run.nccl_version or host.version
        return None

    def _unglue(self, before: str, host: str) -> tuple[str, str]:
        """Parts a host name from the cell that it was printed against."""
        in_table = self.table is not None and self.table.stage is Stage.TABLE
        start = next((at for at in range(1, len(host)) if host[at:] in self.hosts), 0) if in_table else 0
        if start and not (self.torn or host[:start].isdigit() or ROW_START.search(before + host)):
            start = 0
        if not start and before.strip() and (self.torn or ROW_START.search(before + host)):
            cell = GLUED_CELL.match(host) if before[-1].isspace() else None
            start = cell.end() if cell and cell.end() < len(host) else 0
        elif not start:
            self.hosts.add(host)
        return before + host[:start], host[start:]

    # Rows

    def _row(self, line: str) -> bool:
        table = self.table
        found = table.layout.row.search(line) if table and table.layout else None
        if found is None or table is None:
            return False
        if self.torn:
            if not self.torn.has_start:
                return False
            self._end_torn()
        if len(self.runs.by_label) > 1:
            table = self.runs.current(line[: found.start()]) or table
            if table.layout is None or table.layout.row is not found.re:
                return False
        if table.stage > Stage.TABLE and not table.overlaps:
            return False
        table.cells.append(found.groups())
        return True

    def _piece(self, line: str, text: str) -> bool:
        """Takes `text`, the start of `line`, if it begins a row or goes on with one."""
        start = ROW_START.search(text)
        if self.torn and not (start and self.torn.has_start) and self.torn.add(text, text != line):
            return True
        if not start and text != line and text[-1].isdigit() and self.table:
            start = SIZE_ONLY.search(text)
        if start:
            self._end_torn()
            self.torn = TornRow(self.number, line, start.start(), len(text))
        return start is not None

    def _end_torn(self) -> None:
        torn, self.torn = self.torn, None
        if torn is None:
            return
        table = self.runs.current(torn.prefix)
        whole = table.layout if table and (table.stage is Stage.TABLE or table.overlaps) else None
        for layout in (whole, whole and whole.first_half):
            if table and layout and (found := torn.read(layout)):
                table.convert()
                table.run.rows += layout.rows([found.groups()])
                if layout is whole or not found.string[found.end() :].strip():
                    return
                break
        self._unread(torn.number, torn.line)

    def _unread(self, number: int, line: str) -> None:
        if len(self.log.unread) < _MOST_UNREAD:
            self.log.unread.append(Unread(number, quotable(line)))
        elif len(self.log.unread) == _MOST_UNREAD:
            self.log.unread.append(Unread(number, "more lines, from here on, which are not listed"))

    def _open_table(self, layout: Layout | None, line: str, start: int) -> None:
        self.table = draft = self._reach(Stage.TABLE, line, start)
        draft.layout = layout
        draft.run.cpu_time = bool(layout and layout.cpu_time)

    # The test's other lines

    def _rank(self, line: str, pattern: re.Pattern[str] = _RANK) -> bool:
        found = pattern.search(line)
        if found is None:
            return False
        rank, group, pid, host, device, bus, name = found.groups()
        draft = None if rank == "0" else self.runs.current(line[: found.start()])
        if draft is None or (draft.stage is not Stage.RANKS and not draft.overlaps):
            draft = self._reach(Stage.RANKS, line, found.start())
        self.hosts.add(host)
        draft.run.ranks.append(
            Rank(
                int(rank),
                int(group) if group else None,
                host or None,
                int(device),
                bus,
                name.strip() or None,
                int(pid) if pid else None,
            )
        )
        return True

    def _other(self, line: str) -> None:
        if len(line) < 3 and not self.torn:
            return
        if self._keyword(line):
            return
        in_table = self.table and self.table.layout and self.table.stage is Stage.TABLE
        if not in_table and self._row_without_header(line):
            return
        if not self._piece(line, line) and in_table and _FIGURES.search(line):
            self._unread(self.number, line)
        self.episode.note(self.number, line, line)

    def _row_without_header(self, line: str) -> bool:
        start = ROW_START.search(line)
        if start is None:
            return False
        if overtaken := self.runs.overtaken_table():
            self.table = overtaken
        elif layout := guess_layout(line):
            self._open_table(layout, line, start.start())
        return self._row(line)

    def _keyword(self, line: str) -> bool:
        found = _KEYWORD.search(line)
        if found and (handler := _HANDLERS.get(found[0][:4])):
            handler(self, line, found)
        return found is not None

    def _reach(self, stage: Stage, line: str, start: int) -> Draft:
        self._end_torn()
        draft = self.runs.reach(stage, self.number, line, line[:start])
        if draft.run.line_number == self.number and self.episode.run is not draft.run:
            self._begin(draft)
        return draft

    def _begin(self, draft: Draft) -> None:
        earlier, self.episode = self.episode, Episode(draft.run)
        self.episodes.append(self.episode)
        if earlier.run is None:
            self.episode.hosts, earlier.hosts = earlier.hosts, {}
        if self.table:
            self.table.convert()

    def _version(self, line: str, found: re.Match[str]) -> None:
        run = self._reach(Stage.VERSION, line, found.start()).run
        if version := re.match(r" (\S+)\s", line[found.end() :]):
            run.tests_version = version[1]
        if library := re.search(r"ccl-library=(\d{4,6})\s", line):
            run.nccl_version = nccl_version(int(library[1]))

    def _rccl_version(self, line: str, found: re.Match[str]) -> None:
        if self.episode.run and (version := re.match(r" (\S+)\s", line[found.end() :])):
            self.episode.run.tests_version = version[1]

    def _library_version(self, line: str, found: re.Match[str]) -> None:
        if (run := self.episode.run) and (
            version := re.match(r"[ :]+(\d+\.\d+\.\d+)\D", line[found.end() :])
        ):
            run.nccl_version = run.nccl_version or version[1]
        else:
            self.episode.note(self.number, line, line)

    def _banner(self, line: str, found: re.Match[str]) -> None:
        stage = Stage.BANNER if "starting" in found[0] else Stage.CONCLUDED
        run = self._reach(stage, line, found.start()).run
        if name := re.match(r" ([\w./-]+?(?:_perf|(?=\s)))", line[found.end() :].replace("\\", "")):
            run.collective = run.collective or collective_of(name[1])

    def _parameters(self, line: str, found: re.Match[str]) -> None:
        draft = self._reach(Stage.PARAMETERS, line, found.start())
        draft.parameters = line[found.start() :].strip()
        values = {kind or other or "timed": int(value) for kind, other, value in _PARAMETER.findall(line)}
        draft.run.iters, draft.run.warmup_iters = values.get("timed"), values.get("warmup")
        draft.run.checked = bool(values["validation"]) if "validation" in values else None

    def _first_rank(self, line: str, _: re.Match[str]) -> None:
        self._rank(line, _FIRST_RANK)

    def _header(self, line: str, found: re.Match[str]) -> None:
        self._open_table(layout_for(line[found.start() :]), line, found.start())

    def _in_place_only(self, line: str, found: re.Match[str]) -> None:
        if self.episode.run and line[: found.start()].rstrip().endswith("#"):
            self.episode.run.in_place_only = True

    def _check(self, line: str, found: re.Match[str]) -> None:
        run = self._reach(Stage.CHECK, line, found.start()).run
        if re.match(r"\s*(?:[1-9]|\d+ FAILED)", line[found.end() :]):
            run.wrong_data = True
            self.episode.add("data-corruption", Line(self.number, line))

    def _average(self, line: str, found: re.Match[str]) -> None:
        draft = self._reach(Stage.AVERAGE, line, found.start())
        draft.run.complete = True
        if not draft.overlaps:
            self.episode.survived()
        value = _AVERAGE.match(line, found.end())
        if value and (value[2] or _is_whole_average(value[1], draft)):
            draft.run.avg_busbw = float(value[1])
        else:
            self._unread(self.number, line)

    def _labels(self, line: str, found: re.Match[str]) -> None:
        with suppress(ValueError, RecursionError):
            self.log.labels |= json.JSONDecoder().raw_decode(line, found.end() - 1)[0]
            return
        self._unread(self.number, line)


_HANDLERS: dict[str, Callable[[TextReader, str, re.Match[str]], None]] = {
    "nccl": TextReader._version,
    "rccl": TextReader._rccl_version,
    "NCCL": TextReader._library_version,
    "RCCL": TextReader._library_version,
    "Coll": TextReader._banner,
    "nThr": TextReader._parameters,
    "Devi": TextReader._first_rank,
    "size": TextReader._header,
    "byte": TextReader._header,
    "in-p": TextReader._in_place_only,
    "Out ": TextReader._check,
    "Avg ": TextReader._average,
    "busb": TextReader._labels,
}


@lru_cache(maxsize=4096)
def _origin(head: str) -> tuple[str, str, str] | None:
    """The text before `HOST:PID:TID [DEVICE]`, the host and the process."""
    # The last, because a time of day before Hydra's prefix looks the same.
    found = [*_ORIGIN.finditer(head)]
    return (head[: found[-1].start()], found[-1][1], found[-1][2]) if found else None


def _is_whole_average(text: str, draft: Draft) -> bool:
    """At the very end of a file: whether it has all six digits, and no exponent is missing."""
    draft.convert()
    figures = [row.busbw for row in draft.run.rows]
    digits = text.replace(".", "").lstrip("0")
    return len(digits) == 6 and digits.isdigit() and bool(figures) and 0.5 < fmean(figures) / float(text) < 2
