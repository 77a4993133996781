"""The body of a report."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis import parts
from orchestrator.analysis.expected import TOLERANCE
from orchestrator.analysis.measurements import Cell
from orchestrator.config.hostlist import fold
from orchestrator.report import maps, provenance
from orchestrator.report.data import Report
from orchestrator.report.fabric_map import fabric_maps
from orchestrator.report.section import MOST_ROWS, Section, capped, title_of
from orchestrator.report.summary import PART_NAMES, by_scale
from orchestrator.wording import counted, hostlist

STANDS_OUT = 0.93
_WORST_SHOWN = 20
_MAP_TEXT = (
    "Each square is the best ring through that part, against like nodes and the hardware. A sweep uses all "
    "NICs at once, so it shades whole nodes, and the partners of a slow one; a hunt tells them apart."
)


def sections(report: Report) -> list[Section]:
    every = [Section("The fabric", charts=list(fabric_maps(report))), _parts(report)]
    if any(each.curve for each in report.sweeps.measurements):
        from orchestrator.report.sweep_sections import sweep_sections  # a hunt is spared pandas

        every = [*sweep_sections(report.sweeps), *every]
    rest = (_hunted, _expectations, _failures, _coverage, _environment, _commands)
    every += (build(report) for build in rest)
    return [
        section for section in every if section.text or section.charts or section.tables or section.details
    ]


def _parts(report: Report) -> Section:
    shares, pairs = parts.shares(report.measurements), parts.gpu_pairs(report.measurements)
    drawn = list(maps.node_maps(report, shares))
    mapped = bool(drawn)
    if pairs:
        host = min(pairs, key=lambda host: min(pairs[host].values()))
        among = f", which has the slowest pair of {len(pairs):,} nodes" if len(pairs) > 1 else ""
        source = " (simulated)" if "simulated" in report.sources else ""
        drawn.append(maps.pair_matrix(host, pairs[host], among + source))
    return Section(
        "Nodes, NICs and GPU pairs",
        _MAP_TEXT if mapped else "",
        drawn,
        capped("The lowest", ("node", "parts, as a share of normal"), _lowest(shares)),
    )


def _lowest(shares: dict[str, dict[str, float]]) -> list[tuple[str, str]]:
    low: dict[str, dict[str, float]] = {}
    for part, by_host in sorted(shares.items()):
        for host, share in by_host.items():
            if share < STANDS_OUT:
                low.setdefault(host, {})[part] = share
    worst = sorted(low, key=lambda host: (min(low[host].values()), host))[:_WORST_SHOWN]
    return [(host, ", ".join(f"{part} {share:.0%}" for part, share in low[host].items())) for host in worst]


def _hunted(report: Report) -> Section:
    trials = [each for each in report.measurements if each.origin.hunt]
    return Section("What the hunt measured", tables=list(by_scale(replace(report, measurements=trials))))


def _expectations(report: Report) -> Section:
    tests: dict[tuple[str, str], list[Cell]] = {}
    for cell, like in report.cells.items():
        expected = like[len(like) // 2].expected
        tests.setdefault((str(expected), expected.arithmetic), []).append(cell)
    rows = [
        (title_of(report, cells[0]) + (f" and {len(cells) - 1} more" if cells[1:] else ""), *expected)
        for expected, cells in tests.items()
    ]
    text = f"Rates are GB/s in one direction. A sweep calls a plateau slow {TOLERANCE:.0%} below its range."
    return Section(
        "What to expect",
        text if rows else "",
        details=capped("The arithmetic", ("test", "expected", "from"), rows),
    )


def _failures(report: Report) -> Section:
    failed = [(each, each.result.flaw) for each in report.measurements if each.result.flaw]
    rows = [(each.id, str(each.cell), hostlist(each.hosts), flaw.text) for each, flaw in failed[:MOST_ROWS]]
    caption = f"{counted(len(failed), 'trial')} did not run as planned, and gave no figure"
    return Section(
        "Failed trials", details=capped(caption, ("trial", "test", "nodes", "what went wrong"), rows)
    )


def _coverage(report: Report) -> Section:
    covered = [
        (PART_NAMES[name], f"{each.exercised:,} of {each.total:,}", _first_few(each.missing))
        for name, each in report.coverage.items()
    ]
    lists = [(name, f"{len(hosts):,}", fold(hosts)) for name, hosts in vars(report.nodes).items() if hosts]
    tables = capped("Parts", ("part", "exercised", "not exercised"), covered)
    return Section("Coverage", tables=tables + capped("Nodes", ("nodes", "count", "hostlist"), lists))


def _first_few(names: Sequence[str]) -> str:
    return "; ".join(names[:_WORST_SHOWN]) + ("; and more in verdict.json" if names[_WORST_SHOWN:] else "")


def _environment(report: Report) -> Section:
    rows = [("run", f"{run.path.name}, a {run.setup.kind} of {run.setup.created}", "") for run in report.runs]
    for fact, values in provenance.environment(report).items():
        rows += [(fact, value, hosts) for value, hosts in values.items()]
    return Section("Environment", tables=capped("", ("what", "value", "on"), rows))


def _commands(report: Report) -> Section:
    rows = [
        (title_of(report, cell), command, str(first.script.relative_to(first.origin.run.path.parent)))
        for cell, (first, *_) in report.cells.items()
        if first.script and first.origin.run and (command := provenance.command(first))
    ]
    return Section(
        "Commands", details=capped("The first trial of each test", ("test", "each rank ran", "script"), rows)
    )
