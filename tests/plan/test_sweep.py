import itertools
from collections import Counter

import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.config.loading import load_inventory, load_suite
from orchestrator.errors import InputError
from orchestrator.plan.sweep import Sweep
from orchestrator.topology import Port, Topology
from tests.builders import ROOT, busbw, cluster, inventory, suite, write
from tests.hunt.rehearsal import fat_tree

GIB = 2**30


def rounds(cluster, engine="nccl-tests", **matrix):
    return list(Sweep(cluster, suite(**matrix), engine).rounds())


def firsts(*args, **matrix):
    return [round_.trials[0] for round_ in rounds(*args, **matrix)]


def test_the_ladder_ends_at_all_and_gdr_applies_only_across_nodes():
    trials = firsts(inventory(6), nodes="ladder", gdr=[True, False])
    assert [(len(trial.hosts), trial.settings.gdr) for trial in trials] == [
        (1, None), (2, True), (2, False), (4, True), (4, False), (6, True), (6, False),
    ]  # fmt: skip


def test_the_default_algorithm_does_not_flatter_the_network():
    trials = firsts(inventory(), nodes=2, collectives=["all_reduce", "all_gather", "alltoall"])
    assert [trial.settings.algo for trial in trials] == ["Ring", "Ring", None]
    assert firsts(inventory(), nodes=2, algo="auto")[0].settings.algo is None


def test_cells_that_mean_nothing_are_left_out_with_a_reason():
    matrix = suite(collectives=["all_gather"], nodes=[1, 2, 9], algo=["Ring", "Tree"], gdr=[True, False])
    sweep = Sweep(inventory(), matrix, "nccl-tests")
    assert len(sweep.slots) == 3
    assert sum(sweep.left_out.values()) == 12 - 3
    reasons = "; ".join(sweep.left_out)
    for said in (
        "all_gather has no Tree",
        "one node uses no network",
        "9 nodes are asked for, and there are 8",
    ):
        assert said in reasons


def test_host_memory_trials_carry_no_gpu_switch():
    alone, across = firsts(inventory(), "probe-host", nodes=[1, 2], gdr=[True, False], nvlink=[True, False])
    assert alone.settings.labels() == across.settings.labels() == {}
    assert (alone.gpus, across.gpus) == ((0, 1), (0, 2, 4, 6))


def test_a_site_that_switches_gdr_off_gets_no_cell_that_claims_it():
    assert [t.settings.gdr for t in firsts(inventory(env={"NCCL_NET_GDR_LEVEL": "LOC"}), nodes=2)] == [False]
    assert [t.settings.gdr for t in firsts(inventory(env={"NCCL_IB_DISABLE": "1"}), nodes=2)] == [None]


def test_sets_inside_leaves_run_side_by_side_and_never_straddle():
    (round_,) = rounds(inventory(10, per_leaf=5), nodes=2)
    assert [[int(host[3:]) for host in trial.hosts] for trial in round_.trials] == [
        [1, 2],
        [3, 4],
        [6, 7],
        [8, 9],
    ]


def test_sets_across_leaves_share_no_leaf():
    cluster = inventory(20, per_leaf=3)
    (round_,) = rounds(cluster, nodes=4)
    leaf_of = Topology(cluster).leaf_of
    leaves = [{leaf_of[Port(host, "mlx5_0")] for host in trial.hosts} for trial in round_.trials]
    assert len(leaves) == 3
    assert all(a.isdisjoint(b) for a, b in itertools.combinations(leaves, 2))


@pytest.mark.parametrize("per_leaf", [0, 5])
def test_node_sets_vary_so_that_no_node_is_in_all_of_them(per_leaf):
    planned = rounds(inventory(15, per_leaf=per_leaf), nodes=[2, 4, 8], repeats=2)
    sets = [set(trial.hosts) for round_ in planned for trial in round_.trials]
    assert not set.intersection(*sets)
    assert len(set.union(*sets)) == 15


def test_without_a_map_only_nodes_alone_run_side_by_side():
    assert [len(round_.trials) for round_ in rounds(inventory(per_leaf=0), nodes=[1, 2])] == [8, 1]


def test_hosts_are_ordered_by_leaf():
    leaves = [{"name": "odd", "hosts": "gpu01,gpu03"}, {"name": "even", "hosts": "gpu02,gpu04"}]
    (trial,) = firsts(inventory(4, fabric={"leaves": leaves}), nodes="all")
    assert trial.hosts == ("gpu01", "gpu03", "gpu02", "gpu04")


@pytest.mark.parametrize(
    ("gpu", "gpus", "expected_rounds"), [("H100-SXM", 8, 7), ("H100-SXM", 5, 5), ("L40S", 4, 6)]
)
def test_every_gpu_pair_runs_once_and_together_only_over_an_nvswitch(gpu, gpus, expected_rounds):
    box = Inventory(nodes=[{"hosts": "box", "gpu": gpu, "gpus": gpus}])
    planned = rounds(box, nodes=1, gpus="pairs")
    assert len(planned) == expected_rounds
    assert sorted(t.gpus for r in planned for t in r.trials) == list(itertools.combinations(range(gpus), 2))


@pytest.mark.parametrize(
    ("gpu", "largest"), [("V100-SXM", 4 * GIB), ("A100-SXM", 8 * GIB), ("H100-SXM", 16 * GIB)]
)
def test_sizes_respect_gpu_memory(gpu, largest):
    box = Inventory(nodes=[{"hosts": "box", "gpu": gpu, "gpus": 8}])
    assert firsts(box, nodes=1, sizes={"max": "64G"})[0].sizes.max == largest


