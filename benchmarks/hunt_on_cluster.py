"""Hunts with real traffic on the 16-node test cluster: what they blame, with and without faults.

Needs root, Slurm and MPI (see tests/cluster/lab). Other work on the machine shows as `inconclusive`.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.cluster.harness import BUSBW, running_lab, wait_until, why_unavailable

NODES, PER_LEAF = 16, 4
SLOW_NODE = ("throttle", "node06", "60mbit"), ("slow-link", "node06")
THIN_UPLINK = ("throttle-uplink", "leaf3", "180mbit"), ("bad-uplink", "leaf3")  # of 400; a lone flow passes
CUT = None, ("unresponsive", "node11")
CASES = {
    "healthy": [],
    "a node at 60%": [SLOW_NODE],
    "an uplink at 45%": [THIN_UPLINK],
    "both": [SLOW_NODE, THIN_UPLINK],
    "a node cut off after round 1": [CUT],
}


def inventory(nodes):
    leaves = [
        {"name": f"leaf{index + 1}", "hosts": nodes[start : start + PER_LEAF], "uplinks": 4}
        for index, start in enumerate(range(0, len(nodes), PER_LEAF))
    ]
    return {
        "launcher": {"kind": "slurm", "mpi": "pmix"},
        "engine": "probe-host",
        "nodes": [{"hosts": nodes, "gpus": 0, "nic_gbps": 0.1}],
        "fabric": {"leaves": leaves},
    }


def hunt(lab, out, faults):
    """The verdict, the rounds and the seconds."""
    lab.control("heal")
    for control, _ in faults:
        if control:
            lab.control(*control)
    cluster = out.with_suffix(".json")
    cluster.write_text(json.dumps(inventory(lab.nodes)))
    began = time.monotonic()
    process = lab.start(
        BUSBW, "hunt", cluster, "--out", out, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    if CUT in faults:
        wait_until((out / "rounds/0001/steps.json").exists, 120)
        lab.cut_off(CUT[1][1])
    process.wait(600)
    seconds = time.monotonic() - began
    return json.loads((out / "verdict.json").read_text()), len(list(out.glob("rounds/*"))), seconds


def named(verdict):
    return {(each["cause"], each.get("host") or each.get("leaf")) for each in verdict["findings"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--healthy", type=int, default=10, help="hunts without a fault")
    parser.add_argument("--faulty", type=int, default=1, help="hunts for each faulty case")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the hunts")
    options = parser.parse_args()
    if reason := why_unavailable():
        sys.exit(reason)
    print("| Case | Hunts | Exact | Wrongly blamed | Statuses | Median rounds | Median seconds |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    with running_lab(NODES) as lab:
        folder = options.keep or lab.folder.parent / "hunts"
        folder.mkdir()
        for index, (case, faults) in enumerate(CASES.items()):
            count, planted = options.faulty if faults else options.healthy, {name for _, name in faults}
            if hunts := [hunt(lab, folder.absolute() / f"{index}-{turn}", faults) for turn in range(count)]:
                verdicts, rounds, seconds = zip(*hunts, strict=True)
                statuses = ", ".join(
                    f"{n} {each}" for each, n in Counter(v["status"] for v in verdicts).items()
                )
                print(
                    f"| {case} | {count} | {sum(named(each) == planted for each in verdicts)} "
                    f"| {sum(len(named(each) - planted) for each in verdicts)} | {statuses} "
                    f"| {median(rounds):g} | {median(seconds):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
