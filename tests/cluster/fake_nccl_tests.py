"""Stands in for an nccl-tests binary: real MPI ranks that print its log, with no GPU and no transfer.

Each rank prints every NCCL, CUDA and FAKE variable that reached it. FAKE_SLEEP makes the ranks
wait, on all hosts or on FAKE_SLEEP_ON alone; FAKE_NO_MPI imitates a build without MPI.
"""

import argparse
import os
import socket
import sys
import time
from pathlib import Path

NAMES = ("all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "sendrecv")


def install(folder, suffix="", python=sys.executable):
    """Fills a folder that an inventory's `nccl_tests` can name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        program = folder / f"{name}_perf{suffix}"
        program.write_text(f"#!{python} -I\n{Path(__file__).read_text()}")
        program.chmod(0o755)
    return folder


def debug_lines(rank, hosts, env):
    head = f"{hosts[rank]}:{os.getpid()}:1 [0] NCCL INFO"
    shown = sorted(name for name in env if name.startswith(("NCCL_", "CUDA_", "FAKE_")))
    lines = [f"{head} {name} set by environment to {env[name]}" for name in shown]
    lines.append(f"{head} rank {rank} may run on {len(os.sched_getaffinity(0))} cores")
    channel = f"{head} Channel 00/0 : {rank}[0] -> {(rank + 1) % len(hosts)}[0]"
    if len(set(hosts)) > 1:
        gdr = "" if env.get("NCCL_NET_GDR_LEVEL") == "LOC" else "/GDRDMA"
        lines.append(f"{channel} [send] via NET/IB/0{gdr}")
    if hosts.count(hosts[rank]) > 1:
        lines.append(f"{channel} via {'SHM/direct' if env.get('NCCL_P2P_DISABLE') == '1' else 'P2P/IPC'}")
    return lines


def table(flags, ranks, busbw):
    yield "#       size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2
    name = Path(sys.argv[0]).name
    factor = 1 if name.startswith(("broadcast", "sendrecv")) else (ranks - 1) / ranks
    factor *= 2 if name.startswith("all_reduce") else 1
    size = flags.b
    while size <= flags.e:
        seconds = 1e-5 + size * factor / busbw / 1e9
        half = (
            f" {seconds * 1e6:8.1f} {size / seconds / 1e9:7.2f} {size * factor / seconds / 1e9:7.2f}      0"
        )
        yield f"{size:12} {size // 4:13}     float     sum      -1{half}{half}"
        size = size * flags.f if flags.f > 1 else size + flags.i
    yield "# Out of bounds values : 0 OK"
    yield f"# Avg bus bandwidth    : {busbw}"


def main():
    # The flags of the oldest release that we support. Like it, an unknown one prints the usage and exits 0.
    parser = argparse.ArgumentParser()
    for flag in "befinwcg":
        parser.add_argument(f"-{flag}", type=int, default=1)
    flags, unknown = parser.parse_known_args()
    if unknown:
        print(f"invalid option '{unknown[0]}'\nUSAGE: all_reduce_perf")
        return
    env, host = os.environ, socket.gethostname()
    if env.get("FAKE_NO_MPI"):
        rank, gather = 0, lambda value: [value]
    else:
        from mpi4py import MPI

        rank, gather = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.allgather
    hosts = gather(host)
    if env.get("FAKE_SLEEP_ON", host) == host:
        time.sleep(float(env.get("FAKE_SLEEP", 0)))
    nodes = gather(env.get("NCCL_HOSTID", host))
    debug = [line.replace(nodes[rank], host, 1) for line in debug_lines(rank, nodes, env)]
    lines = [f"# nThread 1 nGpus 1 minBytes {flags.b} maxBytes {flags.e} iters: {flags.n} validation: 1"]
    lines += ["# Using devices"]
    lines += [
        f"#  Rank {i:2} Group  0 Pid 100 on {on} device  0 [0x19] Stand-in" for i, on in enumerate(hosts)
    ]
    lines += [line for each in gather(debug) for line in each]
    lines += table(flags, len(hosts), 20.0 if env.get("NCCL_NET_GDR_LEVEL") == "LOC" else 47.0)
    if rank == 0:
        print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
