"""Plans for NVLink domains, RoCE, EFA, Google's plugins, SHARP and AMD."""

from collections import Counter
from pathlib import Path

import pytest

from orchestrator.config.loading import load_suite
from orchestrator.engines.nccl_tests import launch_of
from orchestrator.errors import InputError
from orchestrator.plan.sweep import Sweep
from tests.builders import suite
from tests.hunt.rehearsal import cluster


def planned(inventory, name=None, **axes):
    sweep = Sweep(inventory, load_suite(name) if name else suite(**axes), "nccl-tests")
    return [trial for round_ in sweep.rounds() for trial in round_.trials], " | ".join(sweep.left_out)


def env_of(trial, inventory):
    return launch_of(trial, inventory, Path()).env


def per_domain(trial, inventory):
    return tuple(Counter(map(inventory.fabric.domain_of.get, trial.hosts)).values())


def test_the_ladder_climbs_inside_each_rack_and_then_across_racks():
    racks = cluster(53, 4, per_domain=18, env={"NCCL_MNNVL_ENABLE": "1"})
    trials = [trial for trial in planned(racks, nodes="ladder")[0] if len(trial.hosts) > 1]
    on = [trial for trial in trials if trial.settings.mnnvl]
    shapes = {(per_domain(trial, racks), trial.settings.gdr, trial.settings.nvlink) for trial in on}
    inside = {((nodes,), None, True) for nodes in (2, 4, 8, 16, 17, 18)}
    assert shapes == inside | {((18, 18), True, None), ((18, 18, 17), True, None)}
    assert {len(trial.hosts) for trial in trials if trial not in on} == {2, 4, 8, 16, 32, 53}
    assert all(env_of(trial, racks)["NCCL_MNNVL_ENABLE"] == str(int(trial in on)) for trial in trials)


def test_a_set_across_racks_is_spread_evenly_and_whole_racks_go_on_without_a_dead_node():
    racks = cluster(36, 4, per_domain=18)
    sweep = Sweep(racks, suite(nodes=[18, 20, "all"], mnnvl="on"), "nccl-tests")
    rounds = [sweep.round(slot, 1, without={"n0001"}) for slot in sweep.slots]
    shapes = [[per_domain(trial, racks) for trial in round_.trials] for round_ in rounds]
    assert shapes == [[(17,), (18,)], [(10, 10)], [(17, 18)]]


def test_racks_that_the_inventory_does_not_list_are_said_to_be_left_out():
    trials, why = planned(cluster(4, 4, gpu="GB200", gpus=4), "smoke")
    assert not any(trial.settings.mnnvl for trial in trials) and "fabric.nvlink_domains" in why
    assert "nvlink_domains" not in planned(cluster(4, 4), "smoke")[1]


def test_nvls_needs_no_sharp_inside_a_rack_and_is_asked_for_across_nodes():
    trials, why = planned(cluster(8, 4, per_domain=4), nodes=[4, 8], algo=["NVLS", "NVLSTree"], mnnvl="on")
    assert {(len(trial.hosts), trial.settings.algo) for trial in trials} == {(4, "NVLS"), (8, "NVLSTree")}
    assert "NCCL_COLLNET_ENABLE=1" in why
    (trial,), _ = planned(cluster(4), nodes=4, algo="NVLS", env={"NCCL_COLLNET_ENABLE": [0, 1]})
    assert trial.settings.env == (("NCCL_COLLNET_ENABLE", "1"),)
    assert "InfiniBand" in planned(cluster(4, kind="roce"), nodes=4, algo=["Ring", "CollNetChain"])[1]


def test_the_roce_suite_varies_the_queue_pairs_which_efa_has_not():
    roce = cluster(4, kind="roce")
    asked = {env_of(trial, roce)["NCCL_IB_QPS_PER_CONNECTION"] for trial in planned(roce, "roce")[0]}
    assert asked == {"1", "2", "4", "8"}
    with pytest.raises(InputError, match="EFA's plugin does not read NCCL_IB_QPS"):
        planned(cluster(4, kind="efa"), "roce")


def test_on_efa_no_cell_chooses_nics_or_routing():
    efa = cluster(4, 32, 0, kind="efa")
    trials, why = planned(efa, "acceptance")
    assert not [name for trial in trials for name in env_of(trial, efa) if name.startswith("NCCL_IB_")]
    assert "EFA always spreads" in why


def test_settings_that_googles_plugin_enforces_are_left_out():
    site = {"NCCL_FASTRAK_NUM_FLOWS": "2", "NCCL_NET_GDR_LEVEL": "PIX", "NCCL_MIN_NCHANNELS": "4"}
    mega = cluster(4, 0, 0, env=site | {"NCCL_PROTO": "Simple,LL128"})
    trials, why = planned(mega, "acceptance")
    assert all(env_of(trial, mega).items() >= mega.env.items() for trial in trials)
    assert any(trial.settings.algo == "Tree" for trial in trials)
    assert all(
        f"changes {name}" in why for name in ("NCCL_NET_GDR_LEVEL", "NCCL_PROTO", "NCCL_MIN_NCHANNELS")
    )


def test_amd_pairs_run_side_by_side_on_hips_devices_and_without_msccl():
    amd = cluster(1, 8, gpu="MI300X")
    trials, _ = planned(amd, nodes=1, gpus="pairs")
    assert len({trial.gpus for trial in trials}) == 28 and trials[-1].id == "r7t4"
    pair = next(trial for trial in trials if trial.gpus == (2, 5))
    assert {"HIP_VISIBLE_DEVICES=2,5", "RCCL_MSCCL_ENABLE=0"} <= set(
        launch_of(pair, amd, Path()).rank_command()
    )
    assert "HIP" not in " ".join(launch_of(pair, cluster(1, 8), Path()).rank_command())
