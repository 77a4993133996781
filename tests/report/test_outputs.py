"""The files and the screen that a report is drawn on."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from orchestrator import api, report, runner
from orchestrator.config.hostlist import expand
from orchestrator.config.loading import load_suite
from orchestrator.model import Round, Sizes, Step, Trial
from orchestrator.runner import control
from orchestrator.store import Run, Setup
from tests import builders
from tests.analysis.samples import hosts, log_text, of_logs, simulated, sweep

FAULT = {"cause": "slow-nvlink", "host": "gpu03", "gpu": 1, "share": 0.6}
NASTY = '=1+1 <script>alert("x")</script> [bold]$\\frac$|`'
SECRET = "hunter2"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    sweep(path, simulated(FAULT, name=NASTY, env={"API_TOKEN": SECRET, "NCCL_IB_TC": "96"}), draw=True)
    return path


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def test_verdict_json_follows_the_contract(folder):
    verdict = builders.verdict(folder)
    (finding,) = verdict["findings"]
    assert (verdict["status"], verdict["simulated"]) == ("fail", True)
    assert {key: finding[key] for key in ("cause", "host", "nic", "gpu", "leaf") if key in finding} == {
        "cause": "slow-nvlink",
        "host": "gpu03",
    }
    assert finding["figures"]["busbw"] < finding["figures"]["expected"]
    assert finding["rerun"].endswith(f"{finding['trials'][0]}.sh")
    assert verdict["nodes"]["bad"] == "gpu03"
    assert set(expand(verdict["nodes"]["good"])) == set(hosts(8)) - {"gpu03"}


def test_results_csv_has_a_row_for_each_trial_and_size(folder):
    rows = list(csv.DictReader((folder / "results.csv").read_text().splitlines()))
    logged = [
        line
        for log in folder.glob("rounds/*/*.log")
        for line in log.read_text().splitlines()
        if " float " in line
    ]
    assert len(rows) == len(logged)
    assert {(row["nodes"], row["gpus"], row["gdr"]) for row in rows} == {
        ("1", "8", ""),
        *((nodes, "8", gdr) for nodes in "248" for gdr in ("on", "off")),
    }
    last = rows[-1]
    (log,) = folder.glob(f"rounds/*/{last['trial']}.log")
    cells = [line for line in log.read_text().splitlines() if " float " in line][-1].split()
    assert (last["size_bytes"], float(last["busbw"]), last["simulated"]) == (
        cells[0],
        float(cells[7]),
        "true",
    )


def test_the_terminal_gives_the_verdict_first_on_one_screen(folder, capsys):
    report.show(api.load(folder))
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith(f"FAIL {NASTY}") and lines[1].startswith("SIMULATED")
    assert len(lines) <= 24
    assert [line.split()[0] for line in lines if re.match(r"\s+\d+\s+8 ", line)] == ["1", "2", "4", "8"]


def test_markdown_has_its_plots_and_keeps_text_as_text(folder):
    page = (folder / "report.md").read_text()
    plots = re.findall(r"\]\((report\.plots/\S+)\)", page)
    assert len(plots) == 6
    for plot in plots:
        assert "simulated" in "".join(ElementTree.parse(folder / plot).getroot().itertext())
    assert "<script>" not in page and r"\<script\>" in page
    assert "NCCL_NET_GDR_LEVEL=LOC" in page


def test_no_output_holds_other_variables(folder, tmp_path):
    suite = {"nodes": [1], "env": {"SITE_KEY": [SECRET, "other"]}}
    sweep(tmp_path / "axis", simulated(), suite)
    out = tmp_path / "out"
    outcome = api.load(folder, tmp_path / "axis")
    api.save(outcome, out, junit=out / "junit.xml", prometheus=out / "busbw.prom")
    assert outcome.tables.cells["env"].nunique() == 3
    assert not [path for path, (data, _) in contents(out).items() if SECRET.encode() in data]
    assert "NCCL_IB_TC" in (out / "report.html").read_text()


def test_a_hostile_log_stays_text_everywhere(tmp_path, capsys):
    inventory = builders.write(
        tmp_path / "cluster.yaml", {"nodes": [{"hosts": "a,b", "gpu": NASTY, "gpus": 8}]}
    )
    setting = [f"NCCL_IB_HCA set by environment to {NASTY}\x07"]
    texts = [log_text(rate, [host], info=setting) for host, rate in (("a", 30), ("b", 100), ("@sum", 370))]
    outcome, out = of_logs(tmp_path / "logs", *texts, inventory=inventory), tmp_path / "out"
    api.save(outcome, out, junit=out / "junit.xml", prometheus=out / "busbw.prom")
    report.show(outcome)
    assert "\x07" not in capsys.readouterr().out
    assert "<script" not in (out / "report.html").read_text()
    plots = [ElementTree.parse(plot).getroot() for plot in sorted(out.glob("report.plots/*.svg"))]
    assert NASTY in "".join(plots[0].itertext())
    cells = [cell for row in csv.reader((out / "results.csv").read_text().splitlines()) for cell in row]
    assert "'@sum" in cells and not any(cell.startswith(("=", "@", "+")) for cell in cells)
    sample = r'busbw_\w+\{(\w+="([^"\\]|\\["\\n])*",?)+\} [\d.e+-]+'
    lines = [line for line in (out / "busbw.prom").read_text().splitlines() if not line.startswith("#")]
    assert all(re.fullmatch(sample, line) for line in lines)
    assert len({line.rpartition(" ")[0] for line in lines}) == len(lines)
    assert ElementTree.parse(out / "junit.xml").getroot().get("failures") == "1"


def test_report_reads_a_moved_folder_and_changes_nothing(folder, tmp_path):
    moved = shutil.copytree(folder, tmp_path / "moved")
    was = contents(moved)
    junit, metrics = tmp_path / "junit.xml", tmp_path / "busbw.prom"
    done = builders.busbw(
        "report", moved, "--out", tmp_path / "out", "--junit", junit, "--prometheus", metrics
    )
    assert done.returncode == 1
    assert contents(moved) == was
    assert (tmp_path / "out/results.csv").read_text() == (folder / "results.csv").read_text()
    assert str(moved) in builders.verdict(tmp_path / "out")["findings"][0]["rerun"]
    suite = ElementTree.parse(junit).getroot()
    assert (suite.get("tests"), suite.find("*[failure]").get("name")) == ("8", "slow-nvlink gpu03")
    assert re.search(r'busbw_status\{.*source="simulated",status="fail"\} 1\n', metrics.read_text())


def test_a_report_never_overwrites_a_run_a_log_or_a_strangers_file(folder, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    logs = of_logs(tmp_path / "logs", log_text(360))
    was = contents(folder) | contents(tmp_path)
    for place in (
        {"folder": folder},
        {"folder": tmp_path},
        {"junit": tmp_path / "logs/0.log"},
        {"prometheus": folder / "run.json"},
    ):
        with pytest.raises(api.InputError, match="Choose another"):
            api.save(logs, **place)
    assert contents(folder) | contents(tmp_path) == was


def test_a_report_beside_its_logs_can_be_made_again(tmp_path):
    api.save(of_logs(tmp_path, log_text(360)), tmp_path)
    again = api.load(tmp_path)
    api.save(again, tmp_path)
    assert (len(again.measurements), builders.verdict(tmp_path)["status"]) == (1, "pass")


def test_bad_input_is_a_message(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for arguments, words in (
        ([tmp_path / "missing"], "no such file"),
        ([tmp_path], "no output of nccl-tests"),
        ([tmp_path, "--collective", "allredce"], "all_reduce"),
    ):
        done = builders.busbw("report", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert words in done.stderr


@pytest.mark.parametrize("names", [["here"], ["a", "b"]])
def test_host_memory_is_never_shown_as_gpu_figures_nor_one_machine_as_a_network(tmp_path, names):
    nodes = [{"hosts": names, "gpu": "H100-SXM", "gpus": 8, "nic_gbps": 400}]
    inventory = builders.Inventory.model_validate({"launcher": "local", "nodes": nodes})
    run = Run.create(tmp_path, Setup(kind="run", inventory=inventory, engine="probe-host"))
    trial = Trial("r1t1", "all_reduce", tuple(names), (0, 1), Sizes(8, 2**24))
    round_ = Round(1, "test", (trial,), 10)
    run.begin(round_)
    text = log_text(0.05, ["here"], trial.ranks, top=2**24)
    run.log_file("r1t1").write_text(f"# busbw {json.dumps({'engine': 'probe-host'})}\n{text}")
    run.commit(round_, {"r1t1": Step(0, 1)})
    run.update(finished=True)
    outcome = report.of_run(run)
    assert outcome.verdict.status == "pass"
    assert outcome.results[["gpus", "ranks"]].drop_duplicates().to_numpy().tolist() == [[0, trial.ranks]]
    assert [text.partition(":")[0] for text in outcome.caveats] == ["HOST MEMORY", "ONE MACHINE"][
        : len(names)
    ]
    assert outcome.nodes.good == ({"here"} if names == ["here"] else set())


def test_the_verdict_needs_neither_pandas_nor_matplotlib_and_the_api_loads_late(folder, tmp_path):
    script = f"""
