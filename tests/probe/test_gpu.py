"""probe-gpu on real MPI ranks, with stand-ins for CUDA and NCCL. Its kernel and its timing need a GPU."""

import subprocess

import pytest

from orchestrator.config.fabric import Fabric
from orchestrator.config.inventory import Inventory
from orchestrator.engines.choice import best_engine, likely_engine
from orchestrator.errors import Stopped
from orchestrator.launchers import launcher_for
from orchestrator.logs import read_log
from orchestrator.model import COLLECTIVES, Settings, Sizes
from tests.probe.rig import STAND_INS, local_inventory, needs_mpi, running, trial

pytestmark = needs_mpi


def inventory(hosts="abc", gpus=1, nics=("mlx5_0",), engine="probe-gpu", **env):
    return local_inventory(engine, hosts, gpus, nics, env={"PYTHONPATH": STAND_INS} | env)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with running(tmp_path_factory.mktemp("run"), inventory()) as rig:
        yield rig


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_collective_gives_the_expected_data_in_both_halves(rig, collective):
    hosts = "a" if collective == "host_to_gpu" else "cab"
    (result,) = rig.measure(trial(collective, hosts, sizes=Sizes(1200, 4800, 4)))
    assert result.status == "ok", rig.text(result)
    assert [(row.size_bytes, row.wrong, row.in_place_wrong) for row in result.rows] == [
        (1200, 0, 0),
        (4800, 0, 0),
    ]
    assert result.log.source == "gpu"


def test_a_trial_on_a_kept_communicator_still_proves_its_transport(rig):
    for _ in range(2):
        (result,) = rig.measure(trial("all_reduce", "ab", settings=Settings(gdr=True)))
        (transport,) = result.log.transports.values()
        assert (transport.networks, transport.gdr, transport.nics_used) == ({"IB"}, True, ["mlx5_0"])


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter", "reduce"])
def test_floats_are_checked_exactly_however_often_they_were_summed_in_place(rig, collective):
    (result,) = rig.measure(trial(collective, "abc", iters=40))
    assert [(row.wrong, row.in_place_wrong) for row in result.rows] == [(0, 0)]
    assert " float     sum " in rig.text(result)


def test_nvlink_between_nodes_and_a_trials_own_variables_reach_nccl_and_its_log(rig):
    pairs = Settings(env=(("NCCL_IB_QPS_PER_CONNECTION", "4"),))
    for settings in (Settings(mnnvl=True), pairs, Settings(mnnvl=True)):
        (result,) = rig.measure(trial("all_reduce", "ab", settings=settings))
        (transport,) = result.log.transports.values()
        assert transport.mnnvl == ("cliqueSize 2" in rig.text(result)) == bool(settings.mnnvl)
        assert transport.settings.get("NCCL_IB_QPS_PER_CONNECTION") == ("4" if settings.env else None)


def test_under_ecmp_a_repeat_connects_anew_so_that_it_draws_new_paths(tmp_path):
    journal = tmp_path / "journal"
    roce = inventory("ab", FAKE_JOURNAL=str(journal)).changed(fabric=Fabric(kind="roce"))
    with running(tmp_path / "run", roce) as rig:
        assert [rig.measure(trial("broadcast", "ab"))[0].status for _ in range(2)] == ["ok", "ok"]
    assert journal.read_text().split() == ["join"] * 4


def test_sizes_beyond_the_gpus_memory_are_left_out(rig):
    (result,) = rig.measure(trial("all_reduce", "ab", sizes=Sizes(1024, 2**30, 2**20)))
    assert [row.size_bytes for row in result.rows] == [1024]
    assert "Reducing maxBytes" in rig.text(result)


def test_the_script_beside_a_log_repeats_the_trial_alone(rig, tmp_path):
    (result,) = rig.measure(trial("all_gather", "ba"))
    with (tmp_path / "again.log").open("w") as output:
        subprocess.run(["bash", rig.run.script_file(result.trial.id)], stdout=output, check=True, timeout=60)
    again = read_log(tmp_path / "again.log")
    assert again.labels == {"engine": "probe-gpu"}
    assert (again.runs[0].collective, len(again.runs[0].ranks), len(again.runs[0].rows)) == (
        "all_gather",
        2,
        1,
    )


