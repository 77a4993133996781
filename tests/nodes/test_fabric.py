"""A small rail-optimised fabric, written out as ibnetdiscover would."""

from pathlib import Path

import pytest

from orchestrator.config.loading import load_inventory
from orchestrator.nodes.answers import Answers
from orchestrator.nodes.cabling import owners_by_guid, with_hosts
from orchestrator.nodes.check import check_cabling
from orchestrator.nodes.checks.fabric import judge_fabric, judge_saved_cabling
from orchestrator.nodes.discover import Request, discover
from orchestrator.nodes.inspection import Inspection
from orchestrator.topology import Port, Topology
from orchestrator.topology.ibnetdiscover import read_cables
from tests.hunt.rehearsal import fat_tree
from tests.nodes.machine import Machine, inventory

RAILS = ["mlx5_0", "mlx5_2"]
CLUSTER = inventory(nics=RAILS)


def fabric(labels=RAILS):
    """switch -> its cables, each [description or switch, rate]."""
    return {
        f"leaf{rail}": [
            *([f"n{host} {label}", "4xNDR"] for host in range(1, 5)),
            *(["spine", "4xNDR"] for _ in range(3)),
        ]
        for rail, label in enumerate(labels)
    }


def write(path, leaves, guids=None):
    names = [*leaves, "spine"]
    spine = [[leaf, rate] for leaf, cables in leaves.items() for far, rate in cables if far == "spine"]
    lines = []
    for switch, cables in (leaves | {"spine": spine}).items():
        lines.append(
            f'Switch\t65 "S-{names.index(switch):016x}"\t\t# "MF0;{switch}:MQM9700/U1" base port 0 lid 1'
        )
        for port, (far, rate) in enumerate(cables, 1):
            guid = (guids or {}).get((switch, port), f"{names.index(switch) + 1:08x}{port:08x}")
            end = f'"H-{guid}"[1]({guid}) '
            if far in names:
                nth = [cable[0] for cable in cables[:port]].count(far) - 1
                back = [index for index, cable in enumerate(leaves.get(far, spine), 1) if cable[0] == switch][
                    nth
                ]
                end = f'"S-{names.index(far):016x}"[{back}]'
            lines.append(f'[{port}]\t{end}\t\t# "{far}" lid 9 {rate}')
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def verdict_on(tmp_path):
    def judged(leaves, cluster=CLUSTER):
        cabling = with_hosts(read_cables(write(tmp_path / "ib", leaves)), cluster and cluster.hosts)
        return Inspection(fabric=judge_fabric(cabling, cluster)).verdict

    return judged


@pytest.fixture
def discovered(tmp_path):
    def loaded(leaves, **options):
        text, _ = discover(Request(ibnetdiscover=write(tmp_path / "ib", leaves), **options))
        (tmp_path / "c.yaml").write_text(text)
        return load_inventory(tmp_path / "c.yaml")

    return loaded


def places(verdict):
    return [(f.cause, f.host or f.leaf, f.nic) for f in verdict.findings]


def swapped():
    leaves = fabric()
    leaves["leaf0"][1], leaves["leaf1"][1] = leaves["leaf1"][1], leaves["leaf0"][1]
    return leaves


@pytest.mark.parametrize("cluster", [CLUSTER, None])
def test_each_fault_is_found_once_with_or_without_an_inventory(verdict_on, cluster):
    assert verdict_on(fabric(), cluster).status == "pass"
    leaves = swapped()
    leaves["leaf0"][2][1] = "2xNDR"
    leaves["leaf0"][5][1] = "4xHDR"
    leaves["leaf1"].pop()
    assert places(verdict_on(leaves, cluster)) == [
        ("slow-link", "n3", "mlx5_0"),
        ("bad-uplink", "leaf0", None),
        ("bad-uplink", "leaf1", None),
        ("miscabled", "n2", "mlx5_2"),
        ("miscabled", "n2", "mlx5_0"),
    ]


def test_split_ports_and_an_older_leaf_are_designs_and_no_faults(verdict_on):
    leaves = fabric()
    for cable in leaves["leaf0"]:
        cable[1] = "4xHDR" if cable[0] == "spine" else "2xNDR"
    assert verdict_on(leaves, None).status == "pass"
    assert len(verdict_on(leaves).findings) == 4  # this inventory calls for 400 Gb/s


def test_the_inventorys_design_counts_where_the_leaves_agree_with_each_other(verdict_on):
    design = [{"name": "leaf0", "hosts": "n1", "nics": ["mlx5_2"], "uplinks": 4}]
    verdict = verdict_on(fabric(), inventory(nics=RAILS, fabric={"leaves": design}))
    assert places(verdict) == [("bad-uplink", "leaf0", None), ("miscabled", "n1", "mlx5_2")]


