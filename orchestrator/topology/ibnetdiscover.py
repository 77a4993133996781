"""Reads the output of ibnetdiscover, plain or with --ports, as the cables of each switch."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.saved import parsed_once, read_file
from orchestrator.errors import InputError
from orchestrator.wording import one_line

LANE_GBPS = {
    "SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200,
}  # fmt: skip
_SWITCH = re.compile(r'Switch\s+\d+\s+"S-(?P<guid>[0-9a-f]+)"\s+# "(?P<name>.*)"(?:.* lid (?P<lid>\d{1,5}))?')
_PORT = re.compile(
    r'\[(?P<port>\d{1,4})\](?:\[ext \d+\])?\s+"(?P<kind>[SHR])-(?P<node>[0-9a-f]+)"\[(?P<far_port>\d{1,4})\]'
    r'(?:\[ext \d+\])?(?:\((?P<far>[0-9a-f]+)\))?\s+# "(?P<far_name>.*)" lid (?P<far_lid>\d{1,5}) '
    r"(?P<width>\d{1,2}|\?+)x(?P<speed>\S*)"
)
_PORTS_LINE = re.compile(
    r"SW\s+(?P<lid>\d{1,5})\s+(?P<port>\d{1,4}) 0x(?P<guid>[0-9a-f]+)"
    r"\s+(?P<width>\d{1,2})x\s+(?P<speed>\S+)\s+- (?P<kind>SW|CA|RT)"
    r"\s+(?P<far_lid>\d{1,5})\s+(?P<far_port>\d{1,4}) 0x(?P<far>[0-9a-f]+)"
    r" \( '(?P<name>.*?)' - '(?P<far_name>.*)' \)"
)
# A switch's heading, a cable of one in --ports, or a port of one whose heading is gone.
_OF_A_SWITCH = re.compile(r'\bSwitch\s+\d+\s+"S-|^SW\s[^(\']*\s- |^\[\d+\]\s+"[SHR]-')


class SwitchPort(NamedTuple):
    switch: str
    port: int

    def __str__(self) -> str:
        return f"{self.switch}:{self.port}"


class Cable(NamedTuple):
    """A cable as one switch sees it. One between two switches is there twice."""

    switch: str
    port: int
    width: int
    speed: str
    to_switch: bool
    far_name: str
    far_guid: int  # of a switch, or of an adapter's port
    far_port: int
    far_lid: int
    guid: int
    lid: int
    host: str | None = None
    nic: str = ""  # the device's name, or else the adapter's label

    @property
    def near(self) -> SwitchPort:
        return SwitchPort(self.switch, self.port)

    @property
    def far(self) -> SwitchPort:
        """Of a cable between switches."""
        return SwitchPort(self.far_name, self.far_port)

    @property
    def gbps(self) -> float:
        """0 for a speed that we do not know."""
        return self.width * LANE_GBPS.get(self.speed, 0)

    @property
    def rate(self) -> str:
        return f"{self.width}x{self.speed}"

    @property
    def device(self) -> str | None:
        return None if self.nic.startswith("HCA-") else self.nic or None


@parsed_once
def read_cables(path: Path) -> tuple[Cable, ...]:
    records = list(_records(read_file(path), path))
    described = {int(record["far"], 16): record["far_name"] for record in records if record["kind"][0] == "S"}
    names = _switch_names(described | {int(record["guid"], 16): record["name"] for record in records})
    cables = filter(_leads_elsewhere, (_cable(record, names) for record in records))
    by_port = {(cable.switch, cable.port): cable for cable in cables}  # a file may hold a fabric twice
    if not by_port:
        raise InputError(
            f"{path}: no switch with a cable to a host or to another switch. "
            "Save the output of `ibnetdiscover` there"
        )
    return tuple(by_port.values())


def _leads_elsewhere(cable: Cable) -> bool:
    """Not a loop, and not the switch's own SHARP engine, which shows as an adapter."""
    return cable.far_name != cable.switch if cable.to_switch else "Aggregation Node" not in cable.far_name


def _records(text: str, path: Path) -> Iterator[dict[str, str]]:
    switch: dict[str, str] | None = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if match := _SWITCH.match(line):
            switch = match.groupdict()
        elif line.startswith(("Ca", "Rt")):
            switch = None
        elif switch and (port := _PORT.match(line)):
            yield switch | port.groupdict() | {"far": port["far"] or port["node"]}
        elif match := _PORTS_LINE.match(line):
            yield match.groupdict()
        elif (switch and line.startswith("[")) or _OF_A_SWITCH.search(line):
            # Skipping it would make a healthy cable look missing.
            raise InputError(f"{path}:{number}: cannot read {line[:80]!r}. Save ibnetdiscover's output whole")


def _cable(record: Mapping[str, str], switch_names: Mapping[int, str]) -> Cable:
    far_guid, to_switch = int(record["far"], 16), record["kind"][0] == "S"
    return Cable(
        switch=switch_names[int(record["guid"], 16)],
        port=int(record["port"]),
        width=int(record["width"].strip("?") or 0),
        speed=one_line(record["speed"]),
        to_switch=to_switch,
        far_name=switch_names[far_guid] if to_switch else one_line(record["far_name"]),
        far_guid=far_guid,
        far_port=int(record["far_port"]),
        far_lid=int(record["far_lid"]),
        guid=int(record["guid"], 16),
        lid=int(record["lid"] or 0),
    )


def _switch_names(descriptions: Mapping[int, str]) -> dict[int, str]:
    """`MF0;leaf1:MQM9700/U1` is leaf1. Unmanaged switches share a description, and so get their GUIDs."""
    names = {guid: one_line(re.sub(r"^MF0;([^:]*):.*", r"\1", text)) for guid, text in descriptions.items()}
    count = Counter(names.values())
    return {
        guid: name if name and count[name] == 1 else f"{name} {guid:#018x}".strip()
        for guid, name in names.items()
    }
