"""Reads the output of ibqueryerrors, perfquery and iblinkinfo. One file may hold any number of each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.saved import read_file
from orchestrator.errors import InputError

ALL_PORTS = 255  # a switch's sum, which ibqueryerrors prints as ALL
_ERRORS = re.compile(r"GUID 0x(?P<guid>[0-9a-f]{1,16}) port (?P<port>\d{1,3}|ALL):(?P<counts>.*)")
# Only a counter of 64 bits is repeated in round figures.
_COUNT = re.compile(r" ?\[(?P<name>\w+) == (?P<value>\d{1,20})(?P<wide> \([^)]*\))?\]")
_SUMMARY = re.compile(r"## Summary: (\d{1,9}) nodes checked")
_LISTED = re.compile(r"## \d+ ports checked, (\d{1,9}) ports have errors")
_THRESHOLD = re.compile(r"\[(\w+) = (\d{1,20})\]")
_PERFQUERY = re.compile(
    r"# Port (?P<wide>extended )?counters: Lid (?P<lid>\d{1,5})\b.* port (?P<port>\d{1,3})"
)
_FIELD = re.compile(r"(?P<name>\w+):\.+(?P<value>.*)")
_NODE = re.compile(r"Switch:? 0x(?P<guid>[0-9a-f]{1,16}) |CA: |Router: ")
_LINK = re.compile(
    r'(?:Link info: |0x(?P<guid>[0-9a-f]{1,16}) (?:".*?" )?)?(?P<lid>\d{1,5}) (?P<port>\d{1,3})\[[ \d]*\] ==\( ?'
    r"(?:(?P<width>\d{1,2})X (?P<lane>\d{1,3}(?:\.\d+)?) Gbps|(?P<down>Down)/|.*undefined).*\)==>"
)
_MEANT_TO_BE_READ = re.compile(r"GUID 0x\w+ port|# Port (extended )?counters:|\] ==\(|\)==>|\[\w+ == ")
_SIGNALLING = {14.0625: 14, 25.78125: 25, 53.125: 50, 106.25: 100, 212.5: 200}  # a lane's rate, as it is sold


class Address(NamedTuple):
    """A port of a switch or of an adapter. Each tool gives the GUID, the LID or both."""

    guid: int | None
    lid: int | None
    port: int


class Count(NamedTuple):
    value: int
    wide: bool  # 64 bits; the others stop at a low limit


class Rate(NamedTuple):
    width: int  # 0 for a link that is down
    lane_gbps: float

    @property
    def gbps(self) -> float:
        return self.width * self.lane_gbps


@dataclass
class Readings:
    """All that was saved at one moment."""

    counts: list[tuple[Address, str, Count]] = field(default_factory=list)
    rates: dict[Address, Rate] = field(default_factory=dict)
    # ibqueryerrors leaves out a counter that is zero, but also what it did not get or was told to hide.
    answered: set[int] = field(default_factory=set)  # GUIDs
    nodes_checked: int = 0
    queries_failed: bool = False
    thresholds: dict[str, int] = field(default_factory=dict)
    suppressed: set[str] = field(default_factory=set)


def read_readings(paths: Iterable[Path]) -> Readings:
    readings = Readings()
    for path in dict.fromkeys(paths):
        _Reader(path, readings).read()
    return readings


class _Reader:
    def __init__(self, path: Path, readings: Readings) -> None:
        self._path, self._readings = path, readings
        self._switch: int | None = None  # of iblinkinfo's lines, or of those of ibqueryerrors --report-port
        self._queried: tuple[Address, bool] | None = None  # of perfquery's lines
        self._lacks_summary = False
        self._ports_listed = 0  # by ibqueryerrors, since its last summary

    def read(self) -> None:
        known = False
        for number, line in enumerate(map(str.split, read_file(self._path).splitlines()), 1):
            text = " ".join(line)
            try:
                taken = self._ibqueryerrors(text) or self._perfquery(text) or self._iblinkinfo(text)
                if not taken and _MEANT_TO_BE_READ.search(text):
                    raise ValueError
            except ValueError:  # skipping it would make old errors look new
                raise InputError(
                    f"{self._path}:{number}: cannot read {text[:80]!r}. Save the tool's output whole, as it is"
                ) from None
            known |= taken
        if not known:
            raise InputError(
                f"{self._path}: no output of ibqueryerrors, perfquery or iblinkinfo. Save that of one of them there"
            )
        if self._lacks_summary:
            raise InputError(
                f"{self._path}: the output of ibqueryerrors ends before its summary. Save it again, whole"
            )

    def _ibqueryerrors(self, line: str) -> bool:
        readings = self._readings
        if match := _ERRORS.match(line):
            if _COUNT.sub("", match["counts"]):
                raise ValueError
            self._switch, self._lacks_summary = int(match["guid"], 16), True
            readings.answered.add(self._switch)
            if match["port"] != "ALL":
                self._ports_listed += 1
                address = Address(self._switch, None, int(match["port"]))
                readings.counts += [
                    (address, each["name"], Count(int(each["value"]), bool(each["wide"])))
                    for each in _COUNT.finditer(match["counts"])
                ]
        elif match := _SUMMARY.match(line):
            readings.nodes_checked += int(match[1])
            self._switch = None
        elif match := _LISTED.match(line):
            if self._ports_listed < int(match[1]):
                raise InputError(
                    f"{self._path}: ibqueryerrors counts {match[1]} ports with errors, and the file lists "
                    f"{self._ports_listed}. Save its output whole, without a filter"
                )
            self._ports_listed = 0
        elif line.startswith("Data Counters for"):
            raise InputError(
                f"{self._path}: it has no errors, only traffic. Run ibqueryerrors without --counters"
            )
        elif line.startswith("## Thresholds:"):
            readings.thresholds |= {name: int(value) for name, value in _THRESHOLD.findall(line)}
        elif line.startswith("## Suppressed:"):
            readings.suppressed.update(line.split()[2:])
            self._lacks_summary = False
        elif line.endswith("PMA query failures"):
            readings.queries_failed = True
        else:
            return False
        return True

    def _perfquery(self, line: str) -> bool:
        if match := _PERFQUERY.match(line):
            self._queried = Address(None, int(match["lid"]), int(match["port"])), bool(match["wide"])
            return True
        if line.startswith("#"):
            self._queried = None
        if not (self._queried and (match := _FIELD.match(line))):
            return False
        address, wide = self._queried
        if address.port != ALL_PORTS:
            self._readings.counts.append((address, match["name"], Count(int(match["value"], 0), wide)))
        return True

    def _iblinkinfo(self, line: str) -> bool:
        if match := _NODE.match(line):
            self._switch = int(match["guid"], 16) if match["guid"] else None
            return False
        if not (match := _LINK.match(line)):
            return False
        guid = int(match["guid"], 16) if match["guid"] else self._switch
        if match["width"] or match["down"]:  # or else the tool is older than the link's speed
            lane = float(match["lane"] or 0)
            rate = Rate(int(match["width"] or 0), _SIGNALLING.get(lane, lane))
            self._readings.rates[Address(guid, int(match["lid"]), int(match["port"]))] = rate
        return True
