"""Our own work between the rounds of a hunt, on three tiers with forwarding tables. The simulator is not timed.

Usage: between_rounds.py [NODES]
"""

import gc
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from orchestrator.topology import Topology
from tests.hunt.rehearsal import fat_tree, host, hunt_of, place, play, result_of, vars_of, verdict_of


def timed(work):
    began = time.process_time()
    return work(), time.process_time() - began


def hunt(inventory):
    """For each round, the seconds to read its logs, and then to judge them and plan the next."""
    ours, rows = hunt_of(inventory), []
    round_ = ours.next_round()
    while round_:
        trials, played = round_.trials, play(inventory, round_)
        gc.freeze()  # as the runner does
        logs = [(trial, played[trial.id].step, played[trial.id].text, inventory) for trial in trials]
        results, reading = timed(lambda logs=logs: [result_of(*log) for log in logs])
        round_, planning = timed(lambda results=results: ours.add(results) or ours.next_round())
        rows.append((len(trials), reading, planning))
    return verdict_of(ours), rows


def main(nodes):
    shape = {"nodes": nodes, "nics": 8, "per_leaf": 32, "spines": 16, "units_per_pod": 4, "cores": 64}
    cable = list(map(str, max(Topology(fat_tree(**shape)).peer.items())))
    faults = [
        {"cause": "bad-uplink", "cable": cable, "share": 0.5},
        {"cause": "slow-link", "host": host(3), "nic": "mlx5_2", "share": 0.5},
    ]
    print("| Cluster | Exact | Rounds | Most trials | Longest: reading logs | Judging and planning | Both |")
    print("| --- " * 7 + "|")
    cases = {"Healthy": ([], False), "A cable and a NIC": (faults, False), "The same, rough": (faults, True)}
    for name, (planted, rough) in cases.items():
        verdict, rows = hunt(fat_tree(**shape, faults=planted, rough=rough))
        exact = {place(vars_of(each)) for each in verdict.findings} == set(map(place, planted))
        trials, reading, planning = map(max, zip(*rows, strict=True))
        both = max(read + plan for _, read, plan in rows)
        print(
            f"| {name} | {'yes' if exact else 'no'} | {len(rows)} | {trials:,} "
            f"| {reading:.2f} s | {planning:.2f} s | {both:.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1024)
