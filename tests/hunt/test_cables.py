"""Hunts with forwarding tables, which name the cable or the spine."""

import gzip
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.analysis.coverage import cables_covered
from orchestrator.diagnosis.stale_tables import times_together
from orchestrator.model import round_of
from orchestrator.topology import Port, Topology
from tests.hunt.rehearsal import cluster, fat_tree, host, hunt_of, place, rehearse, simulate, verdict_of

TWO_TIERS = {"nodes": 16, "nics": 2, "per_leaf": 4, "spines": 2}
THREE_TIERS = {"nodes": 36, "nics": 1, "per_leaf": 4, "spines": 2, "units_per_pod": 3, "cores": 2}
SHAPES = {
    "two tiers": TWO_TIERS,
    "three tiers": THREE_TIERS,
    "unlucky routes": TWO_TIERS | {"balanced": False},
    "a missing cable": TWO_TIERS | {"missing": 1},
    "whole nodes on a leaf, oversubscribed": TWO_TIERS | {"rails": False, "uplinks": 4},
    "static routing only": TWO_TIERS | {"adaptive_routing": False},
}


def cable_on_route(shape, source, target, hop):
    topology = Topology(fat_tree(**shape))
    out = topology.route(topology.leaf_of[Port(host(source), "mlx5_0")], Port(host(target), "mlx5_0"))[hop]
    return [str(out), str(topology.peer[out])]


def bad_cable(shape, source=1, target=14, hop=0, **more):
    return {"cause": "bad-uplink", "cable": cable_on_route(shape, source, target, hop), "share": 0.5} | more


def static_links(topology, trial):
    ports = [Port(name, trial.settings.nics[0]) for name in trial.hosts]
    hops = zip(ports, ports[1:] + ports[:1], strict=True)
    return [out for source, target in hops for out in topology.route(topology.leaf_of[source], target)]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_healthy_fabric_passes_with_every_reachable_link_loaded_and_no_pairs_colliding(shape):
    inventory = fat_tree(**shape)
    hunted, topology = rehearse(inventory), Topology(inventory)
    assert hunted.verdict.status == "pass"
    loaded = set()
    for round_ in hunted.rounds:
        pairs = [
            each for each in round_.trials if len(each.hosts) == 2 and each.settings.adaptive_routing is False
        ]
        load = Counter(out for trial in pairs for out in static_links(topology, trial))
        assert max(load.values(), default=1) == 1
        loaded.update(load)
    reachable = {
        out
        for ports in topology.rails.values()
        for source in ports
        for target in ports
        for out in topology.route(topology.leaf_of[source], target)
    }
    assert loaded == reachable
    assert len(hunted.verdict.cables) == len(topology.peer) // 2
    assert sum(hunted.verdict.cables.values()) == len(reachable)
    both_ways = sum(topology.peer[out] in reachable for out in reachable) // 2
    assert cables_covered(hunted.verdict)["cables"].exercised == both_ways
    assert any("can hide" in note for note in hunted.verdict.advice) == (len(reachable) < len(topology.peer))


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_slow_cable_is_named_with_both_its_ends(shape):
    fault = bad_cable(shape)
    hunted = rehearse(fat_tree(**shape, faults=[fault]))
    assert hunted.named == {place(fault)}
    [finding] = hunted.verdict.findings
    assert finding.leaf == fault["cable"][0].partition(":")[0]
    assert finding.figures["share"] == pytest.approx(0.5, abs=0.03)
    assert not hunted.verdict.doubts


@pytest.mark.parametrize("way", ["send", "receive"])
def test_a_cable_that_is_slow_one_way_is_named_with_its_direction(way):
    fault = bad_cable(TWO_TIERS, way=way)
    [finding] = rehearse(fat_tree(**TWO_TIERS, faults=[fault])).verdict.findings
    assert f"slow only from {fault['cable'][way == 'receive']}" in finding.summary


def test_a_cable_between_a_spine_and_a_core_has_no_leaf():
    fault = bad_cable(THREE_TIERS, target=30, hop=1)
    hunted = rehearse(fat_tree(**THREE_TIERS, faults=[fault]))
    assert hunted.named == {place(fault)}
    assert hunted.verdict.findings[0].leaf is None


