"""Logs that someone else launched: curves, and what they are held against."""

import json
import re

import pytest

from orchestrator import api
from orchestrator.model import Sizes, Trial
from tests import builders
from tests.analysis.samples import GIB, causes, hosts, log_text, of_logs

PUBLIC = builders.ROOT.parent / "shared/samples/public/logs"
NET = "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0"
GDR_ON, GDR_OFF = [f"{NET}/GDRDMA"], ["NCCL_NET_GDR_LEVEL set by environment to LOC", NET]


def test_a_curve_is_described_by_its_plateau_and_not_its_average(tmp_path):
    text = log_text(lambda size: 120 if size == 2**28 else 350)
    (cell,) = of_logs(tmp_path, text).tables.cells.to_dict("records")
    assert cell["busbw"] == pytest.approx(350, rel=0.01)
    assert cell["latency_us"] == pytest.approx(30, rel=0.01)
    # The transfer takes as long as the latency at 6 MB.
    assert (cell["latency_bound_bytes"], cell["half_size_bytes"]) == (2**22, 2**23)
    assert cell["dips"] == (2**28,)
    assert cell["bottleneck"] == "NVLink"


def test_small_sizes_neither_fail_nor_pass(tmp_path):
    outcome = of_logs(tmp_path, log_text(360, top=2**20))
    assert outcome.verdict.status == "inconclusive"
    assert "too small" in outcome.verdict.doubts[0]
    assert outcome.tables.cells["bottleneck"].tolist() == ["latency"]


@pytest.mark.parametrize(("rate", "status"), [(185, "pass"), (120, "fail")])
def test_a_curve_that_latency_holds_back_is_judged_by_where_it_is_heading(tmp_path, rate, status):
    def with_long_latency(size):
        return 1 / (1 / rate + 8e-3 * 1e9 / (2 * size))

    data = builders.cluster(64)
    data["fabric"]["adaptive_routing"] = True
    inventory = builders.write(tmp_path / "cluster.yaml", data)
    text = log_text(with_long_latency, hosts(64), top=2 * GIB, info=["NCCL_ALGO set by environment to Ring"])
    outcome = of_logs(tmp_path / "logs", text, inventory=inventory)
    (only,) = outcome.measurements
    assert not only.curve.reached and only.plateau < only.expected.floor
    assert outcome.verdict.status == status


def test_a_curve_that_falls_fails_on_any_hardware(tmp_path):
    text = log_text(lambda size: 30 if size < 2**27 else 5, hosts(2), 1, "Unknown GPU")
    assert causes(of_logs(tmp_path, text)) == [("bandwidth-collapse", None)]


def test_a_cluster_that_is_slow_everywhere_fails_and_no_node_is_blamed(tmp_path):
    outcome = of_logs(tmp_path, *(log_text(200, [host]) for host in hosts(6)))
    assert causes(outcome) == [("slow-nvlink", None)]
    assert not outcome.nodes.good and not outcome.nodes.bad


def test_unknown_hardware_is_held_against_like_nodes(tmp_path):
    texts = [log_text(60 if host == "gpu03" else 100, [host], name="X") for host in hosts(6)]
    assert causes(of_logs(tmp_path, *texts)) == [("slow-node", "gpu03")]


def test_unlike_hardware_and_settings_are_kept_apart(tmp_path):
    texts = [log_text(370, [host]) for host in hosts(3)]
    texts += [log_text(231, ["old"], name="NVIDIA A100-SXM4-80GB")]
    texts += [log_text(20, ["gpu09"], info=["NCCL_P2P_DISABLE set by environment to 1"])]
    texts += [log_text(150, ["gpu10"], info=["NCCL_PROTO set by environment to LL"])]
    outcome = of_logs(tmp_path, *texts)
    assert outcome.verdict.status == "pass"
    assert outcome.tables.cells["trials"].tolist() == [3, 1, 1, 1]


def test_one_dip_among_many_nodes_blames_nobody_until_it_is_repeated(tmp_path):
    fleet = [log_text(200 if host == "gpu07" else 360, [host]) for host in hosts(20)]
    once = of_logs(tmp_path / "once", *fleet)
    assert (once.verdict.status, once.nodes.undecided) == ("inconclusive", {"gpu07"})
    assert causes(of_logs(tmp_path / "twice", *fleet, log_text(200, ["gpu07"]))) == [("slow-nvlink", "gpu07")]
    assert of_logs(tmp_path / "refuted", *fleet, log_text(360, ["gpu07"])).verdict.status == "pass"


@pytest.mark.parametrize(
    ("on", "reading", "found"), [(47, "GDR helps", []), (21, "equal", []), (9, "ACS", ["acs-iommu"])]
)
def test_gdr_is_read_from_the_transport_and_contrasted(tmp_path, on, reading, found):
    outcome = of_logs(
        tmp_path, log_text(on, hosts(2), 1, info=GDR_ON), log_text(21, hosts(2), 1, info=GDR_OFF)
    )
    (contrast,) = outcome.tables.contrasts["reading"]
    assert reading in contrast
    assert [cause for cause, _ in causes(outcome)] == found


def test_runs_with_unlike_settings_in_one_file_are_not_held_to_one_figure(tmp_path):
    inventory = builders.write(tmp_path / "cluster.yaml", builders.cluster(2))
    both = log_text(190, hosts(2), info=GDR_ON) + log_text(80, hosts(2), info=GDR_OFF)
    outcome = of_logs(tmp_path / "logs", both, inventory=inventory)
    assert not outcome.verdict.findings
    assert set(outcome.results["gdr"]) == {""}


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (log_text(360, footer=False), "inconclusive"),
        (log_text(360, top=4, footer=False), "inconclusive"),
        (log_text(360).replace("0 OK", "2 FAILED"), "fail"),
        (log_text(360, hosts(2), info=[NET]), "fail"),
        (log_text(360, gpus=1), "inconclusive"),
        ("", "inconclusive"),
    ],
    ids=["cut off", "hung", "wrong data", "no GDR", "one rank", "empty"],
)
def test_a_log_that_failed_or_is_cut_off_never_passes(tmp_path, text, status):
    beside = [] if text else [log_text(360)]
    assert of_logs(tmp_path, text, *beside).verdict.status == status