import sys, pathlib, orchestrator
assert "pydantic" not in sys.modules
from orchestrator import report, store
report.write_verdict(report.of_run(store.Run.open(pathlib.Path({str(folder)!r}))), pathlib.Path("v.json"))
assert not {{"pandas", "matplotlib"}} & set(sys.modules)
print(orchestrator.load({str(folder)!r}).verdict.status)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.stdout == "fail\n", done.stderr


# Puts each chart into the page, so that the browser can measure its labels.
MEASURE = """
const report = document.querySelector("iframe");
report.onload = () => {
  const images = [...report.contentDocument.images], clashes = [];
  for (const image of images) {
    const holder = document.body.appendChild(document.createElement("div"));
    holder.innerHTML = new TextDecoder().decode(Uint8Array.from(atob(image.src.split(",")[1]), c => c.charCodeAt(0)));
    const frame = holder.querySelector("svg").getBoundingClientRect();
    const labels = [...holder.querySelectorAll("text")].map(text => [text.textContent, text.getBoundingClientRect()]);
    labels.forEach(([text, a], index) => {
      if (a.left < frame.left || a.right > frame.right || a.bottom > frame.bottom + 1) clashes.push(text);
      for (const [other, b] of labels.slice(0, index))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
          clashes.push(text + " / " + other);
    });
    holder.remove();
  }
  const page = report.contentDocument;
  document.body.textContent = JSON.stringify({
    heading: page.querySelector("h1").textContent, drawn: images.map(image => image.naturalWidth > 0), clashes,
    outside: page.querySelectorAll("script, link, [href], [src]:not([src^='data:'])").length,
  });
};
report.src = "report.html";
"""


