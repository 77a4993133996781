"""What a hunt must not do: blame a sound part, or pass a cluster that it has not shown to be sound."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Local
from orchestrator.model import TIMED_OUT, Step
from tests.hunt.rehearsal import (
    cluster,
    host,
    hunt_of,
    place,
    play,
    rehearse,
    result_of,
    simulate,
    verdict_of,
)

SLOW_NIC = {"cause": "slow-link", "host": host(1), "nic": "mlx5_0", "share": 0.5}
shapes = st.fixed_dictionaries({
    "nodes": st.integers(1, 20),
    "nics": st.sampled_from([1, 2, 4]),
    "per_leaf": st.sampled_from([0, 1, 2, 3, 4, 8]),
    "rails": st.booleans(),
    "uplinks": st.sampled_from(["all", 1, 2, None]),
    "adaptive_routing": st.sampled_from([True, False, None]),
    "noise": st.sampled_from([0.005, 0.01, 0.02, 0.04]),
    "seed": st.integers(0, 1000),
})  # fmt: skip


@settings(max_examples=60, derandomize=True, deadline=None)
@given(shapes, st.booleans())
def test_a_healthy_cluster_of_any_shape_gets_no_finding(shape, quick):
    assert rehearse(cluster(**shape), quick=quick).named == set()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(shapes, st.sampled_from(["slow-link", "link-flap", "link-down"]))
def test_a_bad_nic_never_passes_and_its_victims_are_never_blamed(shape, cause):
    fault = {"cause": cause, "host": host(1), "nic": "mlx5_0"}
    verdict = rehearse(cluster(**shape | {"nodes": shape["nodes"] + 1}, faults=[fault])).verdict
    assert verdict.status != "pass"
    assert {each.host for each in verdict.findings} <= {host(1)}


@pytest.mark.parametrize(
    "shape",
    [
        {"nodes": 1},
        {"nodes": 2},
        {"nodes": 3},
        {"nodes": 13},
        {"per_leaf": 0},
        {"per_leaf": 8},
        {"per_leaf": 2, "rails": False},
        {"uplinks": 1},
        {"uplinks": None},
        {"adaptive_routing": False},
        {"nics": 0, "nic_gbps": None, "gpu": None},
        {"gpus": 1, "nics": 1},
        {"noise": 0.03},
    ],
    ids=str,
)
def test_a_healthy_cluster_passes(shape):
    assert rehearse(cluster(**shape)).verdict.status == "pass"
    quick = rehearse(cluster(**shape), quick=True)
    assert quick.verdict.status == "pass"
    assert len(quick.rounds) <= 4


def test_rounds_do_not_grow_with_the_cluster():
    assert len(rehearse(cluster(256, nics=1, per_leaf=16, routes="balanced")).rounds) <= 6


def test_unlike_nodes_are_compared_only_with_their_like():
    data = cluster(faults=[SLOW_NIC]).model_dump(exclude_unset=True)
    new, hosts = data["nodes"][0], data["nodes"][0]["hosts"]
    old = new | {"hosts": hosts[8:], "gpu": "A100-SXM", "gpus": 4, "nic_gbps": 200}
    hunted = rehearse(Inventory.model_validate(data | {"nodes": [new | {"hosts": hosts[:8]}, old]}))
    assert [(each.cause, each.host) for each in hunted.verdict.findings] == [("slow-link", host(1))]
    assert hunted.verdict.doubts == ()


@pytest.mark.parametrize("nodes", [2, 16])
@pytest.mark.parametrize("truth", [{"nic_gbps": 200}, {"gpu": "A100-SXM"}], ids=str)
def test_a_cluster_that_is_slow_everywhere_does_not_pass_and_no_node_is_blamed(nodes, truth):
    verdict = rehearse(cluster(nodes, **truth), known=cluster(nodes)).verdict
    assert not any(finding.host for finding in verdict.findings)
    assert "should give" in " ".join([*verdict.doubts, *(finding.summary for finding in verdict.findings)])


@pytest.mark.parametrize("cause", ["non-mpi-build", "missing-library"])
def test_a_launch_that_fails_everywhere_blames_no_node_and_ends_at_once(cause):
    hunted = rehearse(cluster(faults=[{"cause": cause}]))
    assert (hunted.verdict.status, len(hunted.rounds)) == ("inconclusive", 1)
    assert "No node is blamed" in hunted.verdict.doubts[0]


def test_a_launcher_that_stops_working_in_mid_hunt_blames_no_node():
    def measure(inventory, round_):
        if round_.number < 3:
            return simulate(inventory, round_)
        return [result_of(trial, Step(TIMED_OUT, 1), "", inventory) for trial in round_.trials]

    assert rehearse(cluster(), measure=measure).verdict.status == "inconclusive"


def test_launches_that_fail_by_chance_blame_no_node():
    def measure(inventory, round_):
        results = simulate(inventory, round_)
        flaky = results[round_.number :: 9] if round_.number < 3 else []
        return [result_of(r.trial, Step(1, 1), "", inventory) if r in flaky else r for r in results]

    verdict = rehearse(cluster(), measure=measure).verdict
    assert verdict.status == "pass"
    assert any("failed on nodes that worked" in note for note in verdict.advice)


def test_rounds_that_are_slow_throughout_convict_nobody():
    stormy = cluster(faults=[{"cause": "acs-iommu", "share": 0.6}])
    one_dip = cluster(faults=[SLOW_NIC])

    def measure(inventory, round_):
        return simulate({2: one_dip, 3: stormy, 4: stormy}.get(round_.number, inventory), round_)

    assert rehearse(cluster(), quick=True, measure=measure).named == set()


def test_a_port_event_in_a_log_names_its_nic():
    def measure(inventory, round_):
        played = play(inventory, round_)
        event = f"{host(3)}:1:1 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_0:1 Got async event : port error\n"
        return [
            result_of(
                trial,
                played[trial.id].step,
                played[trial.id].text
                + event * (host(3) in trial.hosts and trial.settings.nics == ("mlx5_0",)),
                inventory,
            )
            for trial in round_.trials
        ]

    assert rehearse(cluster(), measure=measure).named == {("link-flap", host(3), "mlx5_0", None, None)}


def test_a_host_that_the_engine_saw_dead_is_named_and_left_out():
    def measure(inventory, round_):
        dead = Step(255, 1, (host(3),))
        return [
            result_of(each.trial, dead, "", inventory)
            if round_.number > 1 and host(3) in each.trial.hosts
            else each
            for each in simulate(inventory, round_)
        ]

    hunted = rehearse(cluster(), measure=measure)
    assert hunted.named == {("unresponsive", host(3), None, None, None)}
    assert all(host(3) not in trial.hosts for round_ in hunted.rounds[2:] for trial in round_.trials)


def test_two_nodes_of_one_nic_cannot_be_told_apart():
    verdict = rehearse(cluster(2, nics=1, faults=[SLOW_NIC])).verdict
    assert (verdict.status, verdict.undecided) == ("inconclusive", (host(1), host(2)))


def test_two_leaves_cannot_be_told_apart():
    fault = {"cause": "bad-uplink", "leaf": "leaf0a", "share": 0.4}
    verdict = rehearse(cluster(8, uplinks=1, faults=[fault])).verdict
    assert verdict.status == "inconclusive"
    assert "leaf0a, leaf1a" in verdict.doubts[0]


def test_the_sites_service_levels_carry_the_contrast():
    data = cluster(faults=[{"cause": "adaptive-routing-fault", "from_nodes": 10}]).model_dump(
        exclude_unset=True
    )
    data["fabric"]["service_levels"] = {"adaptive": 1, "static": 0}
    hunted = rehearse(Inventory.model_validate(data))
    assert [each.cause for each in hunted.verdict.findings] == ["adaptive-routing-fault"]
    levels = {each.settings.get("NCCL_IB_SL") for r in hunted.results for each in r.log.transports.values()}
    assert {"0", "1"} <= levels


def test_an_unfinished_hunt_never_passes_and_goes_on_as_it_would_have():
    inventory = cluster()
    hunted, done = rehearse(inventory), 0
    for round_ in hunted.rounds:
        assert verdict_of(hunt_of(inventory, hunted.results[:done])).status == "inconclusive"
        assert hunt_of(inventory, hunted.results[:done]).next_round() == round_
        done += len(round_.trials)


def test_a_log_that_cannot_prove_its_transport_stands_in_the_way_of_a_pass():
    def measure(inventory, round_):
        return [replace(each, unverified="the data was not checked") for each in simulate(inventory, round_)]

    assert rehearse(cluster(), measure=measure).verdict.status == "inconclusive"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "shape",
    [
        {"nodes": 41, "nics": 1, "per_leaf": 4, "uplinks": 1, "noise": 0.03},
        {"nodes": 13, "nics": 4, "per_leaf": 4, "uplinks": 2, "rails": False},
    ],
    ids=["noisy", "last-node-alone"],
)
def test_without_a_map_thin_uplinks_blame_no_node(shape, seed):
    truth = cluster(**shape, seed=seed, faults=[SLOW_NIC | {"host": host(6), "share": 0.75}])
    hunted = rehearse(truth, known=cluster(**shape | {"per_leaf": 0}))
    assert hunted.named <= {("slow-link", host(6), "mlx5_0", None, None)}
    assert hunted.named or host(6) in hunted.verdict.undecided


@pytest.mark.parametrize("seed", range(6))
def test_a_bad_uplink_that_carries_many_routes_does_not_name_the_leaf_at_their_other_end(seed):
    fault = {"cause": "bad-uplink", "leaf": "leaf2a", "share": 0.4, "uplink": 1}
    assert rehearse(cluster(nics=1, uplinks=2, seed=seed, faults=[fault])).named == {place(fault)}


def test_the_retests_of_several_slightly_slow_nics_do_not_pass_for_noise():
    faults = [SLOW_NIC | {"host": host(number), "share": 0.88} for number in (3, 10, 14)]
    for seed in range(6):
        hunted = rehearse(cluster(18, nics=1, per_leaf=8, noise=0.02, seed=seed, faults=faults))
        assert hunted.named == set(map(place, faults))


def test_a_suspect_is_not_dropped_because_other_launches_dipped():
    faults = [SLOW_NIC | {"host": host(12)}, {"cause": "link-down", "host": host(11), "nic": "mlx5_0"}]
    dips = cluster(18, nics=1, faults=faults + [SLOW_NIC | {"host": host(number)} for number in (3, 5)])
    verdict = rehearse(
        cluster(18, nics=1, faults=faults),
        quick=True,
        measure=lambda inventory, round_: simulate(dips if round_.number == 2 else inventory, round_),
    ).verdict
    assert host(12) in {*verdict.undecided, *(each.host for each in verdict.findings)}


@pytest.mark.parametrize("cause", ["slow-link", "link-down"])
def test_a_nic_that_the_trials_cannot_show_they_used_is_not_named(cause):
    def measure(inventory, round_):
        return [
            result_of(r.trial, Step(TIMED_OUT, 1), "", inventory)
            if r.flaw
            else replace(r, unverified="no counters")
            for r in simulate(inventory, round_)
        ]

    inventory = cluster(faults=[{"cause": cause, "host": host(1), "nic": "mlx5_0"}])
    (finding,) = rehearse(inventory, measure=measure, engine="probe-host").verdict.findings
    assert (finding.cause, finding.host, finding.nic) == (cause, host(1), None)
    assert "mlx5_0" not in finding.summary
    assert "no counters" in finding.evidence[-1]


@pytest.mark.parametrize("quick", [False, True])
def test_one_way_trials_find_the_middle_one_of_three_nodes(quick):
    inventory = cluster(3, nics=1, per_leaf=0, faults=[SLOW_NIC | {"host": host(2)}])
    assert rehearse(inventory, quick=quick, engine="probe-host").named == {
        ("slow-link", host(2), "mlx5_0", None, None)
    }


def test_hosts_that_share_one_machine_are_not_blamed_for_their_speed():
    truth = cluster(8, faults=[{"cause": "slow-link", "host": host(3), "nic": "mlx5_0"}])
    hunted = rehearse(truth)
    local = truth.changed(launcher=Local(kind="local"))
    verdict = verdict_of(hunt_of(local, hunted.results))
    assert (hunted.verdict.status, verdict.status, verdict.findings) == ("fail", "inconclusive", ())


def with_nodes(inventory, *kinds):
    """Each kind is a slice of the hosts, and the keys in which they differ."""
    data = inventory.model_dump(exclude_unset=True)
    nodes = data["nodes"][0]
    return Inventory.model_validate(
        data | {"nodes": [nodes | {"hosts": nodes["hosts"][part]} | keys for part, keys in kinds]}
    )


def test_a_node_whose_only_like_partners_are_behind_a_bad_uplink_is_not_blamed():
    fault = {"cause": "bad-uplink", "leaf": "leaf0", "share": 0.4}
    inventory = cluster(8, rails=False, uplinks=1, faults=[fault])
    verdict = rehearse(with_nodes(inventory, (slice(5), {}), (slice(5, 8), {"nic_gbps": 200}))).verdict
    assert verdict.status != "pass"
    assert not any(finding.host for finding in verdict.findings)


def test_a_second_nic_of_the_only_gpu_is_tested_too():
    fault = {"cause": "slow-link", "host": host(5), "nic": "mlx5_1", "share": 0.5}
    assert rehearse(cluster(12, gpus=1, rails=False, faults=[fault])).named == {place(fault)}


@pytest.mark.parametrize("seed", [2, 4])
def test_a_leaf_whose_flows_collide_for_want_of_adaptive_routing_is_not_blamed(seed):
    fault = {"cause": "adaptive-routing-off"}
    assert rehearse(cluster(faults=[fault], seed=seed)).named == {place(fault)}


def test_one_round_in_which_every_launch_fails_does_not_end_the_survey():
    def measure(inventory, round_):
        if round_.number == 2:
            return [result_of(trial, Step(1, 5), "", inventory) for trial in round_.trials]
        return simulate(inventory, round_)

    hunted = rehearse(cluster(routes="balanced"), measure=measure)
    assert (hunted.verdict.findings, len(hunted.rounds) < 15) == ((), True)


@pytest.mark.parametrize("seed", range(6))
def test_where_one_launch_in_five_fails_no_node_is_blamed(seed):
    def measure(inventory, round_):
        rng = random.Random(f"{seed} {round_.number}")
        return [
            result_of(each.trial, Step(1, 1), "", inventory) if rng.random() < 0.2 else each
            for each in simulate(inventory, round_)
        ]

    assert not any(
        each.host for each in rehearse(cluster(routes="balanced"), measure=measure).verdict.findings
    )


def test_a_pass_claims_nothing_of_uplinks_that_its_few_nodes_could_not_take():
    truth = cluster(rails=False, routes="balanced")
    verdict = rehearse(truth, known=truth.only(map(host, (1, 5, 9, 13)))).verdict
    assert (verdict.status, "uplinks" in verdict.smallest_loss) == ("pass", False)


def test_a_node_that_is_alone_on_the_map_is_paired_with_those_off_it():
    data = cluster(9, per_leaf=0).model_dump(exclude_unset=True)
    data["fabric"]["leaves"] = [{"name": "only", "hosts": [host(9)]}]
    assert rehearse(Inventory.model_validate(data)).verdict.status == "pass"
