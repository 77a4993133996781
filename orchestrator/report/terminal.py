"""The verdict first, and all on one screen."""

from collections.abc import Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from orchestrator.report.data import Report
from orchestrator.report.places import heading
from orchestrator.report.summary import PART_NAMES, Table, by_scale, printable
from orchestrator.report.work_order import TEXT_FILE
from orchestrator.wording import hostlist

MOST_FINDINGS = 5
MOST_REMARKS = 3
MOST_ROWS = 16
STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def line(label: str, text: str, style: str = "bold") -> Text:
    return Text.assemble((printable(label), style), printable(text))


def print_all(parts: Iterator[RenderableType]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 200)
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))


def print_report(report: Report) -> None:
    print_all(_parts(report))


def _parts(report: Report) -> Iterator[RenderableType]:
    verdict = report.verdict
    yield line(verdict.status.upper(), f" {report.title}: {report.headline}", STYLES[verdict.status])
    yield from (line(caveat, "", "bold magenta") for caveat in report.caveats)
    for finding in verdict.findings[:MOST_FINDINGS]:
        yield line(f"  {heading(finding)}", f": {finding.summary}", "red")
        if finding.counters:
            yield line("    Counters: ", "; ".join(finding.counters[:MOST_REMARKS]))
        if len(verdict.findings) <= MOST_REMARKS:
            yield line("", f"    {finding.action}")
    yield from _more(len(verdict.findings) - MOST_FINDINGS)
    for label, remarks in (("  open: ", verdict.doubts), ("  note: ", verdict.advice)):
        yield from (line(label, remark, "yellow") for remark in remarks[:MOST_REMARKS])
        yield from _more(len(remarks) - MOST_REMARKS)
    yield from _tables(report.sweeps)
    yield from _closing(report)


def _more(left_out: int) -> Iterator[Text]:
    if left_out > 0:
        yield line("", f"  and {left_out:,} more, in the full report")


def _tables(report: Report) -> Iterator[RenderableType]:
    room, left_out = MOST_ROWS, 0
    for table in by_scale(report):
        rows = table.rows[: max(room, 0)]
        left_out += len(table.rows) - len(rows)
        if rows:
            room -= len(rows) + 3
            yield from table_parts(table._replace(rows=rows))
    yield from _more(left_out)


def table_parts(table: Table) -> Iterator[RenderableType]:
    yield line(f"\n{table.caption}", "")
    grid = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1)
    )
    for name in table.header:
        grid.add_column(Text(printable(name)), justify="right", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    yield grid
    if table.note:
        yield line(table.note, "", "dim")


def _closing(report: Report) -> Iterator[Text]:
    covered = ", ".join(
        f"{parts.exercised:,}/{parts.total:,} {PART_NAMES[name]}" for name, parts in report.coverage.items()
    )
    if covered:
        yield line("\nExercised: ", covered)
    if report.verdict.status != "pass":
        lists = (f"{name} {hostlist(hosts)}" for name, hosts in vars(report.nodes).items() if hosts)
        yield line("Nodes: ", "; ".join(lists) or "none named")
    findings, order = (
        report.verdict.findings,
        report.runs[0].path / TEXT_FILE if len(report.runs) == 1 else None,
    )
    # A run's own order was written without the counters.
    in_fabric = any(each.cable or each.switch or each.switch_port for each in findings)
    if order and in_fabric and order.is_file() and not any(each.counters for each in findings):
        yield line("Work order: ", str(order))
    if report.next_command:
        yield line("Next: ", report.next_command)
