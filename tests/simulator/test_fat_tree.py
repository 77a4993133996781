"""Simulated fabrics with spines, cores and forwarding tables."""

from collections import Counter

import pytest

from orchestrator.errors import InputError
from orchestrator.simulator.subnet import subnet_of
from orchestrator.topology import Port, Topology
from tests.hunt.rehearsal import fat_tree, host
from tests.simulator.rig import shares

THREE_TIERS = {"units_per_pod": 2, "cores": 2}
FULL = pytest.approx(1, abs=0.03)
HALF = pytest.approx(0.5, abs=0.03)


def exact(**keys):
    return fat_tree(**THREE_TIERS | {"noise": 0} | keys)


def cables_to(source, target, **keys):
    topology = Topology(exact(**keys))
    route = topology.route(topology.leaf_of[Port(host(source), "mlx5_0")], Port(host(target), "mlx5_0"))
    return [(str(out), str(topology.peer[out])) for out in route]


def one_way(inventory, *jobs, **keys):
    return shares(inventory, *jobs, collective="broadcast", **keys)


def routes_along_rails(topology):
    return {
        (leaf, target): topology.route(leaf, target)
        for rail, targets in topology.rails.items()
        for leaf in topology.leaves_on[rail]
        for target in targets
    }


@pytest.mark.parametrize("shape", [{}, THREE_TIERS, THREE_TIERS | {"rails": False}, {"uplinks": 2}])
def test_balanced_routes_load_the_cables_of_a_tier_alike(shape):
    topology = Topology(fat_tree(32, **shape))
    routes = [topology.route(leaf, target) for leaf in topology.switches for target in topology.leaf_of]
    loads = Counter(out for route in routes for out in route)
    hops = {
        (topology.tier[near.switch], topology.tier[far.switch], loads[near])
        for near, far in topology.peer.items()
    }
    assert len(hops) == 2 * (max(topology.tier.values()) - 1)


def test_unlucky_routes_collide_and_missing_cables_are_routed_around():
    unlucky = Topology(fat_tree(balanced=False, missing=3, **THREE_TIERS))
    whole = Topology(fat_tree(**THREE_TIERS))
    assert len(whole.peer) - len(unlucky.peer) == 2 * 3
    assert unlucky.peer.items() < whole.peer.items()
    targets = whole.switches["leaf-3-0"].ports
    spread = [len({each.route("leaf-0-0", port)[0] for port in targets}) for each in (whole, unlucky)]
    assert spread[0] == 4 > spread[1]


@pytest.mark.parametrize("hop", range(4))
def test_a_bad_cable_slows_the_static_flows_that_take_it(hop):
    inventory = exact(faults=[{"cause": "bad-uplink", "cable": cables_to(1, 13)[hop], "share": 0.5}])
    assert one_way(inventory, (1, 13), (2, 14), (3, 15)) == [HALF, FULL, FULL]
    assert one_way(inventory, (1, 13), adaptive=True) == [FULL]


@pytest.mark.parametrize(("way", "expected"), [("send", HALF), ("receive", FULL)])
def test_a_cable_may_be_slow_one_way(way, expected):
    fault = {"cause": "bad-uplink", "cable": cables_to(1, 13)[1], "share": 0.5, "way": way}
    assert one_way(exact(faults=[fault]), (1, 13)) == [expected]


def test_a_slow_core_slows_only_traffic_between_pods():
    core = cables_to(1, 13)[2][0].partition(":")[0]
    inventory = exact(faults=[{"cause": "slow-switch", "switch": core, "share": 0.5}])
    assert one_way(inventory, (1, 13), (2, 5)) == [HALF, FULL]


def test_adaptive_flows_share_what_is_left_of_a_bundle():
    inventory = exact(faults=[{"cause": "slow-switch", "switch": "spine-0-0", "share": 0.5}])
    rates = one_way(inventory, (1, 5), (2, 6), (3, 7), (4, 8), adaptive=True)
    assert rates == [pytest.approx(0.75, abs=0.03)] * 4


def test_static_flows_that_meet_on_a_cable_share_it():
    first = cables_to(1, 13)[0]
    twin = next(target for target in range(5, 9) if cables_to(2, target)[0] == first)
    assert one_way(exact(), (1, 13), (2, twin)) == [HALF, HALF]


def test_other_jobs_load_some_cables():
    rates = one_way(exact(busy_leaves=["leaf-0-0"]), (1, 5), (2, 6), (3, 7), (4, 8))
    assert sorted(rates) == [HALF, FULL, FULL, FULL]


@pytest.mark.parametrize(("rerouted", "least", "most"), [(0, 0, 0), (0.3, 0.05, 0.4), (1, 0.5, 1)])
def test_the_true_routes_may_have_moved_since_they_were_saved(rerouted, least, most):
    inventory = exact(nodes=32, rerouted=rerouted)
    subnet, saved = subnet_of(inventory), routes_along_rails(Topology(inventory))
    moved = [
        tuple(cable.near for cable in subnet.path(*key)) != route for key, route in saved.items() if route
    ]
    assert least <= sum(moved) / len(moved) <= most


def test_without_tables_the_simulator_routes_by_itself():
    inventory = exact(tables=False, faults=[{"cause": "bad-uplink", "leaf": "leaf-0-0", "share": 0.5}])
    assert sorted(one_way(inventory, (1, 13), (2, 14), (3, 15), (4, 16))) == [HALF, FULL, FULL, FULL]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (
            {"cause": "bad-uplink", "cable": ["leaf-0-0:5", "spine-0-1:1"]},
            "'leaf-0-0:5' leads to spine-0-0:1",
        ),
        ({"cause": "bad-uplink", "cable": ["leaf-0-0:1", "spine-0-0:1"]}, "leads to no switch"),
        ({"cause": "bad-uplink", "leaf": "leaf-0-0", "uplink": 4}, "has 4 uplinks"),
        ({"cause": "slow-switch", "switch": "leaf-0-0"}, "no spine or core 'leaf-0-0'"),
        ({"cause": "slow-switch", "leaf": "core-0"}, "no leaf 'core-0'"),
    ],
)
def test_a_fault_on_a_part_that_is_not_there_is_refused(fault, words):
    with pytest.raises(InputError, match=rf"launcher\.faults\[0\].*{words}"):
        subnet_of(exact(faults=[fault]))
