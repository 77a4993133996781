"""The work order: what a technician needs to find, confirm and take out each fault. busbw runs none of it."""

import csv
import io
from collections.abc import Iterator, Set
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from orchestrator.logs.spreadsheet import safe_cell
from orchestrator.model import Finding
from orchestrator.report.data import Report
from orchestrator.report.places import cable_of, flows_through, heading
from orchestrator.report.summary import printable
from orchestrator.store import write_atomically
from orchestrator.topology import SwitchPort, Topology
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.wording import counted, figure

TEXT_FILE, CSV_FILE = FILES = ("work-order.txt", "work-order.csv")
_END_COLUMNS = ("name", "port", "guid", "lid")
COLUMNS = (
    "item", "cause", "host", "nic", "gpu", *(f"{side}_{name}" for side in "ab" for name in _END_COLUMNS),
    "measured_gbs", "expected_gbs", "summary", "counters", "action", "confirm", "disable", "enable", "rerun", "source",
    "domain",
)  # fmt: skip
_STALE = (
    "Confirm it first; these only read. The forwarding tables may have changed since they were saved, so a "
    "traced route must pass through this part. If none does, save the tables again and repeat the hunt."
)


class End(NamedTuple):
    name: str
    port: int | None = None
    guid: int | None = None
    lid: int | None = None

    def cells(self) -> tuple[object, ...]:
        return self.name, self.port, self.guid and _hex(self.guid), self.lid

    def __str__(self) -> str:
        port = "" if self.port is None else f" port {self.port}"
        return f"{self.name}{port}" + (f", GUID {_hex(self.guid)}, LID {self.lid}" if self.guid else "")


class Item(NamedTuple):
    """The InfiniBand commands hold only numbers, so no name from a file can reach a shell."""

    finding: Finding
    ends: tuple[End, ...] = ()
    confirm: tuple[str, ...] = ()
    disable: str = ""
    enable: str = ""
    rerun: str = ""


def write_work_order(report: Report, folder: Path) -> None:
    """An earlier report's order goes when there is no fault left."""
    items = [_item(finding, report) for finding in report.verdict.findings]
    for name, render in ((TEXT_FILE, _as_text), (CSV_FILE, _as_csv)):
        if items:
            write_atomically(folder / name, render(report, items))
        else:
            (folder / name).unlink(missing_ok=True)


def _item(finding: Finding, report: Report) -> Item:
    cable = cable_of(finding, report.topology_of(finding))
    item = _on_a_cable(finding, cable, report) if cable else _on_a_switch(finding, report)
    item = item._replace(rerun=report.rerun(finding) or "")
    first = report.first_trial(finding)
    if not (first.origin.simulated if first else "simulated" in report.sources):
        return item
    # A simulated cluster may be cabled like a real one, with its GUIDs.
    disable, enable = (command and f"# SIMULATED: {command}" for command in (item.disable, item.enable))
    return item._replace(disable=disable, enable=enable)


def _on_a_switch(finding: Finding, report: Report) -> Item:
    topology = report.topology_of(finding)
    if not (name := finding.switch or finding.leaf):
        return Item(finding)
    if name not in topology.guid_of:
        return Item(finding, (End(name),))
    guid = topology.guid_of[name]
    traces = _traces(finding, {end for end in topology.peer if end.switch == finding.switch}, report)
    confirm = (
        *traces,
        f"iblinkinfo --line | grep ^{_hex(guid)}",
        f"perfquery --all_ports --loop_ports -G {_hex(guid)}",
    )
    return Item(finding, (End(name, None, guid, topology.lid_of[name]),), confirm)


