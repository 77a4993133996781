"""The trial for each question: its collective, settings and sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from orchestrator.config.hardware import nic_gbs
from orchestrator.config.inventory import Kind
from orchestrator.diagnosis.observations import grouped
from orchestrator.hunt.agenda import Agenda
from orchestrator.model import EngineName, Settings, Sizes, Trial
from orchestrator.plan.timing import CHECK_OPERATIONS, rough_busbw
from orchestrator.topology import Port

OPERATION_S = 0.0025  # long enough that latency is about a hundredth of it
LEAST_BYTES, MOST_BYTES = 2**19, 2**32
USUAL_NIC_GBS = 12.0
RING_S_PER_NODE = 170e-6  # each node's share of a ring's message, long beside the latency of its hop
ROWS, STEADY_ROWS, FLAP_ROWS = 3, 6, 24  # of two samples each; 48 meet a flap that spoils one in ten
ITERS, WARMUP = 4, 1
FLAP_WATCH_S, PROBE_FLAP_WATCH_S = 3.0, 0.4
SPRAY = (("NCCL_IB_QPS_PER_CONNECTION", "16"),)  # with few, a flow's luck with ECMP's hash would set its rate
GAUGE_SIZES, GAUGE_BUDGET_S = Sizes(2**18, 2**26, 4), 0.03


class Trials:
    """A trial's `purpose` is for people. Nothing reads it back."""

    def __init__(self, agenda: Agenda, engine: EngineName) -> None:
        self._agenda, self._topology, self._engine = agenda, agenda.topology, engine
        self._resident = engine != "nccl-tests"  # a round costs little more than its transfers
        self._pairs: dict[object, Trial] = {}  # those of a rail differ only in their hosts
        run = agenda.diagnosis.origin.run
        self._stated = run.setup.inventory.kinds_by_host if run else self._topology.kinds
        gauges = (
            seen for seen in agenda.diagnosis.observations if seen.trial.budget_s and seen.measurement.curve
        )
        self._gauged = {
            kind: median(seen.measurement.curve.peak for seen in like if seen.measurement.curve)
            for kind, like in grouped(gauges, lambda seen: seen.kind).items()
        }

    def knows_rate(self, kind: Kind) -> bool:
        """A probe gauges a rate that only the ports report, since its traffic may take another network."""
        return bool(self._stated[kind.hosts[0]].nic_gbps or kind in self._gauged or not self._resident)

    def alone(self, host: str) -> Trial:
        if not self._topology.host_memory:
            return self.inside(host, tuple(range(self._topology.kinds[host].gpus)), "each node alone")
        sizes = Sizes(LEAST_BYTES, LEAST_BYTES)
        return Trial("", "all_reduce", (host,), (0,), sizes, iters=1, warmup=0, purpose="each node alone")

    def inside(self, host: str, gpus: tuple[int, ...], purpose: str) -> Trial:
        kind = self._topology.kinds[host]
        switched = len(gpus) > 1 and kind.gpu is not None and kind.gpu.nvswitch
        settings = Settings(algo="Ring", nvlink=switched or None)
        trial = Trial("", "all_reduce", (host,), gpus, Sizes(1, 1), settings, ITERS, WARMUP, purpose)
        size = min(_size(rough_busbw(trial, kind, self._engine) if kind.gpu else 10 * USUAL_NIC_GBS), 2**30)
        return replace(trial, sizes=Sizes(size, size, samples=STEADY_ROWS))

    def between_trays(self, hosts: tuple[str, str], purpose: str) -> Trial:
        trial = self.inside(hosts[0], tuple(range(self._topology.kinds[hosts[0]].gpus)), purpose)
        return replace(trial, hosts=hosts, settings=replace(trial.settings, nvlink=True, mnnvl=True))

    def pair(self, ports: Sequence[Port], purpose: str, static: bool = False) -> Trial:
        """Many short samples, so that a flap shows. Two ports of one node make a loop through its NICs."""
        kind = self._topology.kinds[ports[0].host]
        if (key := (kind, ports[0].nic, purpose, static)) not in self._pairs:
            self._pairs[key] = self._network(ports, purpose, static, self._flap_rows(kind))
        trial = replace(self._pairs[key], hosts=(ports[0].host, ports[1].host))
        if ports[0].host == ports[1].host:
            gpus = self._topology.gpus_by_nic(kind)
            nics = tuple(sorted((str(port.nic) for port in ports), key=gpus.__getitem__))
            settings = replace(trial.settings, nics=nics, loopback=True)
            trial = replace(
                trial, hosts=trial.hosts[:1], gpus=tuple(gpus[nic] for nic in nics), settings=settings
            )
        if self.knows_rate(kind):
            return trial
        return replace(trial, purpose="the links' rate", sizes=GAUGE_SIZES, iters=2, budget_s=GAUGE_BUDGET_S)

    def ring(self, ports: Sequence[Port], purpose: str, static: bool = False) -> Trial:
        trial = self._network(ports, purpose, static, ROWS)
        per_node = self._rate(self._topology.kinds[ports[0].host]) * 1e9 * RING_S_PER_NODE
        size = max(trial.sizes.min, min(_power_of_two(per_node * len(ports)), MOST_BYTES))
        return replace(trial, sizes=Sizes(size, size, samples=2), iters=2)

    def _network(self, ports: Sequence[Port], purpose: str, static: bool, rows: int) -> Trial:
        topology, rail = self._topology, self._topology.rail_of(ports[0])
        size, on_gpus = _size(self._rate(rail.kind)), not topology.host_memory
        has_static_routes = on_gpus and (topology.adaptive or not topology.ecmp)
        settings = Settings(
            gdr=self._agenda.gdr_for(rail),
            algo="Ring" if on_gpus else None,  # a tree flatters two nodes
            adaptive_routing=False if static and has_static_routes else topology.adaptive or None,
            nics=(rail.nic,) if rail.nic and not topology.is_striped(rail.kind) else (),
            env=SPRAY if topology.sprays else (),
        )
        return Trial(
            "",
            "all_reduce"
            if on_gpus
            else "broadcast",  # over TCP, each direction delays the other's acknowledgements
            tuple(port.host for port in ports),
            (topology.gpus_by_nic(rail.kind)[rail.nic],),
            Sizes(size, size, samples=rows),
            settings,
            1 if self._resident else ITERS,
            WARMUP,
            purpose,
        )

    def _rate(self, kind: Kind) -> float:
        nics = len(kind.nics_of(0)) or 1 if self._topology.is_striped(kind) else 1
        return self._gauged.get(kind, nics * nic_gbs(kind.nic_gbps) if kind.nic_gbps else USUAL_NIC_GBS)

    def _flap_rows(self, kind: Kind) -> int:
        row_s = 2 * _size(self._rate(kind)) / self._rate(kind) / 1e9
        if self._resident:
            return max(ROWS, min(int(PROBE_FLAP_WATCH_S / row_s), FLAP_ROWS))
        return max(ROWS, min(int(FLAP_WATCH_S / row_s / (ITERS + WARMUP + CHECK_OPERATIONS)), FLAP_ROWS))


def without_gdr(trial: Trial) -> Trial:
    settings, sizes = replace(trial.settings, gdr=False), replace(trial.sizes, samples=ROWS)
    return replace(trial, purpose="slow NICs without GDR", settings=settings, sizes=sizes)


def _size(gbs: float) -> int:
    return max(_power_of_two(gbs * 1e9 * OPERATION_S), LEAST_BYTES)


def _power_of_two(least: float) -> int:
    return 1 << math.ceil(math.log2(least))
