"""probe-gpu beside nccl-tests, on this machine's first GPU as four nodes.

Usage: probe_gpu.py NCCL_TESTS [REPEATS [COLLECTIVE...]], where NCCL_TESTS is the folder of a build with MPI=1.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count, permutations
from pathlib import Path
from statistics import median

from orchestrator.config.inventory import Inventory
from orchestrator.engines.choice import engine_for
from orchestrator.launchers import launcher_for
from orchestrator.model import COLLECTIVES, Round, Sizes, Trial, trial_id
from orchestrator.results import read_round
from orchestrator.store import Run, Setup

HOSTS = ("a", "b", "c", "d")
MIB = 2**20
PAIR_BYTES, LARGE_BYTES = 8 * MIB, 128 * MIB


class Bench:
    def __init__(self, engine, nccl_tests, cleanup):
        inventory = Inventory.model_validate(
            {
                "launcher": "local",
                "engine": engine,
                "nccl_tests": nccl_tests,
                "env": {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"},
                "nodes": [{"hosts": list(HOSTS), "gpus": 1}],
            }
        )
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.run = Run.create(folder, Setup(kind="hunt", inventory=inventory, engine=engine))
        self.engine = cleanup.enter_context(closing(engine_for(self.run, launcher_for(inventory))))
        self.numbers = count(1)

    def round(self, collective, groups, size, iters):
        """Its seconds, and the first trial's row. Every trial must prove itself."""
        number = next(self.numbers)
        trials = tuple(
            Trial(trial_id(number, index), collective, hosts, (0,), Sizes(size, size), iters=iters, warmup=1)
            for index, hosts in enumerate(groups)
        )
        round_ = Round(number, "benchmark", trials, 60)
        self.run.begin(round_)
        began = time.perf_counter()
        steps = self.engine.run(round_)
        seconds = time.perf_counter() - began
        results = read_round(self.run, round_, steps)
        for result in results:
            if result.status != "ok":
                sys.exit(
                    f"{result.flaw or result.unverified}\n{self.run.log_file(result.trial.id).read_text()}"
                )
        return seconds, results[0].rows[0]


def rounds_of_pairs(tests, probe):
    def timed(bench, pairs):
        return bench.round("all_reduce", pairs, PAIR_BYTES, iters=5)[0]

    first, *others = [((HOSTS[0], b), (c, d)) for b, c, d in permutations(HOSTS[1:])]
    start = timed(probe, first)
    seconds = {
        "nccl-tests, launched for each trial": [],
        "probe-gpu, new pairs": [],
        "probe-gpu, known pairs": [],
    }
    for pairs in others:
        for bench, times in zip((tests, probe, probe), seconds.values(), strict=True):
            times.append(timed(bench, pairs))
    launched = median(next(iter(seconds.values())))
    print(
        "| a round of two pairs: all_reduce, 8 MiB, 5 iterations | seconds | times faster |\n| --- | --- | --- |"
    )
    for name, times in (seconds | {"probe-gpu, first round with its start": [start]}).items():
        print(f"| {name} | {median(times):.3f} | {launched / median(times):.1f} |", flush=True)


def agreement(folder, repeats, names):
    """Each repeat has a new probe, so that its figures are as independent as those of new launches."""
    figures = {name: ([], []) for name in names or COLLECTIVES if name != "host_to_gpu"}
    for _ in range(repeats):
        with side_by_side(folder) as benches:
            for name, sides in figures.items():
                for bench, side in zip(benches, sides, strict=True):
                    _, row = bench.round(name, [HOSTS[:2]], LARGE_BYTES, iters=10)
                    side.append((row.busbw + row.in_place_busbw) / 2)
    print(
        f"\n| two ranks, 128 MiB: busbw in GB/s, median (range) of {repeats} | nccl-tests | probe-gpu | ratio |"
    )
    print("| --- | --- | --- | --- |")
    for name, sides in figures.items():
        cells = " | ".join(f"{median(side):.2f} ({min(side):.2f} to {max(side):.2f})" for side in sides)
        print(f"| {name} | {cells} | {median(sides[1]) / median(sides[0]):.3f} |")


@contextmanager
def side_by_side(folder):
    with ExitStack() as cleanup:
        yield [Bench(engine, folder, cleanup) for engine in ("nccl-tests", "probe-gpu")]


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with side_by_side(sys.argv[1]) as (tests, probe):
        rounds_of_pairs(tests, probe)
        _, row = probe.round("host_to_gpu", [HOSTS[:1]], LARGE_BYTES, iters=10)
        print(f"\nHost to GPU: {row.busbw:.1f} GB/s. GPU to host: {row.in_place_busbw:.1f} GB/s.", flush=True)
    agreement(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 3, sys.argv[3:])


if __name__ == "__main__":
    main()