def _on_a_cable(finding: Finding, cable: Cable, report: Report) -> Item:
    ends = (
        End(cable.switch, cable.port, cable.guid, cable.lid),
        End(cable.far_name, cable.far_port, cable.far_guid, cable.far_lid),
    )
    # By GUID, since the subnet manager may deal out other LIDs.
    near, far = (f"-G {_hex(end.guid or 0)} {end.port}" for end in ends)
    confirm = (
        *(_traces(finding, {cable.near, cable.far}, report) if cable.to_switch else ()),
        f"smpquery portinfo {near}",
        f"perfquery {near}",
        f"perfquery {far}",
    )
    if not _may_be_disabled(cable, report.topology_of(finding)):
        return Item(finding, ends, confirm)
    return Item(finding, ends, confirm, f"ibportstate {near} disable", f"ibportstate {near} enable")


def _traces(finding: Finding, ports: Set[SwitchPort], report: Report) -> list[str]:
    """Of the first slow trial that the tables send through these ports, in each direction in which they do."""
    for trial in filter(None, map(report.by_id.get, finding.trials)):
        adapters = trial.origin.topology.wiring.adapters
        if flows := list(islice(flows_through(ports, trial), 2)):
            return [f"ibtracert {adapters[one].far_lid} {adapters[other].far_lid}" for one, other in flows]
    return []


def _rates(finding: Finding) -> tuple[float | None, float | None]:
    """Measured and expected. A link that flaps is held against itself between its dips."""
    names = ("dip_busbw", "busbw") if "dip_busbw" in finding.figures else ("busbw", "expected")
    return finding.figures.get(names[0]), finding.figures.get(names[1])


def _may_be_disabled(cable: Cable, topology: Topology) -> bool:
    """A switch that loses its last cable to the others cannot even be told to enable it again."""
    return not cable.to_switch or all(
        (topology.wiring.uplinks.get(switch) or 0) > 1 for switch in (cable.switch, cable.far_name)
    )


def _hex(guid: int) -> str:
    return f"{guid:#018x}"


def _as_text(report: Report, items: list[Item]) -> str:
    lines = [f"Work order for {report.title}: {counted(len(items), 'fault')}", *report.caveats]
    lines.append("busbw has run none of these commands, and never changes a switch.")
    for number, item in enumerate(items, 1):
        lines += ["", f"{number}. {heading(item.finding)}", *(f"   {line}" for line in _lines(item))]
    return "".join(f"{_one_line(line)}\n" for line in lines)


def _lines(item: Item) -> Iterator[str]:
    finding = item.finding
    measured, expected = _rates(finding)
    labels = ("End A:    ", "End B:    ") if len(item.ends) == 2 else ("Switch:   ",)
    yield from (f"{label}{end}" for label, end in zip(labels, item.ends, strict=False))
    if measured and expected:
        yield f"Measured: {figure(measured)} GB/s, against {figure(expected)} expected"
    yield f"Finding:  {finding.summary}"
    yield from (f"Counters: {line}" for line in finding.counters)
    yield f"Action:   {finding.action}"
    is_traced = any(command.startswith("ibtracert") for command in item.confirm)
    steps = {
        _STALE if is_traced else "Confirm it first; these only read.": item.confirm,
        "Drain the node, then disable the port:" if finding.host else "Disable the port:": [item.disable],
        "After the repair, enable it:": [item.enable],
        "Measure it again:": [item.rerun],
    }
    for title, commands in steps.items():
        if any(commands):
            yield title
            yield from (f"    {command}" for command in commands)
    if len(item.ends) == 2 and not item.disable:
        yield "Do not disable the port: this cable is a switch's only link to the others."


def _as_csv(report: Report, items: list[Item]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for number, item in enumerate(items, 1):
        finding, first = item.finding, report.first_trial(item.finding)
        a, b = (*item.ends, End(""), End(""))[:2]
        row = (
            number, finding.cause, finding.host, finding.nic, finding.gpu, *a.cells(), *b.cells(),
            *(rate and float(f"{rate:.4g}") for rate in _rates(finding)), finding.summary, "; ".join(finding.counters),
            finding.action, "; ".join(item.confirm), item.disable, item.enable, item.rerun,
            first.origin.source if first else " ".join(report.sources), finding.domain,
        )  # fmt: skip
        writer.writerow(safe_cell(_one_line(cell)) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
