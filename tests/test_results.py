"""Exit code 0 proves nothing: each way in which a trial can look fine and not be."""

import pytest

from orchestrator.logs import read_log
from orchestrator.model import Settings, Sizes, Step, Trial
from orchestrator.results import prove
from tests.builders import inventory

HEADER = "# nThread 1 nGpus 1 minBytes 1024 maxBytes 1024 step: 2(factor) warmup iters: 5 iters: 20 validation: 1\n"
TABLE = """\
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
  1073741824     268435456     float     sum      -1  22463.2   47.80   47.80      0  22463.2   47.80   47.80      0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 47.8
"""
GDR = "[send] via NET/IB/0/GDRDMA"


def log(hosts=("gpu01", "gpu02"), via=GDR, table=TABLE, said=""):
    ranks = [
        f"#  Rank {i} Group 0 Pid 7 on {host} device 0 [0x19] NVIDIA H100\n" for i, host in enumerate(hosts)
    ]
    vias = [via] * len(hosts) if isinstance(via, str) else via
    debug = [
        f"{h}:7:8 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] {v}\n"
        for h, v in zip(hosts, vias, strict=True)
        if v
    ]
    return HEADER + "".join(ranks + debug) + (said and f"{hosts[-1]}:7:8 [0] NCCL INFO {said}\n") + table


@pytest.fixture
def judge(tmp_path):
    def run(text, code=0, hosts=("gpu01", "gpu02"), gpus=(0,), **settings):
        (tmp_path / "t.log").write_text(text)
        trial = Trial("r1t1", "all_reduce", hosts, gpus, Sizes(2**30, 2**30), Settings(**settings))
        return prove(trial, Step(code, 1), read_log(tmp_path / "t.log"), inventory())

    return run


def test_a_trial_that_ran_as_planned_gives_its_rows(judge):
    result = judge(log(), gdr=True)
    assert (result.status, result.rows[0].busbw) == ("ok", 47.8)


def test_a_hosts_own_name_may_differ_from_the_inventorys(judge):
    result = judge(log(("dgx-a", "dgx-b"), via=[GDR, "[send] via NET/IB/0"]), gdr=True)
    assert judge(log(("dgx-a", "dgx-b")), gdr=True).status == "ok"
    assert result.flaw.hosts == ("gpu02",)
    assert result.causes[0].host == "gpu02"


@pytest.mark.parametrize(
    ("text", "settings", "kind", "said"),
    [
        (log(("gpu01",)) + log(("gpu02",)), {}, "wrong-ranks", "MPI=1"),
        (log(("gpu01", "gpu01")), {}, "wrong-ranks", "on 1 hosts"),
        (log(("gpu02", "gpu01")), {}, "wrong-ranks", "order"),
        (log(("gpu01", "gpu07")), {}, "wrong-ranks", "gpu07"),
        (log().replace("Rank 1 Group 0", "Rank 1 Group 1"), {}, "wrong-ranks", "split"),
        ("invalid option '-N'\nUSAGE: all_reduce_perf\n", {}, "no-rows", "no results"),
        ("", {}, "no-rows", "no results"),
        (log(table=TABLE[: TABLE.index("# Out")]), {}, "no-rows", "footer"),
        (log(table=TABLE.replace("47.80      0\n", "47.80      3\n")), {}, "wrong-data", "wrong values"),
        (log(table=TABLE.replace("0 OK", "1 FAILED")), {}, "wrong-data", "wrong values"),
        (log(via="[send] via NET/Socket/0"), {}, "wrong-transport", "sockets"),
        (log(via="[send] via NET/IB/0"), {"gdr": True}, "wrong-transport", "did not use GDR"),
        (log(), {"gdr": False}, "wrong-transport", "though it was off"),
        (
            log(said="NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [2]mlx5_3:1/IB"),
            {},
            "wrong-transport",
            "lacked mlx5_2",
        ),
        (
            log(said="NCCL_ALGO set by environment to Tree"),
            {"algo": "Ring"},
            "wrong-transport",
            "NCCL_ALGO=Tree",
        ),
    ],
)
def test_a_flawed_trial_is_never_a_bandwidth(judge, text, settings, kind, said):
    result = judge(text, **settings)
    assert (result.status, result.flaw.kind, result.rows) == ("failed", kind, ())
    assert said in result.flaw.text


