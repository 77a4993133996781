"""report.md with its plots, and report.html, which is one file that needs no network."""

import re
from base64 import b64encode
from pathlib import Path

import jinja2

from orchestrator.report.conclusion import conclusion
from orchestrator.report.data import Report
from orchestrator.report.drawing import style
from orchestrator.report.places import heading
from orchestrator.report.sections import sections
from orchestrator.report.summary import printable
from orchestrator.store import write_atomically

MOST_FINDINGS = 200
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


def write_pages(report: Report, folder: Path) -> None:
    with style():
        body = sections(report)
    charts = [chart for section in body for chart in section.charts]
    files = {chart: f"report.plots/{number:02}.svg" for number, chart in enumerate(charts, 1)}
    for stale in folder.glob("report.plots/[0-9][0-9].svg"):
        stale.unlink()
    for chart, name in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(chart.svg, encoding="utf-8")
    context = {
        "report": report,
        "verdict": report.verdict,
        "findings": report.verdict.findings[:MOST_FINDINGS],
        "conclusion": conclusion(report),
        "sections": body,
        "heading": heading,
        "file_of": files.get,
        "data_of": lambda chart: b64encode(chart.svg.encode()).decode(),
    }
    for name, environment in (("report.md", _MARKDOWN), ("report.html", _HTML)):
        write_atomically(folder / name, environment.get_template(f"{name}.j2").render(context))


def _as_markdown(value: object) -> str:
    """Every value is escaped, so no template can forget to."""
    if isinstance(value, _Verbatim):
        return value
    return _MARKUP.sub(r"\\\g<0>", _one_line(value))


class _Verbatim(str):
    """For an indented line of code, where Markdown has no escapes."""


def _one_line(value: object) -> str:
    return printable(str(value)).replace("\n", " ")


_HTML = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else _one_line(value),
)
_MARKDOWN = _HTML.overlay(autoescape=False, finalize=_as_markdown)
_MARKDOWN.filters["code"] = lambda text: _Verbatim(_one_line(text))
