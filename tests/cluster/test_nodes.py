"""`discover` and `check` through real srun and sshd."""

import csv
import json

import yaml

from tests.cluster.harness import wait_until
from tests.nodes.machine import NICS, Machine


def hardware(lab, folder, slow):
    """Gives each node a made-up machine, and returns the `setup` line that enters it."""
    for serial, node in enumerate(["login", *lab.nodes]):
        machine = Machine(serial)
        if node == slow:
            machine.port("mlx5_3", {"rate": "200 Gb/sec (2X NDR)"})
        machine.install(folder / node)
    return f". {folder}/$(hostname)/enter"


def write_inventory(folder, launcher):
    nodes = [{"hosts": "node[01-08]", "gpu": "H100-SXM", "gpus": 4, "nics": NICS, "nic_gbps": 400}]
    (folder / "c.yaml").write_text(json.dumps({"launcher": launcher, "nodes": nodes}))
    return folder / "c.yaml"


def test_what_discover_prints_runs_unedited(lab, tmp_path):
    found = lab.busbw("discover")
    assert found.returncode == 0, found.stderr
    assert yaml.safe_load(found.stdout) == {
        "name": "lab",
        "launcher": {"kind": "slurm", "partition": "gpu"},
        "nodes": [{"hosts": "node[01-08]", "gpus": 4}],
        "fabric": {
            "leaves": [{"name": "leaf1", "hosts": "node[01-04]"}, {"name": "leaf2", "hosts": "node[05-08]"}],
            "switches": [{"name": "spine", "children": "leaf[1-2]"}],
        },
    }
    (tmp_path / "c.yaml").write_text(found.stdout)
    done = lab.busbw("run", tmp_path / "c.yaml", "--suite", "smoke", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stdout + done.stderr
    rows = list(csv.DictReader((tmp_path / "run/results.csv").read_text().splitlines()))
    assert any(row["nodes"] == "8" and float(row["busbw"]) > 0 for row in rows)
    assert (
        "kernel="
        in json.loads((tmp_path / "run/nodes-before.json").read_text())["sections"]["system"]["node[01-08]"]
    )
    # Slurm has GPUs that nvidia-smi cannot show.
    assert lab.busbw("check", tmp_path / "c.yaml").returncode == 3


def test_check_through_srun_reports_the_rest_when_nodes_are_drained_or_busy(lab, tmp_path):
    path = write_inventory(tmp_path, {"kind": "slurm", "setup": hardware(lab, tmp_path, slow="node05")})
    assert lab.busbw("check", path, "--nodes", "node[01-04]").returncode == 0
    lab.admin("scontrol", "update", "NodeName=node02", "State=DRAIN", "Reason=fan")
    lab.run("sbatch", "-w", "node07", "-o", "/dev/null", "--wrap", "sleep 100").check_returncode()
    wait_until(lambda: [job.split()[1] for job in lab.jobs()] == ["RUNNING"])
    done = lab.busbw("check", path, "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, [(f["host"], f["nic"]) for f in report["findings"]]) == (
        1,
        [("node05", "mlx5_3")],
    )
    assert [group["hosts"] for group in report["groups"]] == ["node[01,03-04,06,08]", "node05"]
    assert report["silent"] == {"node02": "drained (fan)", "node07": "busy with another job"}
    over_ssh = json.loads(lab.busbw("check", path, "--ssh", "--format", "json").stdout)
    assert (over_ssh["silent"], over_ssh["groups"][0]["hosts"]) == ({}, "node[01-08]")
    found = yaml.safe_load(lab.busbw("discover").stdout)
    assert [nodes["hosts"] for nodes in found["nodes"]] == ["node[01,03-06,08]", "node[02,07]"]


def test_over_ssh_a_node_that_is_cut_off_never_passes_and_the_others_are_reported(lab, tmp_path):
    path = write_inventory(tmp_path, {"kind": "mpirun", "setup": hardware(lab, tmp_path, slow=None)})
    lab.cut_off("node03")
    done = lab.busbw("check", path, "--timeout", "10")
    assert done.returncode == 3, done.stdout + done.stderr
    assert done.stdout.startswith("node[01-02,04-08]: 7 nodes")
    assert "node03: no answer" in done.stdout
    (tmp_path / "hosts").write_text("node01 slots=4\nnode02 slots=4\nnowhere\n")
    found = lab.busbw("discover", "--hostfile", tmp_path / "hosts")
    assert yaml.safe_load(found.stdout) == {
        "launcher": {"kind": "mpirun"},
        "nodes": [{"hosts": "node[01-02]", "gpus": 0}],
    }
    assert "did not answer: nowhere" in found.stdout


def test_a_hunts_finding_carries_what_its_node_said(lab, tmp_path):
    launcher = {"kind": "mpirun", "setup": hardware(lab, tmp_path, slow="node02")}
    nodes = [{"hosts": "node[01-04]", "gpus": 0, "nics": ["mlx5_3"]}]
    (tmp_path / "c.yaml").write_text(json.dumps({"launcher": launcher, "nodes": nodes}))
    lab.control("throttle", "node02", "30mbit")
    done = lab.busbw("hunt", tmp_path / "c.yaml", "--quick", "--out", tmp_path / "hunt")
    assert done.returncode == 1, done.stdout + done.stderr
    findings = json.loads((tmp_path / "hunt/verdict.json").read_text())["findings"]
    (finding,) = (each for each in findings if "host" in each)
    assert finding["host"] == "node02"
    assert "slow-network" in {each["cause"] for each in findings}  # the ports report far more than TCP gave
    assert "mlx5_3 runs at 200 Gb/s, not 400" in finding["evidence"]
