"""What changed between two runs."""

import json

import pytest

from orchestrator import api
from tests import builders
from tests.analysis.samples import hosts, log_text, of_logs, simulated, sweep


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("before"), simulated())


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_noise_is_no_regression(before, tmp_path, seed):
    comparison = api.compare(before, sweep(tmp_path, simulated(seed=seed)))
    assert comparison.status == "pass"
    assert len(comparison.changes.cells) == 2 * len(before.tables.cells)


def test_a_node_that_slowed_is_named_and_its_repair_is_no_regression(before, tmp_path):
    fault = {"cause": "slow-nvlink", "host": "gpu03", "gpu": 1, "share": 0.8}
    after = sweep(tmp_path, simulated(fault, seed=2))
    for comparison, status, word in (
        (api.compare(before, after), "fail", "regressed"),
        (api.compare(after, before), "pass", "improved"),
    ):
        assert comparison.status == status
        assert comparison.changes.nodes[["hosts", "verdict"]].to_numpy().tolist() == [["gpu03", word]]


def test_a_node_that_no_longer_works_is_a_regression(before, tmp_path):
    comparison = api.compare(
        before, sweep(tmp_path, simulated({"cause": "data-corruption", "host": "gpu03"}))
    )
    assert comparison.status == "fail"
    assert comparison.changes.nodes[["hosts", "verdict"]].to_numpy().tolist() == [["gpu03", "failed"]]


def test_a_fleet_that_slowed_regresses_in_its_cell_and_the_versions_are_shown(tmp_path):
    for name, rate, version in (("old", 370, "2.21.5"), ("new", 340, "2.27.3")):
        of_logs(
            tmp_path / name,
            *(log_text(rate, [host], info=[f"NCCL version {version}+cuda12"]) for host in hosts(4)),
        )
    done = builders.busbw("compare", tmp_path / "old", tmp_path / "new", "--json")
    data = json.loads(done.stdout)
    assert done.returncode == 1
    assert {cell["metric"]: cell["verdict"] for cell in data["cells"]} == {
        "busbw": "regressed",
        "latency": "same",
    }
    assert data["nodes"] == []
    assert data["differences"] == [{"what": "NCCL", "old": "2.21.5", "new": "2.27.3"}]


def test_a_shorter_sweep_is_compared_at_a_size_that_both_have(tmp_path):
    assert (
        api.compare(
            of_logs(tmp_path / "a", log_text(360)), of_logs(tmp_path / "b", log_text(360, top=2**25))
        ).status
        == "pass"
    )


def test_other_nodes_of_the_same_kind_are_compared_by_cell(tmp_path):
    comparison = api.compare(
        of_logs(tmp_path / "a", log_text(370)), of_logs(tmp_path / "b", log_text(330, ["other"]))
    )
    assert comparison.status == "fail"


def test_nothing_in_common_is_no_pass(before, tmp_path):
    of_logs(tmp_path, log_text(360))
    done = builders.busbw("compare", before.runs[0].path, tmp_path)
    assert (done.returncode, done.stdout.split()[0]) == (3, "INCONCLUSIVE")


def test_the_terminal_names_the_test_and_the_setting(before, tmp_path):
    sweep(tmp_path, simulated({"cause": "acs-iommu"}, env={"NCCL_IB_TC": "96", "API_TOKEN": "hunter2"}))
    done = builders.busbw("compare", before.runs[0].path, tmp_path)
    assert (done.returncode, done.stdout.split()[0]) == (1, "REGRESSED")
    assert all(
        words in done.stdout
        for words in ("SIMULATED", "all_reduce on 8 nodes", "NCCL_IB_TC", "new: acs-iommu")
    )
    assert "hunter2" not in done.stdout


def test_one_dip_among_many_nodes_is_unconfirmed(tmp_path):
    old = of_logs(tmp_path / "old", *(log_text(360, [host]) for host in hosts(20)))
    new = of_logs(
        tmp_path / "new", *(log_text(250 if host == "gpu07" else 360, [host]) for host in hosts(20))
    )
    comparison = api.compare(old, new)
    assert comparison.changes.nodes[["hosts", "verdict"]].to_numpy().tolist() == [["gpu07", "unconfirmed"]]
    assert comparison.status == "pass"


NET = "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"


@pytest.mark.parametrize(
    ("pair", "status"),
    [
        (log_text(185, hosts(2)), "pass"),
        (log_text(60, hosts(2), info=[NET]), "fail"),
        (log_text(100, hosts(2), info=[f"{NET}/GDRDMA", "NCCL_IB_TC set by environment to 1"]), "fail"),
        ("all_reduce_perf: error while loading shared libraries: libnccl.so.2\n", "inconclusive"),
        ("", "inconclusive"),
    ],
    ids=["no debug lines", "GDR lost", "a new variable", "crashed", "empty"],
)
def test_a_log_that_got_worse_is_not_taken_for_another_test(tmp_path, pair, status):
    old = of_logs(tmp_path / "old", log_text(360), log_text(185, hosts(2), info=[f"{NET}/GDRDMA"]))
    assert api.compare(old, of_logs(tmp_path / "new", log_text(360), pair)).status == status


@pytest.mark.parametrize(("rate", "status"), [(160, "pass"), (20, "inconclusive")])
def test_a_lone_fall_passes_only_if_it_could_be_a_dip(tmp_path, rate, status):
    def logs(name, alltoall):
        rates = {"all_reduce": 185, "all_gather": 185, "alltoall": alltoall}
        return of_logs(tmp_path / name, *(log_text(rates[each], hosts(2), collective=each) for each in rates))

    assert api.compare(logs("old", 185), logs("new", rate)).status == status
