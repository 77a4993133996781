"""Stands in for NCCL: its collectives as its manual defines them, over MPI, and its habits of logging.

Like NCCL it reads its settings once for a process, and names a communicator's channels once.
FAKE_CORRUPT_ON names a host (NCCL_HOSTID) that gets a wrong word. FAKE_JOURNAL is a file of joins and aborts.
"""

import os
from functools import cache
from types import SimpleNamespace

import numpy as np
from cuda.bindings.driver import words
from mpi4py import MPI

DataType = SimpleNamespace(Float32=7)
RedOp = SimpleNamespace(Sum=0)
Result = SimpleNamespace(Success=0)
UniqueId = SimpleNamespace(from_buffer=bytes)
WORLD, TAG = MPI.COMM_WORLD, 99
ENV = dict(os.environ)
_group = []


class NCCLError(Exception):
    pass


@cache
def _debug_file():
    file = open(os.environ["NCCL_DEBUG_FILE"], "w", buffering=1)  # noqa: PTH123, SIM115
    nics = enumerate(ENV.get("NCCL_IB_HCA", "=mlx5_0")[1:].split(","))
    file.write(_line("INFO NET/IB : Using " + " ".join(f"[{index}]{nic}:1/IB" for index, nic in nics)))
    file.writelines(
        _line(f"INFO {name} set by environment to {ENV[name]}") for name in ENV if "NCCL_" in name
    )
    return file


def _line(text):
    return f"{os.uname().nodename.partition('.')[0]}:{os.getpid()}:1 [0] NCCL {text}\n"


def _journal(event):
    with open(ENV.get("FAKE_JOURNAL", os.devnull), "a") as file:  # noqa: PTH123
        print(event, file=file)


def get_version():
    return 22809


def get_unique_id():
    return b"%d %s" % (WORLD.rank, os.urandom(8).hex().encode())


def comm_init_rank(ranks, identity, rank):
    root = int(identity.split()[0])
    own = (rank, WORLD.rank, ENV.get("NCCL_HOSTID"))
    if rank:
        WORLD.send(own, root, TAG)
        members = WORLD.recv(None, root, TAG)
    else:
        members = sorted([own, *(WORLD.recv(tag=TAG) for _ in range(ranks - 1))])
        for _, peer, _ in members[1:]:
            WORLD.send(members, peer, TAG)
    if ENV.get("NCCL_ALGO") == "Impossible":
        _debug_file().write(_line("WARN Unrecognized element token Impossible"))
        raise NCCLError("invalid usage")
    gdr = "" if ENV.get("NCCL_NET_GDR_LEVEL") == "LOC" else "/GDRDMA"
    way = f"[send] via NET/IB/0{gdr}" if len({host for _, _, host in members}) > 1 else "via P2P/CUMEM"
    if ENV.get("NCCL_MNNVL_ENABLE") == "1":
        way = "via P2P/MNNVL"
        _debug_file().write(_line(f"INFO MNNVL 1 cliqueId 7ffe cliqueSize {ranks} cliqueRank {rank}"))
    _debug_file().writelines(_line(f"INFO Channel 0{channel}/0 : 0[0] -> 1[0] {way}") for channel in range(4))
    _journal("join")
    return SimpleNamespace(rank=rank, peers=[peer for _, peer, _ in members])


def comm_abort(comm):
    _journal("abort")
    comm.peers = None


def comm_get_async_error(comm):
    return 0


def _inputs(address, count, comm):
    requests = [WORLD.Isend(words(address, count), peer, TAG + 1) for peer in comm.peers]
    everyone = np.empty((len(comm.peers), count), np.uint32)
    for row, peer in zip(everyone, comm.peers, strict=True):
        WORLD.Recv(row, peer, TAG + 1)
    MPI.Request.Waitall(requests)
    return everyone


def _sum(address, count, comm):
    with np.errstate(all="ignore"):
        return _inputs(address, count, comm).view(np.float32).sum(0, np.float32).view(np.uint32)


def _deliver(address, values):
    words(address, values.size)[:] = values.ravel()
    if ENV.get("FAKE_CORRUPT_ON", 0) == ENV.get("NCCL_HOSTID"):
        words(address, values.size)[-1] ^= 1


def all_reduce(source, target, count, type_, op, comm, stream):
    _deliver(target, _sum(source, count, comm))


def all_gather(source, target, count, type_, comm, stream):
    _deliver(target, _inputs(source, count, comm))


def reduce_scatter(source, target, count, type_, op, comm, stream):
    _deliver(target, _sum(source, count * len(comm.peers), comm).reshape(-1, count)[comm.rank])


def broadcast(source, target, count, type_, root, comm, stream):
    _deliver(target, _inputs(source, count, comm)[root])


def reduce(source, target, count, type_, op, root, comm, stream):
    total = _sum(source, count, comm)
    if comm.rank == root:
        _deliver(target, total)


def group_start():
    _group.clear()


def send(address, count, type_, peer, comm, stream):
    _group.append(WORLD.Isend(words(address, count).copy(), comm.peers[peer], TAG + 2))


def recv(address, count, type_, peer, comm, stream):
    _group.append(WORLD.Irecv(words(address, count), comm.peers[peer], TAG + 2))


def group_end():
    MPI.Request.Waitall(_group)
