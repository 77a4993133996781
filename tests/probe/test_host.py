"""probe-host on real MPI ranks of this machine."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

from orchestrator.engines import watchdog
from orchestrator.errors import Stopped
from orchestrator.model import COLLECTIVES, Settings, Sizes, bus_factor
from tests.probe.rig import local_inventory, needs_mpi, running, trial

pytestmark = needs_mpi
ENDLESS = {"size": 2**22, "iters": 10**6}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running(tmp_path_factory.mktemp("run"), local_inventory("probe-host", "abcd")) as rig:
        yield rig


def pids(rig):
    (result,) = rig.measure(trial("sendrecv", "abcd"))
    return dict(zip("abcd", (rank.pid for rank in result.log.runs[0].ranks), strict=True))


def cpu_seconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


@pytest.mark.parametrize("collective", [name for name in COLLECTIVES if name != "host_to_gpu"])
def test_every_collective_gives_the_right_data_and_the_arithmetic_of_nccl_tests(rig, collective):
    (result,) = rig.measure(trial(collective, "dac", sizes=Sizes(1200, 1200 * 64**2, 64)))
    assert result.status == "ok", rig.text(result)
    assert result.log.source == "host-memory"
    assert [(row.size_bytes, row.wrong, row.in_place_wrong) for row in result.rows] == [
        (1200 * 64**power, 0, 0) for power in range(3)
    ]
    row = result.rows[-1]
    assert row.busbw == pytest.approx(
        row.size_bytes / row.time_us / 1000 * bus_factor(collective, 3), rel=1e-3
    )
    assert row.i_min <= row.time_us <= row.i_max
    assert rig.launches == 1


def test_samples_are_rows_of_one_size(rig):
    (result,) = rig.measure(trial("all_reduce", "ab", sizes=Sizes(2**16, 2**16, samples=10), iters=1))
    assert [row.size_bytes for row in result.rows] == [2**16] * 10
    assert len({row.time_us for row in result.rows}) > 5
    assert result.status == "ok"


def test_a_budget_cuts_the_iterations_and_ends_the_sweep(rig):
    sizes = Sizes(2**10, 2**28, 8)
    (result,) = rig.measure(trial("all_reduce", "ab", sizes=sizes, iters=10**6, budget_s=0.002))
    assert 0 < len(result.rows) < len(sizes.steps())
    assert result.rows[-1].time_us > 2000


def test_ranks_that_wait_do_not_spin(rig):
    ranks = pids(rig).values()
    before = sum(map(cpu_seconds, ranks))
    time.sleep(0.5)
    assert (
        sum(map(cpu_seconds, ranks)) - before < 0.25
    )  # four that spin would take a whole second on two cores


def test_a_trial_for_a_nic_that_did_not_carry_it_says_so(tmp_path):
    with running(tmp_path, local_inventory("probe-host", "ab", nics=["nonesuch0"])) as rig:
        (result,) = rig.measure(trial("broadcast", "ab", settings=Settings(nics=("nonesuch0",))))
    assert "no counters for nonesuch0" in result.log.labels["unverified"]


def test_a_trial_that_never_ends_times_out_with_nobody_blamed_and_spares_its_neighbour(rig):
    endless, brief = rig.measure(
        trial("all_reduce", "ab", **ENDLESS), trial("all_reduce", "cd"), timeout_s=1.5
    )
    assert (endless.flaw.kind, endless.step.unreachable) == ("timeout", ())
    assert brief.status == "ok"


@pytest.mark.parametrize(
    ("number", "flaw"),
    [(signal.SIGKILL, "timeout"), (signal.SIGSTOP, "timeout"), (signal.SIGUSR2, "crashed")],
)
def test_a_crash_fails_its_own_trial_and_a_kill_or_pause_has_it_run_again(rig, monkeypatch, number, flaw):
    """The trial is endless, so a second go ends at the time limit."""
    monkeypatch.setattr(watchdog, "SUSPECT_BEATS", 3)
    monkeypatch.setattr(watchdog, "HUNG_BEATS", 2)
    threading.Timer(0.3, os.kill, (pids(rig)["a"], number)).start()
    hit, other = rig.measure(trial("all_reduce", "ba", **ENDLESS), trial("all_reduce", "cd"), timeout_s=2)
    assert (hit.flaw.kind, hit.step.unreachable) == (flaw, ())
    assert other.status == "ok"


def test_a_pool_that_ended_between_rounds_starts_again(rig):
    os.kill(pids(rig)["c"], signal.SIGALRM)
    (result,) = rig.measure(trial("all_reduce", "abcd", size=2**20))
    assert result.status == "ok"


def test_closing_leaves_no_rank(tmp_path):
    with running(tmp_path, local_inventory("probe-host", "abcd")) as rig:
        ranks = pids(rig).values()
    assert not any(Path(f"/proc/{pid}").exists() for pid in ranks)


@pytest.mark.parametrize(
    ("changes", "way_out"),
    [
        ({"env": {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}}, "cannot load an MPI library.*launcher.setup"),
        ({"launcher": {"kind": "local", "python": "/nowhere/python"}}, "/nowhere/python.*launcher.python"),
    ],
)
def test_a_fault_of_the_set_up_stops_the_run_with_the_way_out(tmp_path, changes, way_out):
    inventory = local_inventory("probe-host", "ab", **changes)
    with running(tmp_path, inventory) as rig, pytest.raises(Stopped, match=way_out):
        rig.measure(trial("all_reduce", "ab"))
