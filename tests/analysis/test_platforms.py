"""Logs and sweeps of NVL72 racks, several ports for each GPU, EFA, AMD and SHARP."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.config.hardware import gpu_model
from tests import builders
from tests.analysis.samples import GIB, H100, hosts, log_text, of_logs, sweep
from tests.hunt.rehearsal import cluster

GB300, MI300X = "NVIDIA GB300", "AMD Instinct MI300X"
NVLINK, NICS = (
    "Channel 00/0 : 0[0] -> 4[0] via P2P/MNNVL",
    "Channel 00/0 : 0[0] -> 4[0] [send] via NET/IB/0/GDRDMA",
)
RING = "NCCL_ALGO set by environment to Ring"
CLIQUE = "MNNVL 1 cliqueId 7ffe cliqueSize 72 cliqueRank 0"
LADDER = {"sizes": {"min": "2G", "max": "8G"}, "iters": 5}


def stated(tmp_path, name, gpus, nodes, nics, gbps, per_domain=0):
    names = hosts(nodes)
    kind = {"hosts": names, "gpu": name, "gpus": gpus, "nic_gbps": gbps}
    starts = range(0, nodes, per_domain) if per_domain else ()
    return builders.write(tmp_path / "cluster.yaml", {
        "nodes": [kind | {"nics": [f"mlx5_{index}" for index in range(nics)]}],
        "fabric": {"nvlink_domains": [{"name": f"r{n}", "hosts": names[n : n + per_domain]} for n in starts]},
    })  # fmt: skip


@pytest.mark.parametrize(
    ("name", "gpus", "nodes", "nics", "gbps", "info", "top", "busbw"),
    [
        (GB300, 4, 2, 4, 800, [NVLINK], 1, 721),
        (GB300, 4, 2, 4, 800, [NVLINK], 16, 839),
        (GB300, 4, 36, 8, 400, [CLIQUE, NVLINK, NICS], 16, 826),
        (GB300, 4, 72, 8, 400, [CLIQUE, NVLINK, NICS], 16, 643),
        ("NVIDIA GB200", 4, 360, 4, 400, [CLIQUE, NVLINK, NICS], 8, 381),
        (H100, 1, 2, 8, 400, [RING, NICS], 8, 46),
        (H100, 1, 2, 8, 400, [RING, NICS], 8, 48),
        ("NVIDIA A100-SXM4-80GB", 8, 2, 16, 100, [NICS], 8, 189.6),
        (H100, 8, 2, 8, 200, [NICS], 16, 318),
        (H100, 8, 3, 8, 200, [NICS], 16, 184),
        ("NVIDIA A100-SXM4-80GB", 8, 1, 8, 200, [], 16, 228),
        (H100, 8, 1, 8, 400, [], 16, 460),
        ("NVIDIA H200", 8, 1, 8, 400, [], 16, 431),
        (MI300X, 8, 1, 8, 400, [], 16, 314),
        (MI300X, 8, 2, 8, 400, [NICS], 8, 357),
    ],
)
def test_published_figures_are_healthy_and_a_third_of_them_is_not(
    tmp_path, name, gpus, nodes, nics, gbps, info, top, busbw
):
    inventory = stated(tmp_path, name, gpus, nodes, nics, gbps)
    for rate, word, status in ((busbw, "ok", "pass"), (busbw / 3, "slow", "fail")):
        text = log_text(rate, hosts(nodes), gpus, name, top=top * GIB, info=info)
        outcome = of_logs(tmp_path / word, text, inventory=inventory)
        assert (list(outcome.grades.values()), outcome.verdict.status) == ([word], status)


def test_a_rack_is_held_against_nvlink_without_an_inventory_and_credits_no_nic(tmp_path):
    text = log_text(260, hosts(4), 4, GB300, info=[NVLINK])
    assert of_logs(tmp_path / "logs", text).verdict.status == "fail"
    outcome = of_logs(tmp_path / "logs", text, inventory=stated(tmp_path, GB300, 4, 4, 4, 400))
    assert (outcome.verdict.status, outcome.coverage["nics"].exercised) == ("fail", 0)


@pytest.mark.parametrize(("busbw", "status"), [(185, "pass"), (330, "fail"), (700, "pass")])
def test_without_nccls_lines_a_figure_beyond_the_nics_is_nvlinks(tmp_path, busbw, status):
    inventory = stated(tmp_path, GB300, 4, 4, 4, 400, per_domain=4)
    outcome = of_logs(tmp_path / "logs", log_text(busbw, hosts(4), 4, GB300), inventory=inventory)
    assert outcome.verdict.status == status


@pytest.mark.parametrize(
    ("name", "gpus", "status"),
    [("Gaudi3", 8, "inconclusive"), ("NVIDIA GH200 120GB", 4, "inconclusive"), ("NVIDIA L40S", 4, "pass")],
)
def test_a_tenth_of_the_nics_passes_only_where_pcie_is_known_to_limit(tmp_path, name, gpus, status):
    inventory = stated(tmp_path, name, gpus, 4, gpus, 400)
    text = log_text(gpus * 5, hosts(4), gpus, name, info=[NICS])
    assert of_logs(tmp_path / "logs", text, inventory=inventory).verdict.status == status


@pytest.mark.parametrize(
    ("gpus", "busbw", "grade"), [(2, 45, "ok"), (2, 20, "slow"), (4, 135, "ok"), (8, 135, "slow")]
)
def test_part_of_a_mesh_has_only_its_own_links(tmp_path, gpus, busbw, grade):
    assert list(of_logs(tmp_path, log_text(busbw, gpus=gpus, name=MI300X)).grades.values()) == [grade]


@pytest.mark.parametrize(
    ("printed", "model"),
    [
        ("AMD Instinct MI300X VF", "MI300X"),
        ("AMD Instinct MI355X", "MI355X"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"),
        ("NVIDIA B300 SXM6 AC", "B300"),
        (GB300, "GB300"),
    ],
)
def test_new_gpus_are_known_by_their_printed_names(printed, model):
    assert gpu_model(printed) == model


def test_a_log_of_collnet_without_sharp_is_not_shown_as_collnet(tmp_path):
    asked = ["NCCL_ALGO set by environment to CollNetDirect", NICS]
    texts = [
        log_text(380, hosts(2), info=info)
        for info in (asked, [*asked, NICS.replace("NET/IB", "COLLNET/SHARP")])
    ]
    shown = [(each.cell.algo, each.result.status) for each in of_logs(tmp_path, *texts).measurements]
    assert shown == [("", "unverified"), ("CollNetDirect", "ok")]


@pytest.mark.parametrize(("sharp", "status", "algos"), [(True, "pass", 3), (False, "inconclusive", 1)])
def test_a_sweep_has_a_figure_for_sharp_only_if_it_was_in_use(tmp_path, sharp, status, algos):
    inventory = cluster(4, 8, sharp=sharp, noise=0, env={"NCCL_COLLNET_ENABLE": "1"})
    outcome = sweep(tmp_path, inventory, LADDER | {"nodes": [4], "algo": ["Ring", "CollNetChain", "NVLS"]})
    assert outcome.verdict.status == status
    assert len({each.cell.algo for each in outcome.measurements if each.curve}) == algos


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        (None, None),
        ({"cause": "slow-nvswitch", "domain": "rack1", "share": 0.3}, "domain"),
        ({"cause": "imex-unavailable", "host": "n0006"}, "host"),
        ({"cause": "slow-link", "host": "n0004", "nic": "mlx5_1"}, "host"),
    ],
)
def test_a_sweep_of_racks_measures_both_the_nics_and_nvlink(tmp_path, fault, place):
    inventory = cluster(
        12,
        4,
        per_domain=4,
        nic_gbps=800,
        noise=0,
        faults=filter(None, [fault]),
        env={"NCCL_MNNVL_ENABLE": "1"},
    )
    sweep(tmp_path, inventory, LADDER | {"repeats": 2}, draw=True)
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    named = [(each["cause"], each.get(place)) for each in verdict["findings"]]
    assert (named, verdict["doubts"]) == ([(fault["cause"], fault[place])] if fault else [], [])
    if not fault:
        with (tmp_path / "results.csv").open() as file:
            pairs = {row["mnnvl"]: float(row["busbw"]) for row in csv.DictReader(file) if row["nodes"] == "2"}
        assert pairs == pytest.approx({"": 384, "on": 720}, rel=0.02)


def test_a_run_from_before_the_mnnvl_setting_keeps_what_it_measured_over_nvlink(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "runner/recorded/format-1/sweep", tmp_path / "run")
    log = folder / "rounds/0002/r2t1.log"
    log.write_text(log.read_text().replace("[send] via NET/IB/", "via P2P/MNNVL "))
    (each,) = (each for each in api.load(folder).measurements if each.id == "r2t1")
    assert (each.result.status, each.cell.mnnvl, each.over_network) == ("ok", "on", False)
