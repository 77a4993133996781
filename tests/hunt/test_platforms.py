"""Hunts on RoCE, on EFA, with several ports for each GPU, and in NVLink domains."""

from dataclasses import replace

import pytest

from tests.hunt.rehearsal import cluster, host, place, rehearse, simulate

ROCE = {"nodes": 32, "nics": 2, "per_leaf": 8, "kind": "roce"}
TWO_PORTS = {"nodes": 8, "nics": 4, "gpus": 2, "per_leaf": 4}
EFA = {"nodes": 8, "nics": 8, "gpus": 2, "per_leaf": 0, "kind": "efa", "nic_gbps": 100}
NVL = {"nodes": 24, "nics": 4, "per_leaf": 8, "per_domain": 8, "env": {"NCCL_MNNVL_ENABLE": "1"}}
PLATFORMS = {"RoCE": ROCE, "two ports": TWO_PORTS, "EFA": EFA, "NVLink domains": NVL}


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("shape", PLATFORMS.values(), ids=PLATFORMS)
def test_a_healthy_cluster_passes(shape, rough):
    assert rehearse(cluster(**shape, rough=rough)).verdict.status == "pass"


@pytest.mark.parametrize("cause", ["slow-link", "link-down", "link-flap"])
def test_the_second_port_of_a_gpu_is_named(cause):
    fault = {"cause": cause, "host": host(3), "nic": "mlx5_3"}
    assert rehearse(cluster(**TWO_PORTS, faults=[fault])).named == {place(fault)}


def test_a_nic_is_tested_through_the_gpu_that_the_inventory_puts_beside_it():
    hunted = rehearse(cluster(**TWO_PORTS, nic_gpus=[1, 0, 0, 1]))
    trials = (trial for round_ in hunted.rounds for trial in round_.trials if trial.settings.nics)
    assert {(trial.settings.nics[0][-1], *trial.gpus) for trial in trials} == {
        ("0", 1),
        ("1", 0),
        ("2", 0),
        ("3", 1),
    }


@pytest.mark.parametrize("rough", [False, True])
def test_a_bad_uplink_is_found_although_every_launch_takes_new_paths(rough):
    fault = {"cause": "bad-uplink", "leaf": "leaf2a", "uplink": 3, "share": 0.3}
    assert rehearse(cluster(**ROCE, rough=rough, faults=[fault])).named == {place(fault)}


def test_a_pass_under_ecmp_rules_out_only_the_loss_that_it_would_have_found():
    loss = rehearse(cluster(**ROCE)).verdict.smallest_loss["uplinks"]
    assert 0.5 < loss < 0.65
    fault = {"cause": "bad-uplink", "leaf": "leaf1b", "share": 1 - loss}
    assert all(
        rehearse(cluster(**ROCE, faults=[fault], seed=seed)).verdict.status != "pass" for seed in range(3)
    )


def test_flows_that_cannot_be_sprayed_make_no_claim_for_the_uplinks():
    verdict = rehearse(cluster(**ROCE | {"kind": "ethernet"})).verdict
    assert not verdict.findings
    assert "uplinks" not in verdict.smallest_loss


@pytest.mark.parametrize("cause", ["slow-link", "link-flap"])
def test_on_efa_the_gpu_is_named_and_never_a_device(cause):
    hunted = rehearse(cluster(**EFA, faults=[{"cause": cause, "host": host(5), "nic": "rdmap6"}]))
    assert hunted.named == {(cause, host(5), None, 1, None)}


def test_on_efa_all_the_devices_of_a_gpu_count_in_what_is_expected():
    fault = {"cause": "slow-network", "share": 0.5}
    assert rehearse(cluster(**EFA, faults=[fault])).named == {place(fault)}


@pytest.mark.parametrize(
    "fault",
    [
        {"cause": "slow-nvswitch", "domain": "rack1", "share": 0.7},
        {"cause": "slow-nvlink", "host": host(11), "gpu": 2, "share": 0.7},
        {"cause": "imex-unavailable", "host": host(11)},
        {"cause": "nvlink-unused", "host": host(11)},
        {"cause": "slow-link", "host": host(11), "nic": "mlx5_2", "share": 0.5},
    ],
    ids=lambda fault: fault["cause"],
)
@pytest.mark.parametrize("quick", [False, True])
def test_each_fault_of_a_rack_is_named_although_the_site_forces_nvlink_on(fault, quick):
    assert rehearse(cluster(**NVL, faults=[fault]), quick=quick).named == {place(fault)}


def test_the_only_rack_is_held_against_the_hardware():
    fault = {"cause": "slow-nvswitch", "domain": "rack0", "share": 0.33}
    assert rehearse(cluster(**NVL | {"nodes": 8}, faults=[fault])).named == {place(fault)}


