"""The parts of the probe that need no MPI."""

import os
import random
import subprocess
import sys

import pytest

from orchestrator.probe import memory, nics, readiness, wire
from orchestrator.probe.layout import PERIOD, Layout, Span
from orchestrator.probe.schedules import Schedule


def links(collective, ranks=5):
    schedules = [Schedule(Layout(collective, ranks, rank, 1000), 64) for rank in range(ranks)]
    loads = {}
    for rank, schedule in enumerate(schedules):
        for send in schedule.sends:
            assert send.words <= 64
            loads[rank, send.peer] = loads.get((rank, send.peer), 0) + send.words
    return loads


@pytest.mark.parametrize(
    ("collective", "words"), [("all_reduce", 1600), ("all_gather", 800), ("reduce_scatter", 800)]
)
def test_a_ring_loads_each_link_in_host_order_with_what_busbw_assumes(collective, words):
    assert links(collective) == {(rank, (rank + 1) % 5): words for rank in range(5)}


def test_broadcast_is_a_one_way_chain_that_passes_each_chunk_on_as_it_comes():
    assert links("broadcast") == {(rank, rank + 1): 1000 for rank in range(4)}
    middle = Schedule(Layout("broadcast", 5, 2, 1000), 64)
    assert [send.after for send in middle.sends] == list(range(1, 17))


def test_the_check_counts_wrong_words_and_sees_data_in_the_wrong_place():
    buffer, span = memory.allocate(200_000), Span(7, 150_000, 11, 12345, phase=3)
    memory.fill(buffer, span)
    assert memory.count_wrong(buffer, span) == 0
    assert memory.count_wrong(buffer, span._replace(start=7 + 4096, words=1000)) == 1000
    for word in (7, 70_000, 150_006, 150_007):  # the last is outside
        buffer[4 * word] ^= 1
    assert memory.count_wrong(buffer, span) == 3


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "broadcast", "alltoall", "scatter"])
@pytest.mark.parametrize("second_half", [False, True])
def test_an_operation_that_moved_nothing_cannot_pass_on_the_last_ones_result(collective, second_half):
    layout, buffer = Layout(collective, 4, 1, 1024, second_half), memory.allocate(2048)
    for span in (*layout.expected(1), *layout.contents()):
        memory.fill(buffer, span)
    assert sum(memory.count_wrong(buffer, span) for span in layout.expected(1)) >= 250


@pytest.mark.parametrize("ranks", [1, 3, 72, 40_000])
def test_floats_stay_whole_numbers_that_any_order_adds_exactly(ranks):
    layouts = [Layout("all_reduce", ranks, rank, 1024, floats=True) for rank in range(ranks)]
    inputs = [layout.contents()[-1] for layout in layouts]
    (total,) = layouts[0].expected(1)
    assert (sum(span.first for span in inputs), sum(span.step for span in inputs)) == total[2:4]
    assert min(span.first for span in inputs) > 0  # or a rank could be left out unseen
    assert total.first + (PERIOD - 1) * total.step < 2**24


def test_on_amd_gpus_the_probe_says_what_to_use_instead(tmp_path, monkeypatch):
    monkeypatch.setattr(nics, "SYSFS", str(tmp_path / "class"))
    (tmp_path / "module/amdgpu").mkdir(parents=True)
    assert "rccl-tests" in readiness.obstacle()


def test_messages_survive_other_output_and_any_cut_and_a_torn_one_is_dropped():
    content = [1, random.Random(0).randbytes(3000).hex()]
    long, beat = wire.lines(3, "done", content), wire.lines(12, "alive")
    torn = [long[0][:200], b"srun: noise\n", long[0][200:], *long[1:]]
    output = b"".join([*torn, b"half a line ", *beat, long[0], *beat, *long[1:]])
    listener = wire.Listener()
    heard = [message for at in range(0, len(output), 37) for message in listener.feed(output[at : at + 37])]
    assert heard == [(12, "alive", None), (12, "alive", None), (3, "done", content)]
    assert max(map(len, long)) <= 1024


@pytest.fixture
def port(tmp_path, monkeypatch):
    def write(device, state="4: ACTIVE", sent=0):
        folder = tmp_path / "infiniband" / device / "ports" / "1"
        (folder / "counters").mkdir(parents=True, exist_ok=True)
        for name, text in {
            "state": state,
            "counters/port_xmit_data": sent // 4,
            "counters/port_rcv_data": 0,
        }.items():
            (folder / name).write_text(f"{text}\n")

    monkeypatch.setattr(nics, "SYSFS", str(tmp_path))
    monkeypatch.setattr(os, "environ", {})
    return write


def test_mpi_is_held_to_the_rdma_ports_that_are_up(port):
    port("mlx5_0")
    port("mlx5_1", "1: DOWN")
    nics.pin(["mlx5_0", "mlx5_1"])
    assert os.environ["UCX_NET_DEVICES"] == "mlx5_0:1"
    assert [nics.state(nic) for nic in ("mlx5_0", "mlx5_1", "mlx5_2")] == ["up", "down", None]


@pytest.mark.parametrize(("carried", "proven"), [(0, False), (104 * 10**6, True), (800 * 10**6, False)])
def test_a_nic_is_proven_only_if_it_carried_this_trial_and_no_other(port, carried, proven):
    port("mlx5_0", sent=10**9)
    before = nics.carried(["mlx5_0"])
    port("mlx5_0", sent=10**9 + carried)
    assert (nics.doubt(["mlx5_0"], before, 10**8) is None) == proven


def test_probe_host_starts_without_numpy():
    code = "import mpi4py, sys; mpi4py.rc.initialize = False; import orchestrator.probe.host, orchestrator.probe.serve"
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True, text=True)
    assert "orchestrator.probe.host" in done.stderr
    assert "numpy" not in done.stderr