@pytest.mark.parametrize("rough", [False, True])
def test_two_cables_of_one_leaf_and_a_nic_are_named_at_once(rough):
    shape = TWO_TIERS | {"nodes": 32, "per_leaf": 8}
    nic = {"cause": "slow-link", "host": host(20), "nic": "mlx5_1", "share": 0.5}
    faults = [bad_cable(shape, target=9), bad_cable(shape, target=10), nic]
    inventory = fat_tree(**shape, faults=faults, rough=rough)
    hunted = rehearse(inventory)
    assert hunted.named == set(map(place, faults))
    [on_node] = (finding for finding in hunted.verdict.findings if finding.host)
    assert on_node.switch_port == str(Topology(inventory).plugged_into[Port(host(20), "mlx5_1")])


@pytest.mark.parametrize(
    ("shape", "switch"), [(TWO_TIERS, "spine-0-1"), (THREE_TIERS, "spine-1-0"), (THREE_TIERS, "core-1")]
)
def test_a_slow_spine_or_core_is_one_finding(shape, switch):
    fault = {"cause": "slow-switch", "switch": switch, "share": 0.6}
    assert rehearse(fat_tree(**shape, faults=[fault])).named == {place(fault)}


def test_cables_that_every_route_takes_together_are_named_as_a_group_and_not_blamed():
    shape = {"nodes": 8, "nics": 1, "per_leaf": 4, "spines": 4}
    fault = bad_cable(shape, target=5)
    verdict = rehearse(fat_tree(**shape, faults=[fault])).verdict
    assert verdict.status == "inconclusive"
    assert fault["cable"][0] in verdict.doubts[0]
    assert cable_on_route(shape, 1, 5, hop=1)[1] in verdict.doubts[0]


@pytest.mark.parametrize("faults", [[], [bad_cable(TWO_TIERS)]], ids=["healthy", "a bad cable"])
@pytest.mark.parametrize("seed", range(3))
def test_stale_tables_are_noticed_and_nothing_is_blamed(faults, seed):
    verdict = rehearse(fat_tree(**TWO_TIERS, rerouted=1, seed=seed, faults=faults)).verdict
    assert verdict.status == "inconclusive"
    assert any("stale" in doubt and "dump_fts" in doubt for doubt in verdict.doubts)
    assert not verdict.cables


def test_a_slow_nic_is_still_named_when_the_tables_are_stale():
    fault = {"cause": "slow-link", "host": host(6), "nic": "mlx5_1", "share": 0.5}
    assert rehearse(fat_tree(**TWO_TIERS, rerouted=1, faults=[fault])).named == {place(fault)}


def test_a_fabric_that_spreads_static_traffic_too_does_not_pass_its_cables():
    def always_adaptive(truth, round_):
        trials = [
            replace(each, settings=replace(each.settings, adaptive_routing=None)) for each in round_.trials
        ]
        results = simulate(truth, replace(round_, trials=tuple(trials)))
        return [replace(result, trial=trial) for result, trial in zip(results, round_.trials, strict=True)]

    verdict = rehearse(fat_tree(**TWO_TIERS), measure=always_adaptive).verdict
    assert verdict.status == "inconclusive"
    assert "service_levels" in verdict.doubts[0]


def test_a_cable_behind_which_other_nodes_sit_is_slow_or_busy():
    fault = bad_cable(TWO_TIERS)
    inventory = fat_tree(**TWO_TIERS, faults=[fault])
    verdict = rehearse(inventory, known=inventory.only(inventory.hosts[1:])).verdict
    assert verdict.status == "inconclusive"
    assert "slow or busy" in verdict.doubts[0]
    assert [set(cable) for cable in verdict.busy_cables] == [set(fault["cable"])]


def test_the_ring_of_all_nodes_collides_by_the_tables_and_so_shows_absent_adaptive_routing():
    inventory = fat_tree(**TWO_TIERS, faults=[{"cause": "adaptive-routing-off"}])
    hunted, topology = rehearse(inventory), Topology(inventory)
    assert [finding.cause for finding in hunted.verdict.findings] == ["adaptive-routing-off"]
    rings = [each for round_ in hunted.rounds for each in round_.trials if "interleaved" in each.purpose]
    assert rings
    assert all(max(Counter(static_links(topology, ring)).values()) > 1 for ring in rings)


