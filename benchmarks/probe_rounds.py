"""The resident probe against one launch for each trial, on the 16-node test cluster. Needs root."""

import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.cluster.harness import running_lab, why_unavailable

NODES = [f"node{number:02}" for number in range(1, 17)]
INVENTORY = {
    "launcher": "slurm",
    "engine": "probe-host",
    "nodes": [{"hosts": NODES, "gpus": 0, "nic_gbps": 0.1}],
    "fabric": {
        "leaves": [
            {"name": f"leaf{i + 1}", "hosts": NODES[4 * i : 4 * i + 4], "uplinks": 4} for i in range(4)
        ]
    },
}
ROUNDS, HUNTS = 5, 2
HALF_BYTES = 2_000_000  # 0.32 s of the link for the two halves of a row


class OneLaunchEach:
    """The same probe and the same trials, each started as the script beside its log would start it."""

    def __init__(self, run, launcher):
        self._run, self._launcher = run, launcher

    def run(self, round_):
        from orchestrator.engines.probe_launch import launch_alone

        inventory = self._launcher.inventory
        launches = [
            launch_alone(trial, inventory, "probe-host", self._run.log_file(trial.id))
            for trial in round_.trials
        ]
        return self._launcher.run(launches, round_.timeout_s + 60)

    def close(self):
        pass


def rounds(folder):
    """Pairs that have not met before, in turn by each engine. The first round starts the probe."""
    from orchestrator.config.inventory import Inventory
    from orchestrator.engines.choice import engine_for
    from orchestrator.launchers import launcher_for
    from orchestrator.model import Round, Sizes, Trial, trial_id
    from orchestrator.results import read_round
    from orchestrator.store import Run, Setup

    inventory = Inventory.model_validate(INVENTORY)
    run = Run.create(Path(folder), Setup(kind="hunt", inventory=inventory, engine="probe-host"))
    launcher, seconds, transfers = launcher_for(inventory), ([], []), []
    with closing(engine_for(run, launcher)) as resident:
        for number in range(2, 2 * ROUNDS + 4):
            pairs = [(NODES[i], NODES[i ^ number // 2]) for i in range(16) if i < i ^ number // 2]
            trials = tuple(
                Trial(
                    trial_id(number, i),
                    "broadcast",
                    pair,
                    (0,),
                    Sizes(HALF_BYTES, HALF_BYTES),
                    iters=1,
                    warmup=0,
                )
                for i, pair in enumerate(pairs)
            )
            round_ = Round(number, "benchmark", trials, 60)
            run.begin(round_)
            began = time.perf_counter()
            steps = (resident, OneLaunchEach(run, launcher))[number % 2].run(round_)
            seconds[number % 2].append(time.perf_counter() - began)
            rows = [result.rows[0] for result in read_round(run, round_, steps)]
            transfers += [max(row.time_us + row.in_place_time_us for row in rows) / 1e6] * (number % 2 == 0)
    print(json.dumps([median(times[1:]) for times in (*seconds, transfers)]))


def hunt(engine, inventory, folder):
    from orchestrator import cli
    from orchestrator.runner import loop

    if engine == "launches":
        loop.engine_for = OneLaunchEach
    sys.argv = ["busbw", "hunt", inventory, "--out", folder]
    cli.main()


def inside(lab, *arguments):
    return lab.run(
        "salloc", "--quiet", "--nodes=16", "--exclusive", sys.executable, __file__, *arguments, timeout=600
    )


def hunts(lab, scratch, name):
    """Seconds from the command to its verdict, by engine, and the verdicts."""
    seconds, verdicts = {"resident": [], "launches": []}, {"resident": set(), "launches": set()}
    for repeat in range(HUNTS):
        for engine in seconds:
            folder = scratch / f"{name}-{engine}-{repeat}"
            began = time.perf_counter()
            inside(lab, "hunt", engine, scratch / "cluster.json", folder)
            seconds[engine].append(time.perf_counter() - began)
            verdict = json.loads((folder / "verdict.json").read_text())
            found = ", ".join(
                f"{each['cause']} {each.get('host') or each.get('leaf')}" for each in verdict["findings"]
            )
            verdicts[engine].add(
                f"{found or verdict['status']} in {len(list(folder.glob('rounds/*')))} rounds"
            )
    resident, launches = map(median, seconds.values())
    said = [" / ".join(sorted(each)) for each in verdicts.values()]
    print(
        f"| hunt, {name} | {launches:.2f} | {resident:.2f} | {launches / resident:.1f} | {said[0]} ({said[1]}) |"
    )


def main():
    if reason := why_unavailable():
        sys.exit(reason)
    with running_lab(16) as lab, tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "cluster.json").write_text(json.dumps(INVENTORY))
        done = inside(lab, "rounds", scratch / "rounds")
        if done.returncode:
            sys.exit(done.stderr)
        resident, launches, transfer = json.loads(done.stdout)
        print("| 16 nodes | a launch for each trial, s | resident, s | times faster | resident (launched) |")
        print("| --- | --- | --- | --- | --- |")
        note = f"{transfer / resident:.0%} of it is transfer"
        print(f"| round of 8 pairs | {launches:.2f} | {resident:.3f} | {launches / resident:.1f} | {note} |")
        idle = launches - transfer, resident - transfer
        print(f"| the same, less the transfer | {idle[0]:.2f} | {idle[1]:.3f} | {idle[0] / idle[1]:.1f} | |")
        hunts(lab, scratch, "healthy")
        lab.control("throttle", "node07", "60mbit")
        lab.control("throttle-uplink", "leaf3", "150mbit")
        hunts(lab, scratch, "two faults")


if __name__ == "__main__":
    {"rounds": rounds, "hunt": hunt}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
