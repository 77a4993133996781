"""The simulator's RoCE, EFA, NVLink domains and AMD nodes, read through their logs."""

from statistics import fmean

import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.model import Settings, Trial, trial_id
from tests.hunt.rehearsal import cluster
from tests.simulator.rig import LARGE, PORT_GBS, hosts, results

NVLINK = {"mnnvl": True, "nvlink": True}


def ring(inventory, numbers, gpus=(0,), round_=1, **settings):
    trial = Trial(
        trial_id(round_, 1),
        "all_reduce",
        hosts(*numbers),
        tuple(gpus),
        LARGE,
        Settings(algo="Ring", **settings),
    )
    return next(results(inventory, [trial]))


def rate(*args, **more):
    result = ring(*args, **more)
    assert result.status == "ok", result.flaw or result.unverified
    return result.rows[0].busbw


def racks(*faults):
    return cluster(12, 4, per_domain=4, noise=0, faults=faults, env={"NCCL_MNNVL_ENABLE": "1"})


def test_ecmp_meets_a_bad_uplink_in_some_launches_and_more_queue_pairs_meet_it_more_often():
    fault = {"cause": "bad-uplink", "leaf": "leaf0a", "share": 0.02}
    roce = cluster(32, 1, 16, kind="roce", noise=0, faults=[fault])

    def slow(queue_pairs, pair=(1, 17)):
        env = (("NCCL_IB_QPS_PER_CONNECTION", str(queue_pairs)),)
        return fmean(rate(roce, pair, round_=n, env=env) < PORT_GBS / 2 for n in range(1, 61))

    assert 0.25 < slow(1) < 0.55  # 8 draws from 16 uplinks
    assert slow(4) > 0.7
    assert slow(1, pair=(1, 2)) == 0


def test_a_gpu_uses_all_its_ports_unless_pinned_to_one():
    fault = {"cause": "slow-link", "host": "n0003", "nic": "mlx5_1", "share": 0.5}
    dual = cluster(4, 16, kind="roce", noise=0, faults=[fault])
    assert ring(dual, (1, 2)).log.transports["n0001"].nics_used == ["mlx5_0", "mlx5_1"]
    ports = [
        rate(dual, (1, 2)), rate(dual, (1, 3)),
        rate(dual, (1, 3), nics=("mlx5_0",)), rate(dual, (1, 3), nics=("mlx5_1",)),
    ]  # fmt: skip
    assert [each / PORT_GBS for each in ports] == pytest.approx([2, 1, 1, 0.5], rel=0.02)


def test_on_efa_the_slowest_device_paces_its_gpu_whichever_is_asked_for():
    faults = [
        {"cause": "slow-link", "host": "n0002", "nic": "rdmap5", "share": 0.5},
        {"cause": "link-down", "host": "n0002", "gpu": 2},
    ]
    efa = cluster(4, 32, 0, kind="efa", nic_gbps=100, noise=0, faults=faults, env={"NCCL_IB_HCA": "=rdmap0"})
    assert [rate(efa, (1, 2), [gpu], gdr=True) for gpu in (0, 1)] == pytest.approx([48, 24], rel=0.02)
    assert [cause.cause for cause in ring(efa, (1, 2), [2]).causes] == ["ofi-plugin"]
    assert ring(efa, (1, 2), nics=("rdmap0",)).status == "unverified"


def test_trays_talk_over_nvlink_only_where_the_trial_allows_it():
    assert rate(racks(), (1, 2), range(4), gdr=True) == pytest.approx(4 * PORT_GBS, rel=0.02)
    assert rate(racks(), (1, 2), range(4), **NVLINK) == pytest.approx(720, rel=0.02)
    across = rate(racks(), (1, 2, 5, 6), range(4), mnnvl=True, gdr=True)
    assert across == pytest.approx(8 * PORT_GBS, rel=0.02)


def test_a_slow_nvswitch_slows_its_domain_inside_nodes_too_and_not_the_nics():
    slow = racks({"cause": "slow-nvswitch", "domain": "rack0", "share": 0.3})
    for own, other, settings in [((1, 2), (5, 6), NVLINK), ((1,), (5,), {"nvlink": True})]:
        ratio = rate(slow, own, range(4), **settings) / rate(slow, other, range(4), **settings)
        assert ratio == pytest.approx(0.3, rel=0.02)
    assert rate(slow, (1, 2), gdr=True) == pytest.approx(PORT_GBS, rel=0.02)


def test_a_node_without_imex_fails_and_one_that_is_not_ready_takes_the_nics_in_silence():
    broken = racks(
        {"cause": "imex-unavailable", "host": "n0002"}, {"cause": "nvlink-unused", "host": "n0003"}
    )
    (cause,) = ring(broken, (1, 2), **NVLINK).causes
    assert (cause.cause, cause.hosts) == ("imex-unavailable", ("n0002",))
    flaw = ring(broken, (1, 3, 4), **NVLINK).flaw
    assert (flaw.cause, flaw.hosts) == ("nvlink-unused", ())
    assert ring(broken, (2, 3), gdr=True).status == ring(broken, (1, 4), **NVLINK).status == "ok"


def test_two_gpus_of_a_mesh_share_one_link():
    amd = cluster(2, 8, gpu="MI300X", noise=0)
    pair, whole = (rate(amd, (1,), range(gpus), nvlink=True) for gpus in (2, 8))
    assert whole / pair == pytest.approx(7, rel=0.02)
    assert ring(amd, (1, 2), gdr=True).log.runs[0].nccl_version == "2.21.5"


def test_nccl_may_decide_against_gdr_for_one_rail():
    far = cluster(4, 2, faults=[{"cause": "gdr-unavailable", "nic": "mlx5_1"}])
    assert ring(far, (1, 2), gdr=True, nics=("mlx5_0",)).status == "ok"
    flaw = ring(far, (1, 2), [4], gdr=True, nics=("mlx5_1",)).flaw
    assert flaw.cause == "gdr-unavailable" and "too far" in flaw.text
    assert "no GDR on mlx5_1," in ring(far, (1, 2), range(8), gdr=True).unverified


@pytest.mark.parametrize(
    ("fault", "key"),
    [
        ({"cause": "slow-nvswitch", "domain": "rack9"}, "domain"),
        ({"cause": "imex-unavailable", "host": "a"}, "host"),
        ({"cause": "gdr-unavailable", "nic": "mlx5_9"}, "nic"),
        ({"cause": "slow-link", "host": "a", "nic": "mlx5_0", "gpu": 0}, "gpu"),
    ],
)
def test_a_fault_that_has_no_place_is_refused(fault, key):
    inventory = Inventory.model_validate({
        "launcher": {"kind": "simulate", "faults": [fault]},
        "nodes": [{"hosts": "a", "gpus": 1, "nics": ["mlx5_0"]}],
    })  # fmt: skip
    assert [place[-1] for place, _ in inventory.mistakes()] == [key]
