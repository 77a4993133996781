"""Reading logs, against a floor of reading the same files and splitting each line.

Run from the repository root: python benchmarks/parse.py
Times are CPU seconds, the best of several turns taken alternately with the floor's.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.logs import read_log
from orchestrator.logs.table import to_table

HEADER = """\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
"""
FOOTER = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 70.742 \n#\n"
CHANNEL = "{0}:5120:5188 [0] NCCL INFO Channel {1:02}/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n"
CALL = (
    "gpu0000:5120:5120 [0] NCCL INFO AllReduce: opCount {:x} sendbuff 0x7fc2ba000000 recvbuff 0x7fc27a000000 "
    "count 268435456 datatype 7 op 0 root 0 comm 0x7fbd80001000 [nranks=16] stream 0x36650d0\n"
)


def make_log(chance: random.Random, nodes: int = 2, gpus: int = 8, rows: int = 31, channels: int = 0) -> str:
    hosts = [f"gpu{node:04}" for node in range(nodes)]
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5 iters: 20 "]
    lines += ["agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {chance.randrange(10**6):6} on {hosts[rank // gpus]:>10} "
        f"device {rank % gpus:2} [0x19] NVIDIA H100 80GB HBM3\n"
        for rank in range(nodes * gpus)
    ]
    lines += [CHANNEL.format(host, channel) for host in hosts for channel in range(channels)]
    lines += [HEADER]
    for size in (8 << power for power in range(31 - rows, 31)):
        lines += [f"{size:12}  {size // 4:12}     float     sum      -1"]
        for time_us in (chance.uniform(20, 30) + size / 180e3 for _ in range(2)):
            lines += [f"  {time_us:7.1f}  {size / time_us / 1e3:6.2f}  {size / time_us / 533:6.2f}      0"]
        lines += ["\n"]
    return "".join([*lines, FOOTER])


def write_logs(folder: Path, count: int, **shape: int) -> list[Path]:
    folder.mkdir()
    chance = random.Random(1)
    files = [folder / f"{number:05}.log" for number in range(count)]
    for file in files:
        file.write_text(make_log(chance, **shape))
    return files


def floor(files: list[Path]) -> None:
    for file in files:
        with file.open() as stream:
            for line in stream:
                line.split()


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time() + sum(os.times()[2:4])
    work()
    return time.process_time() + sum(os.times()[2:4]) - start


def compare(name: str, files: list[Path], work: Callable[[], object], turns: int, target: str = "") -> None:
    times = [(cpu_seconds(lambda: floor(files)), cpu_seconds(work)) for _ in range(turns)]
    least, ours = (min(column) for column in zip(*times, strict=True))
    print(f"| {name} | {least:.3f} | {ours:.3f} | {ours / least:.1f} | {target} |", flush=True)


def parse(path: Path, *wrapper: str) -> str:
    command = [*wrapper, sys.executable, "-m", "orchestrator", "parse", str(path), "--format", "csv"]
    return subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True
    ).stderr


def peak_megabytes(file: Path) -> float:
    """Through a small parent, because a child starts with the peak of the process that forks it."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    return int(parse(file, sys.executable, "-c", script).split()[-1]) / 1000


def write_huge_log(file: Path) -> None:
    start, table = make_log(random.Random(1), channels=8).split(HEADER)
    with file.open("w") as stream:
        stream.write(start + HEADER)
        calls = 0
        for row in table.splitlines(keepends=True):
            stream.writelines(CALL.format(calls := calls + 1) for _ in range(160_000))
            stream.write(row)


def main(folder: Path) -> None:
    print("| Work | Floor (s) | busbw (s) | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    sweeps = write_logs(folder / "sweeps", 10_000)
    some = sweeps[:2000]
    compare("2,000 logs of 31 rows to one table", some, lambda: to_table(map(read_log, some)), 7, "6")
    compare("`busbw parse --format csv`, 10,000 logs", sweeps, lambda: parse(folder / "sweeps"), 3, "16")
    pairs = write_logs(folder / "pairs", 4000, gpus=1, rows=3, channels=4)
    compare("4,000 small logs with debug lines", pairs, lambda: [*map(read_log, pairs)], 3)
    for nodes in (128, 1024, 10_000):
        one = write_logs(folder / str(nodes), 1, nodes=nodes, channels=16)
        compare(f"One log of {nodes:,} nodes", one, lambda: read_log(one[0]), 3)  # noqa: B023
    huge, peaks = folder / "huge.log", list[float]()
    write_huge_log(huge)
    name = f"`busbw parse`, one log of {huge.stat().st_size / 1e9:.1f} GB"
    compare(name, [huge], lambda: peaks.append(peak_megabytes(huge)), 1)
    print(f"\nPeak memory for that log: {peaks[0]:.0f} MB (target: under 300).")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
