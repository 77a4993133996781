"""Faults in the fabric: the switches' counters, the work order, the map, and their places in every output."""

import csv
import gzip
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from orchestrator import api
from orchestrator.model import Finding
from orchestrator.report import exports
from orchestrator.report.drawing import style
from orchestrator.report.fabric_map import fabric_maps
from orchestrator.report.pages import write_pages
from orchestrator.report.places import may_be_one, switch_port
from orchestrator.report.work_order import write_work_order
from orchestrator.topology import Port, Topology
from tests.builders import busbw, verdict
from tests.hunt.rehearsal import cluster, fat_tree
from tests.nodes.switch_files import iblinkinfo, ibqueryerrors, saved, up
from tests.report.hunts import bad_cable, hunt
from tests.report.test_outputs import in_browser

FABRIC = Topology(fat_tree())
CABLE, OTHER = ("leaf-0-1:6", "spine-0-0:4"), ("leaf-2-0:7", "spine-0-1:9")
NIC = {"cause": "slow-link", "host": "n0007", "nic": "mlx5_1", "share": 0.5}
SHARED = {"nodes": 24, "per_leaf": 8}
BUSY = ("leaf-0-0:10", "spine-0-0:2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("hunt")
    hunt(path, fat_tree(faults=[bad_cable(*CABLE), NIC]))
    return path


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A node behind the slow cable takes no part."""
    path, inventory = tmp_path_factory.mktemp("shared"), fat_tree(faults=[bad_cable(*BUSY)], **SHARED)
    outcome = hunt(path, inventory.only(inventory.hosts[1:]))
    assert (outcome.verdict.status, outcome.verdict.busy_cables) == ("inconclusive", (BUSY,))
    return path


def order_of(folder):
    with (folder / "work-order.csv").open() as file:
        return {row["cause"]: row for row in csv.DictReader(file)}


def with_findings(outcome, *findings):
    trials = (outcome.measurements[-1].id,)
    own = tuple(replace(finding, trials=trials) for finding in findings)
    return replace(outcome, verdict=replace(outcome.verdict, findings=own))


# Counters


def test_counters_back_the_findings_and_blame_no_other_cable(folder, tmp_path):
    errors = {
        CABLE[1]: {"PortRcvErrors": 200, "PortXmitWait": 9_000_000},
        OTHER[0]: {"SymbolErrorCounter": 4211},
        "leaf-3-0:5": {"PortXmitDiscards": 52},
    }
    (before,) = saved(tmp_path, "before", ibqueryerrors(FABRIC, {CABLE[1]: {"PortRcvErrors": 13}}))
    after = saved(tmp_path, "after", ibqueryerrors(FABRIC, errors), iblinkinfo(FABRIC, {"leaf-1-1:3": up(2)}))
    out, new = tmp_path / "out", "spine-0-0:4 has 187 new receive errors"
    done = busbw(
        "report",
        folder,
        "--counters-before",
        before,
        "--counters",
        after[0],
        "--counters",
        after[1],
        "--out",
        out,
    )
    assert done.returncode == 1 and new in done.stdout
    evidence = {finding["cause"]: finding["evidence"][-1:] for finding in verdict(out)["findings"]}
    assert evidence == {"bad-uplink": [new], "slow-link": ["leaf-1-1:3 runs at 200 Gb/s (2x100), not 400"]}
    assert verdict(out)["advice"][-1] == "leaf-2-0:7 has 4,211 new symbol errors. No finding names its cable."
    assert "discarded" not in done.stdout
    assert all(new in (out / name).read_text() for name in ("work-order.txt", "report.md", "report.html"))


def test_errors_alone_leave_a_pass_a_pass(tmp_path):
    hunt(tmp_path / "hunt", fat_tree())
    before, after = saved(
        tmp_path, "errors", ibqueryerrors(FABRIC), ibqueryerrors(FABRIC, {CABLE[0]: {"LinkDownedCounter": 9}})
    )
    outcome = api.load(tmp_path / "hunt", counters=after, counters_before=before)
    assert outcome.verdict.status == "pass" and "9 new link drops" in outcome.verdict.advice[-1]
    assert not list((tmp_path / "hunt").glob("work-order*"))


@pytest.mark.parametrize(
    ("end", "counter", "compared", "settled"),
    [
        (BUSY[1], "PortRcvErrors", True, True),
        (BUSY[0], None, False, True),
        (BUSY[1], "PortRcvErrors", False, False),
        (BUSY[0], "PortXmitWait", True, False),
        (BUSY[0], "PortXmitDiscards", True, False),
        ("leaf-0-0:11", "PortRcvErrors", True, False),
    ],
    ids=["new errors", "narrow", "old errors", "congestion", "discards", "the next port"],
)
def test_only_damage_on_that_cable_tells_slow_from_busy(shared, tmp_path, end, counter, compared, settled):
    fabric = Topology(fat_tree(**SHARED))
    text = ibqueryerrors(fabric, {end: {counter: 187}}) if counter else iblinkinfo(fabric, {end: up(2)})
    before, after = saved(tmp_path, "counters", ibqueryerrors(fabric), text)
    found = api.load(shared, counters=after, counters_before=[before] * compared).verdict
    assert [(each.cause, each.leaf, each.cable) for each in found.findings] == [
        ("bad-uplink", "leaf-0-0", BUSY)
    ] * settled
    assert bool(found.busy_cables) == any("slow or busy" in doubt for doubt in found.doubts) == (not settled)
    if settled:
        assert found.findings[0].counters and found.findings[0].figures["share"] == pytest.approx(
            0.4, abs=0.03
        )


def test_counters_need_a_later_reading_and_the_cables(folder, tmp_path):
    (clean,) = saved(tmp_path, "clean", ibqueryerrors(FABRIC))
    with pytest.raises(api.InputError, match="Add --counters"):
        api.load(folder, counters_before=clean)
    hunt(tmp_path / "hunt", cluster(4))
    with pytest.raises(api.InputError, match="which this run lacks"):
        api.load(tmp_path / "hunt", counters=clean)


# The work order


def test_the_order_has_both_ends_and_a_trace_that_takes_the_cable(folder):
    order, text = order_of(folder), (folder / "work-order.txt").read_text()
    row, guid = order["bad-uplink"], f"{FABRIC.guid_of['leaf-0-1']:#018x}"
    assert tuple(f"{row[f'{end}_name']}:{row[f'{end}_port']}" for end in "ab") == CABLE
    assert (row["a_guid"], int(row["b_guid"], 16)) == (guid, FABRIC.guid_of["spine-0-0"])
    assert float(row["measured_gbs"]) / float(row["expected_gbs"]) == pytest.approx(0.4, abs=0.03)
    assert (row["disable"], row["source"]) == (f"# SIMULATED: ibportstate -G {guid} 6 disable", "simulated")
    tool, *lids = row["confirm"].split("; ")[0].split()
    port_at = {str(cable.far_lid): port for port, cable in FABRIC.wiring.adapters.items()}
    route = FABRIC.route(FABRIC.leaf_of[port_at[lids[0]]], port_at[lids[1]])
    assert tool == "ibtracert" and set(map(str, route)) & set(CABLE)
    assert text.splitlines()[1].startswith("SIMULATED") and text.index("ibtracert") < text.index(
        row["disable"]
    )
    nic = order["slow-link"]
    assert (nic["a_name"], nic["a_port"], nic["b_name"]) == ("leaf-1-1", "3", "n0007 mlx5_1")
    assert int(nic["b_guid"], 16) == FABRIC.wiring.adapters[Port("n0007", "mlx5_1")].far_guid
    assert nic["disable"].endswith(f"{nic['a_guid']} 3 disable")


def test_a_switchs_last_cable_and_a_whole_switch_are_never_disabled(tmp_path):
    outcome = hunt(tmp_path, fat_tree(nodes=8, nics=1, spines=1, uplinks=1, adaptive_routing=False))
    cable = Finding("bad-uplink", "", "", cable=("leaf-0-0:5", "spine-0-0:1"))
    write_work_order(
        with_findings(outcome, cable, Finding("slow-switch", "", "", switch="spine-0-0")), tmp_path
    )
    assert [(bool(row["a_guid"]), row["disable"]) for row in order_of(tmp_path).values()] == [(True, "")] * 2
    assert "only link" in (tmp_path / "work-order.txt").read_text()
    write_work_order(with_findings(outcome), tmp_path)
    assert not list(tmp_path.glob("work-order*"))


def test_a_flap_is_ordered_by_its_dips(folder, tmp_path):
    flap = Finding("link-flap", "", "", "n0007", "mlx5_1", figures={"busbw": 48.0, "dip_busbw": 12.0})
    write_work_order(with_findings(api.load(folder), flap), tmp_path)
    assert "12 GB/s, against 48 expected" in (tmp_path / "work-order.txt").read_text()


def test_a_switchs_name_stays_text(tmp_path):
    name, inventory = "=cmd|$(id);`x` <b>", fat_tree()
    text = gzip.decompress(Path(inventory.fabric.ibnetdiscover).read_bytes()).decode()
    (tmp_path / "fabric.txt").write_text(text.replace("spine-0-0", f"{name}\x07"))
    renamed = fat_tree(faults=[bad_cable(CABLE[0], f"{name}:4")]).with_files(
        lambda key, path: tmp_path / "fabric.txt" if key == "ibnetdiscover" else path
    )
    api.save(hunt(tmp_path / "hunt", renamed), tmp_path / "out")
    row = order_of(tmp_path / "out")["bad-uplink"]
    assert row["a_name"] == f"'{name}"
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in row.values())
    assert not any("cmd" in row[column] for column in ("confirm", "disable", "enable", "rerun"))
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


# Places


def test_two_cables_of_a_leaf_stay_two_in_every_output_and_one_of_two_runs_is_one(tmp_path):
    cables = [CABLE, ("leaf-0-1:7", "spine-0-1:3")]
    hunt(tmp_path / "first", fat_tree(faults=[bad_cable(*cable) for cable in cables]))
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    outcome = api.load(tmp_path / "first", tmp_path / "second")
    assert sorted(finding.cable for finding in outcome.verdict.findings) == cables
    for form in (exports.prometheus, exports.junit):
        assert all(form(outcome).count(f'{one} to {other}"') == 1 for one, other in cables)
    assert outcome.coverage["leaves"].exercised == outcome.coverage["uplinks"].total == 8


def test_a_cable_is_no_news_where_its_leaf_was_known():
    leaf = Finding("bad-uplink", "", "", leaf="leaf-0-1")
    cable, other = replace(leaf, cable=CABLE), replace(leaf, cable=("leaf-0-1:7", "spine-0-1:3"))
    assert may_be_one(cable, leaf) and may_be_one(leaf, cable) and not may_be_one(cable, other)
    spine = Finding("slow-switch", "", "", switch="spine-0-0")
    assert not may_be_one(spine, replace(spine, switch="spine-0-1"))


# The map


def labels(outcome):
    with style():
        return [list(ElementTree.fromstring(chart.svg).itertext()) for chart in fabric_maps(outcome)]


def test_the_map_names_a_small_fabrics_switches_and_lists_its_faults(folder, shared):
    (texts,) = labels(api.load(folder))
    assert {"The fabric by tier (simulated)", "8 leaves", "2 spines", *FABRIC.tier} <= set(texts)
    assert any(text.startswith("bad-uplink leaf-0-1:6 to spine-0-0:4: 4") for text in texts)
    assert "slow or busy" in labels(api.load(shared))[0] and "slow or busy" not in texts


def test_no_labels_overlap_on_the_switches_of_1024_nodes_with_many_faults_side_by_side(folder, tmp_path):
    # Those switches, with fewer nodes on each leaf, whose tables are quicker to make.
    shape = {
        "nodes": 32,
        "nics": 8,
        "per_leaf": 1,
        "uplinks": 32,
        "spines": 32,
        "units_per_pod": 8,
        "cores": 128,
    }
    large = Topology(fat_tree(tables=False, **shape))
    ends = [switch_port(f"leaf-0-0:{port}") for port in range(2, 22)]
    cables = (Finding("bad-uplink", "", "", cable=(str(end), str(large.peer[end]))) for end in ends)
    outcome = with_findings(api.load(folder), Finding("slow-switch", "", "", switch="core-127"), *cables)
    outcome.measurements[-1].origin.traffic.topology = large  # a hunt of that size takes too long for a test
    (texts,) = labels(outcome)
    assert {"256 leaves", "128 spines", "128 cores", "and 9 more, without a number"} <= set(texts)
    write_pages(outcome, tmp_path)
    (tmp_path / "browser").mkdir()
    assert in_browser(tmp_path / "report.html", tmp_path / "browser")["clashes"] == []
