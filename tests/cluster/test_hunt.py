"""A hunt with real traffic. benchmarks/hunt_on_cluster.py has the longer cases."""

from tests.builders import verdict, write


def test_a_slow_node_is_named_and_can_be_drained(lab, tmp_path):
    cluster = {
        "launcher": {"kind": "slurm", "mpi": "pmix"},
        "engine": "probe-host",
        "nodes": [{"hosts": lab.nodes, "gpus": 0}],  # no rate, so the hunt must gauge the links first
        "fabric": {
            "leaves": [{"name": "leaf1", "hosts": lab.nodes[:4]}, {"name": "leaf2", "hosts": lab.nodes[4:]}]
        },
    }
    lab.control("throttle", "node03", "40mbit")
    done = lab.busbw("hunt", write(tmp_path / "lab.yaml", cluster), "--out", tmp_path / "hunt")
    assert done.returncode == 1, done.stdout + done.stderr
    (finding,) = verdict(tmp_path / "hunt")["findings"]
    assert (finding["cause"], finding["host"], "nic" in finding) == ("slow-link", "node03", False)
    assert 0.3 < finding["figures"]["share"] < 0.55
    assert "NodeName=node03 " in lab.busbw("drain", tmp_path / "hunt").stdout