def test_without_tables_a_bad_cable_above_the_spines_is_not_laid_on_a_leaf():
    fault = bad_cable(THREE_TIERS, target=30, hop=1, share=0.3)
    verdict = rehearse(fat_tree(**THREE_TIERS, tables=False, faults=[fault])).verdict
    assert not any(finding.leaf or finding.host for finding in verdict.findings)
    assert any("above the spines" in note for note in verdict.advice)


def test_a_hunt_cut_short_names_the_cables_that_it_has_not_measured():
    inventory = fat_tree(**TWO_TIERS, balanced=False)
    results = rehearse(inventory).results
    verdict = verdict_of(hunt_of(inventory, [each for each in results if round_of(each.trial.id) <= 2]))
    assert any(doubt.startswith("Not shown to be good") and "spine-0" in doubt for doubt in verdict.doubts)


def with_slower_uplinks(tmp_path, faults):
    """The file says that links between switches run at half the NICs' rate, and they do."""
    spines = [{"cause": "slow-switch", "switch": f"spine-0-{n}", "share": 0.5} for n in range(2)]
    truth = fat_tree(**TWO_TIERS, faults=[*spines, *faults])
    lines = gzip.decompress(Path(truth.fabric.ibnetdiscover).read_bytes()).decode().splitlines(keepends=True)
    path = tmp_path / "ibnetdiscover.txt"
    path.write_text(
        "".join(line.replace("NDR", "HDR") if re.match(r'\[\d+\]\s+"S-', line) else line for line in lines)
    )
    known = truth.changed(fabric=truth.fabric.model_copy(update={"ibnetdiscover": str(path)}))
    return rehearse(truth, known=known)


@pytest.mark.parametrize(
    "faults",
    [
        [],
        [bad_cable(TWO_TIERS, share=0.25)],
        [{"cause": "slow-link", "host": host(6), "nic": "mlx5_1", "share": 0.7}],
    ],
    ids=["healthy", "a cable", "a NIC that is still faster than an uplink"],
)
def test_uplinks_that_are_slower_than_the_nics_by_design_are_no_fault_and_hide_none(tmp_path, faults):
    hunted = with_slower_uplinks(tmp_path, faults)
    assert hunted.named == set(map(place, faults))
    assert not hunted.verdict.doubts


def test_without_tables_a_slow_spine_is_not_laid_on_its_leaves():
    fault = {"cause": "slow-switch", "switch": "spine-0-1", "share": 0.6}
    verdict = rehearse(fat_tree(nodes=32, nics=2, per_leaf=8, spines=4, tables=False, faults=[fault])).verdict
    assert verdict.status == "inconclusive"
    assert any("points to a spine" in doubt for doubt in verdict.doubts)


@pytest.mark.parametrize("seed", range(12))
def test_our_own_collisions_under_partly_stale_tables_blame_nothing(seed):
    assert not rehearse(fat_tree(16, 1, 4, 2, balanced=False, rerouted=0.5, seed=seed)).named


def test_without_tables_the_slow_spine_of_a_small_pod_is_not_laid_on_one_of_its_leaves():
    fault = {"cause": "slow-switch", "switch": "spine-1-0", "share": 0.7}
    verdict = rehearse(fat_tree(16, 1, 4, 2, units_per_pod=2, cores=2, tables=False, faults=[fault])).verdict
    assert verdict.status == "inconclusive"


@pytest.mark.parametrize(("pairs", "slow", "times"), [(250, 2, 4), (250, 25, 4), (7000, 1200, 7)])
def test_it_takes_longer_to_call_tables_stale_among_thousands_of_pairs_on_a_busy_fabric(pairs, slow, times):
    static = SimpleNamespace(links=["a link"])
    assert (
        times_together([SimpleNamespace(observation=static, bad=index < slow) for index in range(pairs)])
        == times
    )


def test_other_jobs_on_many_shared_leaves_are_not_taken_for_a_slow_spine():
    busy = [f"leaf{unit}{rail}" for unit in range(4) for rail in "ab"]
    truth = cluster(32, 2, 8, routes="balanced", busy_leaves=busy)
    verdict = rehearse(truth, known=truth.only(truth.hosts[1::2] + truth.hosts[2::4])).verdict
    assert any("slow or busy" in doubt for doubt in verdict.doubts)
    assert not any("spine" in doubt for doubt in verdict.doubts)
