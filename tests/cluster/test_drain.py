"""`busbw drain` against a real Slurm controller."""

from tests.builders import write
from tests.cluster.harness import BUSBW

FINDINGS = [
    {"cause": "slow-link", "host": "node02", "nic": "mlx5_3"},
    {"cause": "unresponsive", "host": "node05"},
    {"cause": "unresponsive", "host": "node06"},
    {"cause": "slow-switch", "leaf": "leaf1"},
]


def drained(lab):
    lines = lab.run("sinfo", "--noheader", "--Node", "--states=drain", "--format=%N %E").stdout.splitlines()
    return dict(line.split(" ", 1) for line in lines)


def test_only_yes_drains_and_only_the_blamed_nodes(lab, tmp_path):
    lab.admin("scontrol", "update", "NodeName=node06", "State=DRAIN", "Reason=new PSU due")
    before = {"node06": "new PSU due"}

    write(
        tmp_path / "verdict.json",
        {"findings": [*FINDINGS, FINDINGS[1] | {"host": "far"}], "simulated": False},
    )
    refused = lab.busbw("drain", tmp_path, "--yes")
    assert (refused.returncode, drained(lab)) == (2, before)
    assert "does not know far" in refused.stderr

    write(tmp_path / "verdict.json", {"findings": FINDINGS, "simulated": False})
    assert (lab.busbw("drain", tmp_path).returncode, drained(lab)) == (0, before)
    as_user = lab.busbw("drain", tmp_path, "--yes")
    assert (as_user.returncode, "administrators" in as_user.stderr, drained(lab)) == (2, True, before)
    lab.admin(BUSBW, "drain", tmp_path, "--yes")
    assert drained(lab) == before | {"node02": "busbw: slow-link mlx5_3", "node05": "busbw: unresponsive"}
