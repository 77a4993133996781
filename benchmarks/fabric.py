"""Loading a fabric's files, against a floor of reading them and splitting them into lines.

Run from the repository root: python benchmarks/fabric.py
The fabric has three tiers, and 1,024 nodes of 8 NICs. Loading is all that a hunt needs before its first round: both
files read, joined to the nodes, and the route from every leaf to every NIC checked.
Times are CPU seconds, the best of several turns taken alternately with the floor's.
"""

import gzip
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from orchestrator.config.inventory import Inventory
from orchestrator.simulator.fat_tree import FatTree
from orchestrator.topology import Topology

HOSTS = [f"gpu{number:04}" for number in range(1, 1025)]
NICS = [f"mlx5_{rail}" for rail in range(8)]
TURNS = 3
MOST_RATIO = 5


def split_lines(files: dict[str, str]) -> None:
    for path in files.values():
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
            while piece := file.read(2**20):  # a lower floor than reading it all at once
                piece.splitlines()


def load(files: dict[str, str]) -> None:
    for path in files.values():
        os.utime(path)  # a file that has not changed is not read again
    nodes = {"hosts": HOSTS, "gpus": 8, "nics": NICS}
    topology = Topology(Inventory.model_validate({"nodes": [nodes], "fabric": files}))
    assert topology.has_tables and len(topology.leaf_of) == len(HOSTS) * len(NICS)
    assert len(topology.tier) == 640 and len(topology.levels) == 1


def seconds(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def unpacked(path: str) -> str:
    with gzip.open(path) as source, Path(path).with_suffix("").open("wb") as target:
        shutil.copyfileobj(source, target)
    return target.name


def main() -> int:
    ratios = []
    print("| Files | MB | Floor, s | busbw, s | Ratio |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        packed = FatTree(HOSTS, NICS, per_leaf=32, spines=32, units_per_pod=4, cores=128).write(Path(folder))
        plain = {key: unpacked(path) for key, path in packed.items()}
        for name, files in (("Plain", plain), ("Gzipped", packed)):
            turns = [[seconds(partial(work, files)) for work in (split_lines, load)] for _ in range(TURNS)]
            floor, ours = map(min, zip(*turns, strict=True))
            size = sum(Path(path).stat().st_size for path in files.values())
            print(f"| {name} | {size / 1e6:.0f} | {floor:.2f} | {ours:.2f} | {ours / floor:.1f} |")
            ratios.append(ours / floor)
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