def test_each_nic_gets_ranks_on_its_own_gpu_only_and_settings_get_their_own_processes(tmp_path):
    lanes = [
        trial("broadcast", "ab", [gpu], settings=Settings(gdr=True, nics=(f"mlx5_{gpu}",))) for gpu in (0, 1)
    ]
    off = trial("broadcast", "ab", settings=Settings(gdr=False, nics=("mlx5_0",)))
    with running(tmp_path, inventory("ab", 2, ["mlx5_0", "mlx5_1"])) as rig:
        results = [*rig.measure(*lanes), *rig.measure(off), *rig.measure(*lanes)]
        assert rig.launches == 3
    assert {result.status for result in results} == {"ok"}
    used = [(each.nics, each.gdr) for result in results[:3] for each in result.log.transports.values()]
    assert used == [(["mlx5_0"], True), (["mlx5_1"], True), (["mlx5_0"], False)]
    assert len({rank.pid for result in results for rank in result.log.runs[0].ranks}) == 6


def test_communicators_are_kept_up_to_a_limit_and_made_anew_when_one_rank_has_let_go(tmp_path):
    journal = tmp_path / "journal"
    with running(tmp_path / "run", inventory(gpus=2, FAKE_JOURNAL=str(journal))) as rig:
        for _ in range(3):
            rig.measure(trial("all_reduce", "ab", (0, 1)))
        assert journal.read_text().split() == ["join"] * 4
        for collective in ("all_gather", "broadcast"):
            rig.measure(trial(collective, "ac", (0, 1)))
        (result,) = rig.measure(trial("all_reduce", "ab", (0, 1)))
    assert result.status == "ok"
    events = journal.read_text().split()
    assert (events.count("join"), events.count("abort")) == (16, 4)  # a's ranks let go of two each


def test_wrong_data_fails_only_the_trial_that_got_it(tmp_path):
    with running(tmp_path, inventory("abcd", FAKE_CORRUPT_ON="d")) as rig:
        good, bad = rig.measure(trial("all_reduce", "ab"), trial("all_reduce", "cd"))
    assert good.status == "ok"
    assert bad.flaw.kind == "wrong-data"
    assert [(row.wrong, row.in_place_wrong) for row in bad.log.runs[0].rows] == [(1, 1)]


def test_a_lost_gpu_fails_its_trial_with_the_cause_and_the_other_trial_is_measured(tmp_path):
    with running(tmp_path, inventory("abcd", FAKE_NO_GPU_ON="d")) as rig:
        good, bad = rig.measure(trial("all_reduce", "ab"), trial("all_reduce", "cd"))
    assert good.status == "ok"
    assert (bad.flaw.kind, bad.step.unreachable, bad.causes[0].cause) == ("crashed", (), "gpu-mapping")


def test_an_nccl_error_comes_with_its_warning(rig):
    (result,) = rig.measure(trial("all_reduce", "ab", settings=Settings(algo="Impossible")))
    assert result.flaw.kind == "crashed"
    assert "Unrecognized element token" in result.flaw.text


def test_without_the_binding_it_says_what_to_install(tmp_path):
    (tmp_path / "nccl.py").write_text("raise ImportError('not here')")
    bare = inventory(PYTHONPATH=str(tmp_path))
    with running(tmp_path / "run", bare) as rig, pytest.raises(Stopped, match=r"busbw\[gpu\]"):
        rig.measure(trial("all_reduce", "ab"))


def test_the_best_engine_is_the_one_that_the_nodes_can_run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(STAND_INS)
    assert best_engine(launcher_for(inventory(engine=None))) == "probe-gpu"
    without_a_gpu = inventory(engine=None, FAKE_NO_GPU_ON="")
    assert likely_engine(without_a_gpu) == "probe-gpu"
    assert best_engine(launcher_for(without_a_gpu)) == "probe-host"
    assert "no CUDA-capable device" in capsys.readouterr().err
    on_amd = Inventory.model_validate(
        {"launcher": "local", "nodes": {"hosts": "a", "gpu": "MI300X", "gpus": 8}}
    )
    assert best_engine(launcher_for(on_amd)) == "probe-host"
    assert "needs NVIDIA GPUs" in capsys.readouterr().err
    assert likely_engine(inventory(engine=None, gpus=0)) == "probe-host"
    assert best_engine(launcher_for(local_inventory(None, gpus=8, nccl_tests="/opt/tests"))) == "nccl-tests"