def test_a_whole_log_does_not_excuse_a_bad_exit(judge):
    assert [judge(log(), code=code).flaw.kind for code in (124, 139)] == ["timeout", "crashed"]


@pytest.mark.parametrize(
    ("via", "nvlink", "status"),
    [("via P2P/IPC", True, "ok"), ("via SHM/direct", True, "failed"), ("via P2P/IPC", False, "failed"),
     ("via SHM/direct", False, "ok"), (GDR, False, "failed"), ("", True, "unverified")],
)  # fmt: skip
def test_the_nvlink_label_is_held_to_the_log(judge, via, nvlink, status):
    assert judge(log(("gpu01", "gpu01"), via), hosts=("gpu01",), gpus=(0, 1), nvlink=nvlink).status == status


def test_a_probe_that_could_not_prove_its_nic_is_marked(judge):
    result = judge('# busbw {"engine": "probe-host", "unverified": "no counters"}\n' + log(via=""))
    assert (result.status, result.unverified) == ("unverified", "no counters")


def test_where_the_log_cannot_tell_the_figure_is_kept_and_marked(judge):
    result = judge(log(via=""), gdr=True)
    assert (result.status, len(result.rows)) == ("unverified", 1)


@pytest.mark.parametrize(
    "devices",
    [
        "[0]mlx5_0:1/IB/SHARP [1]mlx5_1:1/IB/SHARP",
        "[0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE}",
        "[0]mlx5_0_dma:1/IB [1]mlx5_1_dma:1/IB",
        "[0]mlx5_0:1/IB [1]mlx5_0_dma:1/IB [2]mlx5_1:1/IB [3]mlx5_1_dma:1/IB",
        "[0]mlx5_0:1:0:2/RoCE [1]mlx5_1:1:0:3/RoCE",
    ],
)
def test_every_form_of_the_device_list_proves_its_nics(judge, devices):
    listed = "".join(
        f"{host}:7:8 [0] NCCL INFO NET/IB : Using {devices} [RO]\n" for host in ("gpu01", "gpu02")
    )
    text = listed + log(via=f"{GDR}(PCI)/flush=Always")
    result = judge(text, gdr=True, nics=("mlx5_0", "mlx5_1"))
    assert result.status == "ok"
    assert result.log.transports["gpu01"].nics_used == ["mlx5_0", "mlx5_1"][: 1 + ("{" in devices)]
    assert judge(text, nics=("mlx5_0", "mlx5_1", "mlx5_2")).flaw.nics == ("mlx5_2",)


@pytest.mark.parametrize(
    ("via", "said"), [("[send] via NET/Libfabric/0/GDRDMA", "fabric.kind: efa"), (GDR, "which NIC")]
)
def test_a_nic_that_the_log_does_not_show_is_not_proven(judge, via, said):
    result = judge(log(via=via), nics=("mlx5_0",))
    assert result.status == "unverified" and said in result.unverified


def test_nvlink_between_nodes_is_no_measurement_of_the_nics(judge):
    flaw = judge(log(via="via P2P/MNNVL"), gdr=True).flaw
    assert (flaw.kind, flaw.cause, flaw.hosts) == ("wrong-transport", None, ())


def test_an_nvlink_trial_needs_no_nic(judge):
    text = log(via="via P2P/MNNVL", said="NET/IB : Using [0]mlx5_0:1/IB")
    result = judge(text, nvlink=True, mnnvl=True)
    assert (result.status, result.causes) == ("ok", [])
    assert judge(log(via=""), nvlink=True, mnnvl=True).status == "unverified"


@pytest.mark.parametrize(("state", "hosts"), [(3, ()), (2, ("gpu02",))])
def test_an_nvlink_trial_on_the_nics_names_only_a_host_that_says_it_is_not_ready(judge, state, hosts):
    said = f"MNNVL busId 0x801000 fabric UUID 1f.2e cliqueId 0x7ffe state {state} healthMask 0xaa"
    flaw = judge(log(said=said), nvlink=True, mnnvl=True).flaw
    assert (flaw.cause, flaw.hosts) == ("nvlink-unused", hosts)


def test_a_device_list_that_nccl_cut_short_shows_no_nic_down(judge):
    devices = " ".join(f"[{index}]roceP{index}p3s0f1_dma:1:0:2/RoCE" for index in range(40))
    assert judge(log(said=f"NET/IB : Using {devices}"[:1000]), gdr=True).status == "ok"
