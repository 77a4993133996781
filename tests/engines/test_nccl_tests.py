from pathlib import Path

import pytest

from orchestrator.engines.nccl_tests import arguments, launch_of, visible_suffix
from orchestrator.model import Settings, Sizes, Trial
from tests.builders import inventory


def launch(cluster=None, hosts=("gpu01", "gpu02"), gpus=(0,), **settings):
    trial = Trial("r1t1", "all_reduce", hosts, gpus, Sizes(8, 2**30), Settings(**settings))
    return launch_of(trial, cluster or inventory(), Path("log"))


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"gdr": False}, {"NCCL_NET_GDR_LEVEL": "LOC"}),
        ({"gdr": True}, {"NCCL_NET_GDR_LEVEL": None, "NCCL_MNNVL_ENABLE": "0"}),
        ({"nvlink": False}, {"NCCL_P2P_DISABLE": "1", "NCCL_NVLS_ENABLE": "0", "NCCL_NET_GDR_LEVEL": None}),
        ({"channels": 4}, {"NCCL_MIN_CTAS": "4", "NCCL_MAX_CTAS": "4", "NCCL_NCHANNELS": None}),
        ({"nics": ("mlx5_1",)}, {"NCCL_IB_HCA": "=mlx5_1", "NCCL_PXN_DISABLE": "1"}),
        ({}, {"NCCL_IB_HCA": "=mlx5_0,mlx5_1,mlx5_2,mlx5_3", "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET"}),
        ({"adaptive_routing": False}, {"NCCL_IB_ADAPTIVE_ROUTING": "0", "NCCL_IB_SL": None}),
        ({"algo": "CollNetDirect"}, {"NCCL_ALGO": "CollNetDirect", "NCCL_COLLNET_ENABLE": "1"}),
        ({"env": (("NCCL_IB_TC", "106"),)}, {"NCCL_IB_TC": "106"}),
    ],
)
def test_each_switch_sets_what_really_does_the_job(settings, wanted):
    env = launch(**settings).env
    assert {name: env.get(name) for name in wanted} == wanted


def test_the_sites_service_levels_switch_routing():
    cluster = inventory(fabric={"service_levels": {"adaptive": 1, "static": 3}})
    assert [launch(cluster, adaptive_routing=on).env["NCCL_IB_SL"] for on in (True, False)] == ["1", "3"]


def test_a_trials_switch_beats_the_sites_and_debug_lines_stay_in_the_log():
    site = {"NCCL_ALGO": "Tree", "NCCL_DEBUG": "WARN", "NCCL_DEBUG_FILE": "/x", "NCCL_IB_HCA": "^mlx5_9"}
    env = launch(inventory(env=site), algo="Ring").env
    assert [env.get(name) for name in site] == ["Ring", "INFO", None, "^mlx5_9"]


def test_leftovers_in_the_shell_are_unset_and_a_chosen_gpu_is_made_the_first():
    command = " ".join(launch(gpus=(3,)).rank_command())
    assert "-u NCCL_TESTS_SPLIT " in command and "-u NCCL_ALGO " in command
    assert "CUDA_VISIBLE_DEVICES=3 " in command


def test_flags_are_those_of_every_release_and_warm_up_is_stated():
    sweep = arguments(Trial("", "all_reduce", ("a",), (0, 1), Sizes(8, 1024, 4), iters=7, warmup=2))
    assert " ".join(sweep) == "-b 8 -e 1024 -f 4 -n 7 -w 2 -c 1 -g 1"
    samples = arguments(Trial("", "all_reduce", ("a",), (0, 1), Sizes(2**30, 2**30, samples=3)))
    assert samples[:6] == ["-b", str(2**30), "-e", str(2**30 + 2 * 2**20), "-i", str(2**20)]


def test_the_mpi_build_is_preferred_where_both_are_installed(tmp_path):
    (tmp_path / "all_reduce_perf").touch()
    assert visible_suffix(inventory(nccl_tests=str(tmp_path))) == ""
    (tmp_path / "all_reduce_perf_mpi").touch()
    assert visible_suffix(inventory(nccl_tests=str(tmp_path))) == "_mpi"


@pytest.mark.parametrize(
    ("site", "trial", "wanted"),
    [
        ({}, {"hosts": ("gpu01",)}, {"OMPI_MCA_pml": "ob1"}),
        ({}, {"nics": ("mlx5_1",)}, {"UCX_NET_DEVICES": "mlx5_1:1"}),
        (
            {"NCCL_SOCKET_IFNAME": "bond0"},
            {},
            {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_tcp_if_include": "bond0"},
        ),
        ({"NCCL_SOCKET_IFNAME": "^docker0"}, {}, {}),
        ({"NCCL_SOCKET_IFNAME": "eth"}, {}, {}),
        (
            {"NCCL_SOCKET_IFNAME": "eth0", "OMPI_MCA_pml": "ucx"},
            {"nics": ("mlx5_1",)},
            {"OMPI_MCA_pml": "ucx"},
        ),
    ],
)
def test_mpi_keeps_off_the_nics_that_a_trial_does_not_test(site, trial, wanted):
    env = launch(inventory(env=site), **trial).env
    names = ("OMPI_MCA_pml", "OMPI_MCA_btl_tcp_if_include", "UCX_NET_DEVICES")
    assert {name: env[name] for name in names if name in env} == wanted
    assert env["OMPI_MCA_coll_hcoll_enable"] == "0"