def test_default_sizes_reach_the_plateau_and_are_alike_for_gdr_on_and_off():
    assert {trial.sizes.max for trial in firsts(inventory(), nodes=[1, 8], gdr=[True, False])} == {8 * GIB}


def test_half_the_nics_are_spread_over_the_node():
    assert [t.settings.nics for t in firsts(inventory(), nodes=2, nics=["half", "all"])] == [
        ("mlx5_0", "mlx5_2"),
        (),
    ]


def test_copies_from_the_host_take_each_gpu_in_turn_and_then_all():
    matrix = {"collectives": "host_to_gpu", "nodes": [1, 2], "gpus": [1, "all"]}
    trials = firsts(inventory(), "probe-gpu", **matrix)
    assert [trial.gpus for trial in trials] == [*((gpu,) for gpu in range(8)), tuple(range(8))]
    with pytest.raises(InputError, match="probe-gpu"):
        rounds(inventory(), **matrix)


def test_node_sets_climb_no_higher_than_they_must_and_share_no_pod_that_they_leave():
    tree = fat_tree(48, units_per_pod=3, cores=2)  # four pods of three units of four nodes
    mixed = sorted(tree.hosts, key=lambda host: (int(host[1:]) - 1) % 12 // 4)  # neighbours are in other pods
    cluster = tree.changed(nodes=(tree.nodes[0].model_copy(update={"hosts": tuple(mixed)}),))
    topology = Topology(cluster)
    pod_of = {host: topology.levels[0][topology.leaves_of(host)[0][1]] for host in mixed}
    planned = rounds(cluster, nodes=[4, 8, 16, "all"])
    spans = [[topology.level_spanned(trial.hosts) for trial in round_.trials] for round_ in planned]
    assert spans == [[None] * 12, ["leaf"] * 4, ["pod"] * 2, ["pod"]]
    one, other = ({pod_of[host] for host in trial.hosts} for trial in planned[2].trials)
    assert len(one) == len(other) == 2 and one.isdisjoint(other)
    assert len(list(itertools.groupby(planned[3].trials[0].hosts, pod_of.get))) == 4


def test_an_exploding_matrix_is_refused():
    with pytest.raises(InputError, match="limit of 100,000"):
        Sweep(inventory(), suite(env={f"V{n}": list(range(10)) for n in range(30)}), "nccl-tests")


def test_a_suite_with_nothing_to_run_says_why():
    with pytest.raises(InputError, match=r"nothing to run.*4 nodes are asked for"):
        Sweep(inventory(2), suite(nodes=4), "nccl-tests")


@pytest.mark.parametrize("name", ["smoke", "standard", "intra-node", "tuning", "roce", "acceptance"])
def test_built_in_suites_book_no_gpu_twice_and_mix_no_kinds_on_any_sample(name):
    for path in (ROOT / "inventories").glob("*.yaml"):
        cluster = load_inventory(path)
        if (name, cluster.fabric.kind) == ("roce", "efa"):
            continue  # EFA has no queue pairs to compare
        planned = list(Sweep(cluster, load_suite(name), "nccl-tests").rounds())
        assert len({round_.purpose for round_ in planned}) == len(planned) > 0
        for round_ in planned:
            booked = Counter((host, gpu) for t in round_.trials for host in t.hosts for gpu in t.gpus)
            assert max(booked.values()) == 1
            assert all(len({cluster.kinds_by_host[host] for host in t.hosts}) == 1 for t in round_.trials)


def test_plan_shows_cells_reasons_and_time_and_writes_nothing(tmp_path):
    done = busbw("plan", write(tmp_path / "c.yaml", cluster()), cwd=tmp_path)
    assert done.returncode == 0
    assert "gdr=off algo=Ring" in done.stdout
    assert "3 cells: one node uses no network" in done.stdout
    assert "21 rounds, 66 trials, about" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]


def test_mistakes_in_both_files_come_together_with_exit_2(tmp_path):
    done = busbw(
        "plan", write(tmp_path / "c", cluster(nmae="x")), "--suite", write(tmp_path / "s", {"gdr": "maybe"})
    )
    assert done.returncode == 2
    assert "nmae" in done.stderr and "maybe" in done.stderr and "Traceback" not in done.stderr


def test_a_gdr_level_in_the_suites_env_sets_the_label():
    matrix = suite(nodes=2, gdr=[True, False], env={"NCCL_NET_GDR_LEVEL": ["LOC", "SYS"]})
    settings = [slot.cells[0].settings for slot in Sweep(inventory(), matrix, "nccl-tests").slots]
    assert [(each.gdr, each.env[0][1]) for each in settings] == [(False, "LOC"), (True, "SYS")]


def test_a_count_of_cells_too_long_to_print_is_refused():
    with pytest.raises(InputError, match="past the limit"):
        Sweep(inventory(), suite(env={f"A{n}": [1, 2] for n in range(15_000)}), "nccl-tests")


def test_tcp_on_purpose_gets_the_time_that_tcp_takes():
    matrix = suite(nodes=2, sizes="8G")
    (round_,) = Sweep(inventory(env={"NCCL_NET": "Socket"}), matrix, "nccl-tests").rounds()
    assert round_.timeout_s > 2 * 25 * 15  # 25 operations each way, of 15 s at 1 GB/s