def test_wrong_data_is_never_a_bandwidth(tmp_path):
    assert of_logs(tmp_path, log_text(360).replace("0 OK", "2 FAILED")).results.empty


def test_a_peers_error_does_not_name_the_host_that_reports_it(tmp_path):
    warning = (
        "gpu01:1:2 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer 192.0.2.7<4> with status=12\n"
    )
    outcome = of_logs(tmp_path, log_text(1, hosts(2), top=4, footer=False) + warning)
    assert causes(outcome) == [("rdma-unreachable", None)]
    assert outcome.nodes.undecided == {"gpu01", "gpu02"}


def test_the_collective_is_inferred_or_given(tmp_path):
    assert set(of_logs(tmp_path, log_text(360, collective=None)).results["collective"]) == {"all_reduce"}
    assert set(api.load(tmp_path, collective="AllGather").results["collective"]) == {"all_gather"}


@pytest.mark.parametrize(
    ("ran_on", "exit_code", "status"), [(2, 0, "pass"), (1, 0, "inconclusive"), (2, 3, "inconclusive")]
)
def test_a_standalone_scripts_log_is_proved_against_its_trial(tmp_path, ran_on, exit_code, status):
    trial = Trial("r1t1", "all_reduce", ("gpu01", "gpu02"), tuple(range(8)), Sizes(8, 8 * GIB))
    first, last = (
        f"# busbw {json.dumps(label)}\n" for label in ({"trial": trial.to_json()}, {"exit_code": exit_code})
    )
    outcome = of_logs(tmp_path, first + log_text(190, hosts(ran_on), info=GDR_ON) + last)
    assert outcome.verdict.status == status
    assert outcome.results.empty == (status != "pass")


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public logs are not here")
@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("h100_2n_scientific_time", "fail"),
        ("h100_2n_second_run_hung", "inconclusive"),
        ("h100_2n_two_failed_runs", "inconclusive"),
        ("v100_2n_source_location_prefix", "fail"),
        ("gh200_4n_srun_label_wrong", "fail"),
        ("h100_2n_plain", "pass"),
        ("h100_10n_five_collectives", "pass"),
        ("a100_1n_broadcast_root_only", "pass"),
    ],
)
def test_public_logs(tmp_path, name, status):
    nodes = {"hosts": "any", "gpu": "H100-SXM", "gpus": 8, "nics": list("abcdefgh"), "nic_gbps": 400}
    inventory = builders.write(tmp_path / "cluster.yaml", {"nodes": [nodes]})
    for stated in (None, inventory) if status == "pass" else (None,):
        assert api.load(PUBLIC / f"{name}.log", inventory=stated).verdict.status == status


def test_a_dip_is_not_confirmed_by_other_nodes_faults(tmp_path):
    def logs(collective, dipping=None):
        rates = {host: 250 if host > "gpu10" or host == dipping else 360 for host in hosts(20)}
        return [log_text(rate, [host], collective=collective) for host, rate in rates.items()]

    outcome = of_logs(tmp_path, *logs("all_gather", "gpu03"), *logs("reduce_scatter"))
    assert outcome.nodes.bad == set(hosts(20)[10:])


def test_an_inferred_collective_is_said_to_be_so(tmp_path):
    assert "inferred" in " ".join(of_logs(tmp_path, log_text(360, collective=None)).verdict.advice)
    assert "inferred" not in " ".join(api.load(tmp_path, collective="all_reduce").verdict.advice)


def test_a_network_setting_does_not_excuse_a_slow_node(tmp_path):
    text = log_text(100, info=["NCCL_IB_DISABLE set by environment to 1"])
    assert causes(of_logs(tmp_path, text)) == [("slow-nvlink", "gpu01")]


@pytest.mark.parametrize(
    ("chosen", "status"),
    [
        ("mlx5_0", "pass"),
        ("=mlx5_2:1", "pass"),
        ("^=mlx5_1,mlx5_2,mlx5_3", "pass"),
        ("mlx5", "fail"),
        ("^mlx5_3", "fail"),
    ],
)
def test_only_the_nics_that_a_log_was_given_count(tmp_path, chosen, status):
    inventory = builders.write(tmp_path / "cluster.yaml", builders.cluster(2))
    text = log_text(47, hosts(2), info=[f"NCCL_IB_HCA set to {chosen}", *GDR_ON])
    assert of_logs(tmp_path / "logs", text, inventory=inventory).verdict.status == status


def test_a_slow_majority_is_not_the_norm(tmp_path):
    outcome = of_logs(
        tmp_path, *(log_text(300 if host == "gpu04" else 90, [host], name="X") for host in hosts(4))
    )
    assert (outcome.verdict.status, outcome.nodes.good) == ("inconclusive", {"gpu04"})


def test_cpu_times_are_not_taken_for_transfer_times(tmp_path):
    text = re.sub(r" +[\d.]+( +[\d.]+ +[\d.]+ +0\b)", r" 6.1\1", log_text(100)).replace(" time ", " cputime ")
    outcome = of_logs(tmp_path, text)
    assert causes(outcome) == [("slow-nvlink", "gpu01")]
    assert outcome.tables.cells["latency_us"].item() == pytest.approx(30, rel=0.05)