def test_a_cable_or_a_host_that_the_file_lacks_is_no_pass(verdict_on):
    leaves = fabric()
    leaves["leaf1"][0][0] = "MT4129 ConnectX7   Mellanox Technologies"
    assert verdict_on(leaves).doubts == ("the file has no cable for mlx5_2 of n1",)
    assert verdict_on(fabric(), inventory("n[1-5]", nics=RAILS)).doubts == ("n5 not in the file",)
    assert verdict_on(fabric(), inventory("other")).status == "inconclusive"


def test_a_file_that_is_cut_short_shows_no_missing_uplink(tmp_path):
    path = write(tmp_path / "ib", fabric())
    path.write_text("\n".join(path.read_text().splitlines()[:14]))
    verdict = check_cabling(path).verdict
    assert (verdict.findings, verdict.doubts) == ((), ("the file is cut short: it lacks the ports of spine",))


def test_an_adapter_without_a_name_is_known_by_its_guid(tmp_path):
    leaves, machine = fabric(), Machine(serial=7)
    leaves["leaf1"][0][0] = "MT4129 ConnectX7   Mellanox Technologies"
    cables = read_cables(write(tmp_path / "ib", leaves, {("leaf1", 1): machine.guid("mlx5_2")}))
    answers = Answers.of({"n1": machine.output(tmp_path / "n1")}, {})
    cabling = with_hosts(cables, CLUSTER.hosts, answers.sections)
    assert [(cable.nic, cable.switch) for cable in cabling.by_host["n1"]] == [
        ("mlx5_0", "leaf0"),
        ("mlx5_2", "leaf1"),
    ]


def test_discover_takes_rails_and_uplinks_and_claims_no_cable_that_is_not_there(discovered):
    cluster = discovered(swapped(), gpus=4)
    assert [(leaf.name, leaf.hosts, leaf.nics, leaf.uplinks) for leaf in cluster.fabric.leaves] == [
        ("leaf0", ("n1", "n3", "n4"), ("mlx5_0",), 3),
        ("leaf1", ("n1", "n3", "n4"), ("mlx5_2",), 3),
    ]
    assert str(cluster.kinds[0]) == "4 x GPU, 2 x 400 Gb/s"


def test_a_label_is_never_passed_off_as_a_device(discovered):
    leaves = fabric(["HCA-1", "HCA-3"])
    leaves["leaf0"].append(["localhost HCA-1", "4xNDR"])
    cluster = discovered(leaves)
    assert (cluster.hosts, cluster.kinds[0].nics) == (CLUSTER.hosts, ())
    assert [leaf.name for leaf in cluster.fabric.leaves] == ["leaf0+leaf1"]
    named = discovered(leaves, nic_names="HCA-1=mlx5_0,HCA-3=mlx5_10")
    assert Topology(named).leaf_of[Port("n2", "mlx5_10")] == "leaf1"


def test_switches_that_share_a_description_stay_apart(tmp_path):
    path = write(tmp_path / "ib", fabric())
    path.write_text(
        path.read_text().replace("MF0;leaf0:MQM9700/U1", "Quantum").replace("MF0;leaf1:MQM9700/U1", "Quantum")
    )
    assert list(with_hosts(read_cables(path)).leaves) == [
        "Quantum 0x0000000000000000",
        "Quantum 0x0000000000000001",
    ]


def test_the_inventorys_own_file_is_held_against_the_nodes(tmp_path):
    machine = Machine(serial=7)
    owners = owners_by_guid(Answers.of({"n1": machine.output(tmp_path / "n1")}, {}).sections)
    true = {(f"leaf{rail}", 1): machine.guid(nic) for rail, nic in enumerate(RAILS)}

    def doubts(name, guids, hosts="n[1-4]"):
        saved = {"ibnetdiscover": str(write(tmp_path / name, fabric(), guids))}
        notes = judge_saved_cabling(inventory(hosts, nics=RAILS, fabric=saved), owners)
        return Inspection(fabric=notes).verdict.doubts

    assert doubts("same", true) == ()
    (replaced,) = doubts("replaced", true | {("leaf1", 1): "ab"})
    assert "n1 mlx5_2 has the GUID" in replaced and "0x00000000000000ab for it, at leaf1:1" in replaced
    assert "no cable is known for the NICs of n5" in doubts("fewer", true, "n[1-5]")[0]


def test_discover_keeps_the_spines_and_the_cores(tmp_path):
    tree = fat_tree(units_per_pod=2, cores=2)
    (tmp_path / "c.yaml").write_text(discover(Request(ibnetdiscover=Path(tree.fabric.ibnetdiscover)))[0])
    written, cabled = Topology(load_inventory(tmp_path / "c.yaml")), Topology(tree)
    assert (written.tier, written.levels) == (cabled.tier, cabled.levels)