def in_browser(page, scratch):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    shutil.copy(page, scratch / "report.html")  # alone, as it would reach a vendor
    (scratch / "measure.html").write_text(f"<body><iframe></iframe><script>{MEASURE}</script>")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [chromium or "chromium", *flags.split(), f"--user-data-dir={scratch / 'profile'}"]
    done = subprocess.run(
        [*command, (scratch / "measure.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    parser, texts = HTMLParser(), []
    parser.handle_data = texts.append
    parser.feed(done.stdout)
    return json.loads("".join(texts))


def test_a_browser_draws_the_page_offline_with_no_labels_that_overlap(folder, tmp_path):
    seen = in_browser(folder / "report.html", tmp_path)
    assert seen == {"heading": f"FAIL {NASTY}", "drawn": [True] * 6, "clashes": [], "outside": 0}


@pytest.mark.parametrize("suite", ["smoke", None])
def test_a_run_that_measured_nothing_still_has_a_whole_report(tmp_path, suite):
    run = runner.create(simulated(), tmp_path / "run", suite and load_suite(suite))
    outcome, out = api.load(run.path), tmp_path / "out"
    api.save(outcome, out, junit=out / "junit.xml", prometheus=out / "busbw.prom")
    report.show(outcome)
    verdict = builders.verdict(out)
    assert (verdict["status"], verdict["nodes"]["untested"]) == ("inconclusive", "gpu[01-08]")
    assert "SIMULATED" in (out / "report.html").read_text()
    assert outcome.results.empty and outcome.tables.scaling.empty and outcome.tables.contrasts.empty
    assert api.compare(outcome, outcome).status == "inconclusive"


def test_a_hunts_report_has_the_hunts_findings_and_its_map(tmp_path):
    inventory = simulated({"cause": "slow-link", "host": "gpu03", "nic": "mlx5_1", "share": 0.5})
    outcome = control.start(runner.create(inventory, tmp_path))
    (finding,) = builders.verdict(tmp_path)["findings"]
    assert (finding["cause"], finding["host"], finding["nic"]) == ("slow-link", "gpu03", "mlx5_1")
    assert (outcome.nodes.bad, len(outcome.nodes.good)) == ({"gpu03"}, 7)
    assert re.findall(r"\| (gpu\d+) \| (\w+) 5\d% \|", (tmp_path / "report.md").read_text()) == [
        ("gpu03", "mlx5_1")
    ]
