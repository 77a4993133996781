"""Composed nccl-tests logs, and sweeps of simulated clusters."""

from unittest import mock

from orchestrator import api, report, runner
from orchestrator.config.loading import load_suite
from orchestrator.model import bus_factor
from orchestrator.runner import control
from tests import builders

H100 = "NVIDIA H100 80GB HBM3"
GIB = 2**30


def log_text(
    busbw, hosts=("gpu01",), gpus=8, name=H100, collective="all_reduce", top=8 * GIB, info=(), footer=True
):
    """`busbw` is the rate that large messages approach, or a function of the size."""
    ranks = len(hosts) * gpus
    factor = bus_factor(collective or "all_reduce", ranks) or 1
    lines = [f"# Collective test starting: {collective}_perf"] if collective else []
    lines += [f"# nThread 1 nGpus 1 minBytes 8 maxBytes {top} iters: 20 validation: 1", "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid 100 on {hosts[rank // gpus]} device {rank % gpus:2} [0x19] {name}"
        for rank in range(ranks)
    ]
    lines += [f"{host}:100:101 [0] NCCL INFO {line}" for host in hosts for line in info]
    lines += ["#       size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2]
    for size in (2**power for power in range(3, top.bit_length())):
        seconds = 3e-5 + size * factor / (busbw(size) if callable(busbw) else busbw) / 1e9
        half = (
            f" {seconds * 1e6:8.1f} {size / seconds / 1e9:7.2f} {size * factor / seconds / 1e9:7.2f}      0"
        )
        lines.append(f"{size:12} {size // 4:13}     float     sum      -1{half}{half}")
    lines += ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 1.0"] if footer else []
    return "\n".join(lines) + "\n"


def of_logs(folder, *texts, **options):
    folder.mkdir(exist_ok=True)
    for number, text in enumerate(texts):
        (folder / f"{number}.log").write_text(text)
    return api.load(folder, **options)


def hosts(count):
    return [f"gpu{number + 1:02}" for number in range(count)]


def simulated(*faults, nodes=8, seed=1, **changes):
    launcher = {"kind": "simulate", "seed": seed, "faults": list(faults)}
    data = builders.cluster(nodes, launcher=launcher)
    data["fabric"]["adaptive_routing"] = True
    return builders.Inventory.model_validate(data | changes)


def sweep(folder, inventory, suite="standard", draw=False):
    """Without `draw`, the pages are left out: they take most of the time."""
    asked = load_suite(suite) if isinstance(suite, str) else builders.suite(**suite)
    with mock.patch.object(report, "write", report.write if draw else lambda *_: None):
        return control.start(runner.create(inventory, folder, asked))


def causes(outcome):
    return [(finding.cause, finding.host) for finding in outcome.verdict.findings]
