"""JUnit XML for a CI server, and a textfile for Prometheus's node exporter."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import isnan
from xml.etree import ElementTree

from orchestrator.analysis.measurements import Cell
from orchestrator.model import EXIT_CODES
from orchestrator.report.data import Report
from orchestrator.report.places import PLACE_KEYS, place
from orchestrator.report.summary import printable

Sample = tuple[Mapping[str, object], float]
_OF_CELLS = {
    "busbw": ("bandwidth_bytes_per_second", 1e9, "Median bus bandwidth at the plateau"),
    "busbw_min": ("lowest_bandwidth_bytes_per_second", 1e9, "Bus bandwidth of the slowest trial"),
    "expected_low": ("expected_bandwidth_bytes_per_second", 1e9, "The least that healthy hardware gives"),
    "latency_us": ("latency_seconds", 1e-6, "Median time of a small message"),
    "failed": ("failed_trials", 1, "Trials that did not run as planned"),
}


def junit(report: Report) -> str:
    """A failure for each finding, an error for each doubt, and a case for each good or untested node."""
    name = " ".join(["busbw", report.title, *(f"({source})" for source in report.sources if source != "gpu")])
    suite = ElementTree.Element("testsuite", name=printable(name))

    def case(group: str, name: str, outcome: str = "", message: str = "", text: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=f"busbw.{group}", name=printable(name))
        if outcome:
            ElementTree.SubElement(element, outcome, message=printable(message)).text = printable(text)

    for finding in report.verdict.findings:
        details = "\n".join([finding.action, *finding.evidence])
        case("findings", f"{finding.cause} {place(finding)}".strip(), "failure", finding.summary, details)
    for number, doubt in enumerate(report.verdict.doubts, 1):
        case("doubts", f"open question {number}", "error", doubt)
    if report.verdict.status == "pass":
        case("verdict", "no fault found")
    for state, outcome in (("good", ""), ("undecided", "skipped"), ("untested", "skipped")):
        for host in sorted(getattr(report.nodes, state)):
            case("nodes", host, outcome, state)
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    ElementTree.indent(suite)
    return ElementTree.tostring(suite, "unicode") + "\n"


def prometheus(report: Report) -> str:
    common = {"cluster": report.title, "source": ",".join(report.sources)}
    lines = []
    for name, meaning, samples in _metrics(report):
        lines += [f"# HELP busbw_{name} {meaning}.", f"# TYPE busbw_{name} gauge"]
        lines += [
            f"busbw_{name}{{{_labels(common | dict(labels))}}} {value:.10g}" for labels, value in samples
        ]
    return "\n".join(lines) + "\n"


def _metrics(report: Report) -> Iterator[tuple[str, str, list[Sample]]]:
    verdict = report.verdict
    yield "status", "1 for the verdict", [({"status": each}, each == verdict.status) for each in EXIT_CODES]
    keys = ("cause", *PLACE_KEYS)
    places = Counter(
        tuple(place(finding) if key == "cable" and finding.cable else getattr(finding, key) for key in keys)
        for finding in verdict.findings
    )
    yield (
        "findings",
        "Faults by cause and place",
        [(dict(zip(keys, at, strict=True)), n) for at, n in places.items()],
    )
    yield (
        "nodes",
        "Nodes by state",
        [({"state": state}, len(hosts)) for state, hosts in vars(report.nodes).items()],
    )
    cells = report.tables.cells.to_dict("records")
    for column, (name, scale, meaning) in _OF_CELLS.items():
        known = (row for row in cells if not isnan(row[column]))
        yield name, meaning, [({key: row[key] for key in Cell._fields}, row[column] * scale) for row in known]


def _labels(labels: Mapping[str, object]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    texts = {name: printable(str(value)) for name, value in labels.items() if value not in (None, "")}
    return ",".join(f'{name}="{text.translate(escapes)}"' for name, text in texts.items())
