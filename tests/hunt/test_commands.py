"""`busbw demo`, and `busbw drain` as far as it goes without Slurm."""

import shlex

import pytest

from tests.builders import busbw, verdict, write

FINDINGS = [
    {"cause": "slow-link", "host": "gpu02", "nic": "mlx5_3"},
    {"cause": "slow-nvlink", "host": "gpu02", "gpu": 0},
    {"cause": "unresponsive", "host": "gpu07"},
    {"cause": "unresponsive", "host": "gpu08"},
    {"cause": "bad-uplink", "leaf": "leaf1"},
    {"cause": "gdr-unavailable"},
]
NO_SLURM = {"env": {"PATH": ""}}


def saved(folder, findings, simulated=False):
    write(folder / "verdict.json", {"findings": findings, "simulated": simulated})
    return folder


def test_the_demo_names_its_planted_faults_and_never_drains(tmp_path):
    done = busbw("demo", "--out", tmp_path)
    assert done.returncode == 0
    assert done.stdout.count("SIMULATED") == 2
    assert verdict(tmp_path / "sweep")["status"] == "fail"
    named = {
        (each["cause"], each.get("host") or each["leaf"]) for each in verdict(tmp_path / "hunt")["findings"]
    }
    assert named == {
        ("slow-link", "gpu17"),
        ("link-flap", "gpu58"),
        ("slow-nvlink", "gpu42"),
        ("bad-uplink", "leaf-3-0"),
    }
    cables = [each["cable"] for each in verdict(tmp_path / "hunt")["findings"] if "cable" in each]
    assert cables == [["leaf-3-0:43", "spine-0-1:27"]]
    assert busbw("plan", tmp_path / "hunt" / "cluster.yaml").returncode == 0
    shown = busbw("drain", tmp_path / "hunt", **NO_SLURM).stdout.splitlines()
    assert len(shown) == 3 and all(line.startswith("# SIMULATED: scontrol") for line in shown)
    refused = busbw("drain", tmp_path / "hunt", "--yes", **NO_SLURM)
    assert refused.returncode == 2 and "simulated verdict" in refused.stderr


def test_drain_gives_each_node_its_reason_and_spares_the_fabrics_victims(tmp_path):
    done = busbw("drain", saved(tmp_path, FINDINGS), **NO_SLURM)
    assert done.returncode == 0
    assert [shlex.split(line)[2:] for line in done.stdout.splitlines()] == [
        ["NodeName=gpu02", "State=DRAIN", "Reason=busbw: slow-link mlx5_3, slow-nvlink GPU 0"],
        ["NodeName=gpu[07-08]", "State=DRAIN", "Reason=busbw: unresponsive"],
    ]
    assert "bad-uplink is no one node's fault" in done.stderr


def test_drain_tells_where_a_nic_is_plugged_in_and_which_cable_it_leaves_alone(tmp_path):
    cable = {"cause": "bad-uplink", "cable": ["spine1:3", "core2:5"]}
    done = busbw("drain", saved(tmp_path, [FINDINGS[0] | {"switch_port": "leaf1:2"}, cable]), **NO_SLURM)
    assert shlex.split(done.stdout)[-1] == "Reason=busbw: slow-link mlx5_3 at leaf1:2"
    assert "bad-uplink spine1:3 to core2:5 is no one node's fault" in done.stderr


def test_faults_of_no_one_node_drain_nothing_even_with_yes(tmp_path):
    done = busbw("drain", saved(tmp_path, FINDINGS[4:]), "--yes", **NO_SLURM)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("name", ["gpu[01-99]", "ALL", "a,b"])
def test_a_name_that_slurm_reads_as_many_nodes_is_refused(tmp_path, name):
    done = busbw("drain", saved(tmp_path, [{"cause": "unresponsive", "host": name}]), **NO_SLURM)
    assert (done.returncode, done.stdout) == (2, "")


def test_a_missing_or_damaged_verdict_is_explained(tmp_path):
    assert "holds no verdict.json" in busbw("drain", tmp_path).stderr
    (tmp_path / "verdict.json").write_text("{")
    done = busbw("drain", tmp_path)
    assert done.returncode == 2 and "is damaged" in done.stderr
