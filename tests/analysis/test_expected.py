"""Expected figures, against those that vendors and users have published."""

import pytest

from orchestrator.analysis.expected import Case, expect
from orchestrator.model import Settings
from tests import builders
from tests.analysis.samples import H100, causes, hosts, log_text, of_logs

A100, H200, B200 = "NVIDIA A100-SXM4-80GB", "NVIDIA H200", "NVIDIA B200"
RING = Settings(algo="Ring")
PUBLISHED = [  # GPU, GPUs on a node, nodes, NICs, Gb/s, all_reduce busbw
    ("Tesla V100-SXM3-32GB", 12, 1, 8, 100, 124),
    ("Tesla V100-SXM2-32GB", 8, 1, 1, 100, 110),
    *[(A100, 8, nodes, 8, 200, busbw) for nodes, busbw in ((1, 228), (1, 232), (2, 185), (8, 192))],
    *[(H100, 8, nodes, 8, 400, busbw) for nodes, busbw in ((1, 480), (1, 370), (2, 470), (4, 366), (4, 396))],
    *[(H200, 8, nodes, 8, 400, busbw) for nodes, busbw in ((1, 482), (1, 431), (1, 366), (2, 440), (4, 365))],
    (H200, 4, 1, 8, 400, 363),
    *[("NVIDIA H800", 8, 1, 8, 400, busbw) for busbw in (215, 160)],
    *[
        (B200, gpus, nodes, 8, 400, busbw)
        for gpus, nodes, busbw in ((8, 1, 838), (8, 1, 682), (4, 1, 673), (8, 2, 440))
    ],
    *[("NVIDIA GB200", 4, nodes, 4, 400, busbw) for nodes, busbw in ((18, 835), (36, 793), (360, 381))],
]


def stated(tmp_path, name, gpus, nodes, nics, gbps):
    kind = {"hosts": hosts(nodes), "gpu": name, "gpus": gpus, "nic_gbps": gbps}
    data = {"nodes": [kind | {"nics": [f"mlx5_{index}" for index in range(nics)]}]}
    return builders.write(tmp_path / "cluster.yaml", data)


@pytest.mark.parametrize(("name", "gpus", "nodes", "nics", "gbps", "busbw"), PUBLISHED)
def test_published_figures_are_healthy_and_far_lower_ones_are_not(
    tmp_path, name, gpus, nodes, nics, gbps, busbw
):
    inventory = stated(tmp_path, name, gpus, nodes, nics, gbps)
    for rate, word, status in ((busbw, "ok", "pass"), (min(busbw / 3, 110), "slow", "fail")):
        outcome = of_logs(tmp_path / word, log_text(rate, hosts(nodes), gpus, name), inventory=inventory)
        assert list(outcome.grades.values()) == [word]
        assert outcome.verdict.status == status


def expected(
    nodes, settings=RING, collective="all_reduce", gpus=range(8), host_memory=False, hardware=None, **kind
):
    data = {"hosts": "gpu01", "gpu": "H100-SXM", "gpus": 8, "nics": builders.NICS, "nic_gbps": 400} | kind
    (built,) = builders.Inventory.model_validate({"nodes": [data], "hardware": hardware or {}}).kinds
    return expect(Case(built, collective, nodes, tuple(gpus), settings, host_memory))


def test_nvlink_is_halved_from_its_quoted_rate_and_only_nvls_passes_it():
    ring, own_choice = expected(1), expected(1, Settings())
    assert ring.high < 450 < own_choice.high
    assert ring.low == own_choice.low
    assert "450 each way (quoted as 900)" in ring.arithmetic


def test_a_ring_is_held_to_the_wire_and_two_nodes_may_beat_it():
    assert expected(2).high == expected(16).high == 4 * 48
    assert expected(2, Settings()).high == pytest.approx(4 * 48 * 2 * 15 / 16)
    assert expected(2, Settings(), "all_gather").high == 4 * 48


def test_the_bottleneck_is_named():
    assert expected(2).bottleneck == "NIC"
    assert expected(2, nic_gbps=800, nics=[f"n{index}" for index in range(8)]).bottleneck == "NVLink"
    assert expected(2, gpu="A100-SXM").bottleneck == "PCIe or host memory"  # a gen 4 slot under a 400G port
    assert expected(1, Settings(nvlink=False)).bottleneck == "PCIe or host memory"


def test_only_the_nics_in_use_count():
    assert expected(2, Settings(algo="Ring", nics=("mlx5_0", "mlx5_2"))).high == 96
    assert expected(2, gpus=[3]).high == 48
    assert expected(2, gpus=[0, 1]).low == pytest.approx(48 * 0.9)  # they share a NIC


def test_alltoall_is_bound_by_each_gpus_share_of_the_nics():
    assert expected(10, Settings(), "alltoall").high == pytest.approx(24 * 79 / 72)


@pytest.mark.parametrize(
    "unknown",
    [
        {"gpu": "Gaudi3"},
        {"gpu": "L40S"},
        {"gpu": "H100-NVL"},
        {"nic_gbps": None},
        {"collective": None},
        {"settings": Settings(algo="Tree")},
        {"settings": Settings(proto="LL")},
        {"settings": Settings(channels=2)},
        {"settings": Settings(gdr=False)},
    ],
)
def test_what_is_not_known_gives_no_lower_bound(unknown):
    assert expected(4).low
    assert expected(4, **unknown).low is None


def test_an_inventory_overrides_the_table():
    assert expected(1, hardware={"H100-SXM": {"nvlink_gbs": 200}}).low == 150
    assert expected(1, gpu="X1", hardware={"X1": {"nvlink_gbs": 100, "nvswitch": True}}).low == 75


def test_host_memory_is_held_to_a_slow_link_but_not_to_a_fast_one():
    def low(gbps):
        return expected(2, Settings(), gpus=[0], host_memory=True, nic_gbps=gbps).low

    assert 0.006 < low(0.1) < 0.012
    assert low(400) < 1


def test_oversubscribed_uplinks_are_design_and_not_a_fault(tmp_path):
    def judged(uplinks):
        data = builders.cluster(4, 2)
        data["fabric"]["adaptive_routing"] = True
        for leaf in data["fabric"]["leaves"]:
            leaf["uplinks"] = uplinks
        inventory = builders.write(tmp_path / "cluster.yaml", data)
        return of_logs(tmp_path / "logs", log_text(95, hosts(4)), inventory=inventory)

    assert judged(2).verdict.status == "pass"
    assert judged(2).tables.cells["bottleneck"].tolist() == ["uplinks"]
    assert causes(judged(4)) == [("slow-group", None)]
