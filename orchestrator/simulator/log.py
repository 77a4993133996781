"""What nccl-tests and NCCL print, in their own format."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from orchestrator.model import bus_factor
from orchestrator.simulator.job import Job

LABEL = '# busbw {"simulated": true}'
_COLUMNS = "     time   algbw   busbw  #wrong"
_UNITS = "     (us)  (GB/s)  (GB/s)        "


def header(job: Job, ranks: Sequence[tuple[str, int]]) -> Iterator[str]:
    flags = job.flags
    step = f"{flags['-f']}(factor)" if "-f" in flags else f"{flags['-i']}(bytes)"
    yield f"# Collective test starting: {job.collective}_perf"
    yield (
        f"# nThread 1 nGpus 1 minBytes {flags['-b']} maxBytes {flags['-e']} step: {step} "
        f"warmup iters: {flags['-w']} iters: {flags['-n']} agg iters: 1 validation: {flags['-c']} graph: 0"
    )
    yield "#\n# Using devices"
    name = f"Simulated {job.kind.model or 'GPU'}"
    group = "" if job.rccl else " Group  0"
    for rank, (host, gpu) in enumerate(ranks):
        yield (
            f"#  Rank {rank:2}{group} Pid {7000 + gpu:6} on {host:>10} device {gpu:2} "
            f"[0000:{_bus(gpu)}:00] {name}"
        )
    if job.rccl:
        yield "RCCL version : 2.21.5"


def _bus(gpu: int) -> str:
    return f"{24 + 3 * gpu:02x}"


def info(job: Job, host: str, text: str, level: str = "NCCL INFO") -> str:
    gpu = job.gpus[0]
    return f"{host}:{7000 + gpu}:{7100 + gpu} [{gpu}] {level} {text}"


def warning(job: Job, host: str, text: str, file: str = "transport/net_ib.cc") -> str:
    return info(job, host, text, f"{file}:1 NCCL WARN")


def failure(host: str, text: str, library: str = "NCCL") -> list[str]:
    return [
        f"{host}: Test {library} failure common.cu:1 '{text}'",
        f" .. {host} pid 7000: Test failure common.cu:1",
    ]


def settings(job: Job) -> Iterator[str]:
    for name, value in job.env.items():
        if name.startswith("NCCL_") and not name.startswith("NCCL_DEBUG"):
            yield info(job, job.hosts[0], f"{name} set by environment to {value}")


def network(job: Job, host: str, nics: Sequence[str], has_verbs: bool) -> Iterator[str]:
    """Without NICs, NCCL falls back to sockets."""
    if nics and job.fabric == "efa":
        yield info(job, host, f"NET/OFI Selected provider is efa, fabric is efa (found {len(nics)} nics)")
        yield info(job, host, "Using network Libfabric")
        return
    if nics:
        link = "IB" if job.fabric == "infiniband" else "RoCE"
        found = " ".join(f"[{index}]{_device(job, [nic])}:1/{link}" for index, nic in enumerate(nics))
        yield info(job, host, f"NET/IB : Using {found} [RO]; OOB eth0:192.0.2.1<0>")
    elif not job.sockets:
        yield info(
            job, host, "NET/IB : No device found." if has_verbs else "Failed to open libibverbs.so[.1]"
        )
    yield info(job, host, f"Using network {'IB' if nics else 'Socket'}")


def _device(job: Job, nics: Sequence[str]) -> str:
    return "+".join(nic + "_dma" * job.data_direct for nic in nics)


class Device(NamedTuple):
    """What NCCL takes for one NIC: the ports of a GPU together."""

    number: int
    nics: Sequence[str]
    gdr: bool
    too_far: bool  # from its GPU, for GDR


def channels(job: Job, place: int, devices: Sequence[Device]) -> Iterator[str]:
    """`devices` are those of the host that carry a channel."""
    host, first, gpu = job.hosts[place], place * len(job.gpus), job.gpus[0]
    where, end = (f"{_bus(gpu)}000", f" comm 0x1000 nRanks {job.ranks:02}") if job.rccl else (gpu, "")
    hop = f"{first}[{where}] -> {(first + 1) % job.ranks}[{where}]"
    if job.networked:
        yield from (info(job, host, text) for device in devices for text in _about(job, device))
        name = "Libfabric" if job.fabric == "efa" else "IB"
        gdr = "/GDRDMA" + "(PCI)" * job.data_direct
        ways = [f"NET/{name}/{device.number}{gdr * device.gdr}" for device in devices] or ["NET/Socket/0"]
        ways += [f"COLLNET/SHARP/{device.number}{gdr * device.gdr}" for device in devices if job.sharp]
        for channel, way in enumerate(ways):
            yield info(job, host, f"Channel {channel:02}/0 : {hop} [send] via {way}{end}")
    if job.mnnvl:
        yield info(job, host, f"Channel 00/0 : {hop} via P2P/MNNVL")
    elif len(job.gpus) > 1 and not job.loopback:
        way = ("P2P/IPC" if job.rccl else "P2P/CUMEM") if job.p2p else "SHM/direct/direct"
        yield info(job, host, f"Channel 00/0 : {hop} via {way}{end}")


def _about(job: Job, device: Device) -> Iterator[str]:
    if len(device.nics) > 1 and job.fabric != "efa":
        name = _device(job, device.nics)
        yield f"NET/IB : Made virtual device [{device.number}] name={name} ndevs={len(device.nics)}"
    if device.too_far:
        yield f"GPU Direct RDMA Disabled for GPU {job.gpus[0]} / HCA {device.number} (distance 8 > 5)"


class Table:
    def __init__(self, job: Job, ranks: int) -> None:
        self._job = job
        self._factor = bus_factor(job.collective, ranks)
        self._redop = "sum" if "reduce" in job.collective else "none"
        self._seen: list[float] = []
        self.lines = [
            f"#\n#{'out-of-place':>73}{'in-place':>31}",
            f"#       size         count      type   redop    root{_COLUMNS * 2}",
            f"#        (B)    (elements)                          {_UNITS * 2}",
        ]

    def add(self, size: int, halves: Sequence[float], wrong: int) -> None:
        line = f"{size:12}  {size // 4:12}  {'float':>8}  {self._redop:>6}  {-1:6}"
        for seconds in halves:
            algbw = size / seconds / 1e9
            self._seen.append(algbw * self._factor)
            line += f"  {seconds * 1e6:7.1f}  {algbw:6.2f}  {self._seen[-1]:6.2f}  {wrong:6}"
        self.lines.append(line)

    def footer(self, failed: bool) -> list[str]:
        return [
            f"# Out of bounds values : {'1 FAILED' if failed else '0 OK'}",
            f"# Avg bus bandwidth    : {fmean(self._seen):g} ",
            f"#\n# Collective test concluded: {self._job.collective}_perf",
        ]