def test_a_slow_rack_that_the_inventory_does_not_list_drains_no_tray():
    truth = cluster(**NVL, faults=[{"cause": "slow-nvswitch", "domain": "rack1", "share": 0.7}])
    known = cluster(**NVL | {"per_domain": 0}, gpu="GB300", gpus=4)
    verdict = rehearse(truth, known=known).verdict
    assert verdict.status == "inconclusive"
    assert any("nvlink_domains" in doubt for doubt in verdict.doubts)


def test_a_rail_without_gdr_is_one_finding_that_gives_the_likely_reason():
    [finding] = rehearse(cluster(faults=[{"cause": "gdr-unavailable", "nic": "mlx5_1"}])).verdict.findings
    assert (finding.cause, finding.host) == ("gdr-unavailable", None)
    assert "mlx5_1" in finding.summary
    assert "too far from the GPUs" in finding.action


def test_trials_that_never_ran_at_once_do_not_excuse_each_other_or_load_a_leaf():
    def one_at_a_time(truth, round_):
        alone = (simulate(truth, replace(round_, trials=(trial,)))[0] for trial in round_.trials)
        return [replace(result, wave=wave, overlapped=False) for wave, result in enumerate(alone)]

    fault = {"cause": "bad-uplink", "leaf": "leaf2a", "share": 0.4}
    verdict = rehearse(cluster(**ROCE, faults=[fault]), measure=one_at_a_time).verdict
    assert verdict.smallest_loss.get("uplinks", 1) > 0.8
    assert any("did not all run at once" in note for note in verdict.advice)


def test_gdr_is_never_turned_off_where_the_plugin_would_end_the_job():
    fault = {"cause": "slow-link", "host": host(3), "nic": "mlx5_1"}
    hunted = rehearse(cluster(env={"NCCL_FASTRAK_NUM_FLOWS": "2"}, faults=[fault]))
    assert hunted.named == {place(fault)}
    assert all(trial.settings.gdr is not False for round_ in hunted.rounds for trial in round_.trials)


def bad_uplinks(*leaves, share=0.2, **more):
    return [{"cause": "bad-uplink", "leaf": leaf, "share": share} | more for leaf in leaves]


@pytest.mark.parametrize(
    ("shape", "faults"),
    [
        ({"nodes": 24}, bad_uplinks("leaf0a")),
        ({"uplinks": None}, bad_uplinks("leaf0a", "leaf2a")),
        ({}, bad_uplinks("leaf1a", share=0.001)),
    ],
    ids=["three leaves", "one in each couple, and no stated uplinks", "nearly dead"],
)
def test_under_ecmp_a_bad_leaf_is_named_although_it_is_in_every_first_load(shape, faults):
    assert rehearse(cluster(**ROCE | {"nics": 1} | shape, faults=faults)).named == set(map(place, faults))


@pytest.mark.parametrize(
    ("shape", "faults"),
    [({"nodes": 16}, bad_uplinks("leaf0a")), ({}, bad_uplinks("leaf1a", until_round=3))],
    ids=["two leaves", "twice, and then gone"],
)
def test_under_ecmp_a_load_that_fell_short_and_names_no_leaf_does_not_pass(shape, faults):
    assert rehearse(cluster(**ROCE | {"nics": 1} | shape, faults=faults)).verdict.status == "inconclusive"


def test_the_last_tray_of_a_rack_without_imex_is_not_good():
    faults = [{"cause": "imex-unavailable", "host": host(number)} for number in range(1, 5)]
    verdict = rehearse(cluster(8, 4, 0, per_domain=4, faults=faults)).verdict
    assert {*verdict.undecided, *(finding.host for finding in verdict.findings)} >= {
        fault["host"] for fault in faults
    }


@pytest.mark.parametrize("trays", [4, 18])
def test_every_other_tray_without_nvlink_is_not_laid_on_the_rack(trays):
    faults = [{"cause": "nvlink-unused", "host": host(number)} for number in range(1, trays, 2)]
    assert rehearse(cluster(2 * trays, 4, 0, per_domain=trays, faults=faults)).named == set(
        map(place, faults)
    )


def test_a_lone_tray_has_its_slow_gpu_named_and_its_other_links_called_untested():
    fault = {"cause": "slow-nvlink", "host": host(9), "gpu": 1, "share": 0.6}
    hunted = rehearse(cluster(9, 4, 0, per_domain=4, faults=[fault]))
    assert hunted.named == {place(fault)}
    assert any("NVLink to other nodes was not tested on n0009" in note for note in hunted.verdict.advice)


@pytest.mark.parametrize("shape", [{"nics": 0}, {"per_leaf": 4, "rails": False}], ids=["no nics", "leaves"])
def test_a_healthy_efa_cluster_passes_whatever_its_inventory_says(shape):
    verdict = rehearse(cluster(**EFA | shape)).verdict
    assert verdict.status == "pass"
    assert any("no `fabric.leaves`" in note for note in verdict.advice) == ("per_leaf" not in shape)


def test_a_quick_hunt_has_rounds_enough_for_eight_ports_on_each_gpu():
    assert rehearse(cluster(8, 16, 4, gpus=2), quick=True).verdict.status == "pass"
