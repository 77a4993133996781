"""The trial for each question: its collective, switches and sizes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from orchestrator.config.hardware import nic_gbs
from orchestrator.config.inventory import Kind
from orchestrator.hunt import questions
from orchestrator.hunt.site import Lane, Port, Site
from orchestrator.model import Settings, Sizes, Trial
from orchestrator.plan.timing import CHECK_OPERATIONS, rough_busbw

OPERATION_S = 0.0025  # long enough that latency is about a hundredth of it
LEAST_BYTES, MOST_BYTES = 2**19, 2**32
USUAL_NIC_GBS = 12.0
RING_S_PER_NODE = 170e-6  # each node's share of a ring's message, long beside the latency of its hop
ROWS, STEADY_ROWS, FLAP_ROWS = 3, 6, 24  # of two samples each; 48 meet a flap that spoils one in ten
ITERS, WARMUP = 4, 1
FLAP_WATCH_S, PROBE_FLAP_WATCH_S = 3.0, 0.4
GAUGE_SIZES, GAUGE_BUDGET_S = Sizes(2**18, 2**26, 4), 0.03


class Trials:
    def __init__(self, site: Site, gauged: Mapping[Kind, float], without_gdr: Collection[Lane]) -> None:
        self._site, self._gauged, self._without_gdr = site, gauged, without_gdr
        self._adaptive = True if site.adaptive else None

    def gdr(self, lane: Lane) -> bool | None:
        """None where RDMA is not promised, so that no transport counts as wrong."""
        if not (self._site.on_gpus and lane.nic and self._site.inventory.gdr_expected):
            return None
        return lane not in self._without_gdr

    def knows_rate(self, kind: Kind) -> bool:
        return bool(kind.nic_gbps or kind in self._gauged or not self._site.resident)

    def alone(self, host: str) -> Trial:
        kind = self._site.inventory.kinds_by_host[host]
        if self._site.on_gpus:
            return self.inside(host, tuple(range(kind.gpus)), questions.ALONE)
        sizes = Sizes(LEAST_BYTES, LEAST_BYTES)
        return Trial("", "all_reduce", (host,), (0,), sizes, iters=1, warmup=0, purpose=questions.ALONE)

    def inside(self, host: str, gpus: tuple[int, ...], purpose: str = questions.GPU_PAIR) -> Trial:
        kind = self._site.inventory.kinds_by_host[host]
        switched = len(gpus) > 1 and kind.gpu is not None and kind.gpu.nvswitch
        settings = Settings(algo="Ring", nvlink=switched or None)
        trial = Trial("", "all_reduce", (host,), gpus, Sizes(1, 1), settings, ITERS, WARMUP, purpose)
        size = _size(rough_busbw(trial, kind, self._site.engine) if kind.gpu else 10 * USUAL_NIC_GBS)
        return replace(trial, sizes=Sizes(min(size, 2**30), min(size, 2**30), samples=STEADY_ROWS))

    def link(self, ports: Sequence[Port], static: bool = False, brief: bool = False) -> Trial:
        """Many short samples, so that a flap shows. `brief` is for a link that is slow but steady."""
        kind = self._site.lane_of[ports[0]].kind
        adaptive = False if static and self._adaptive else self._adaptive
        rows = min(self._flap_rows(kind), STEADY_ROWS) if brief else self._flap_rows(kind)
        trial = self._network(ports, questions.LINK, adaptive, rows)
        if self.knows_rate(kind):
            return trial
        return replace(trial, purpose=questions.GAUGE, sizes=GAUGE_SIZES, iters=2, budget_s=GAUGE_BUDGET_S)

    def loopback(self, ports: Sequence[Port]) -> Trial:
        """Two NICs of one node, for a cluster that has no sound partner to offer."""
        gpus = self._site.gpus_by_nic(self._site.lane_of[ports[0]].kind)
        nics = sorted((str(port.nic) for port in ports), key=gpus.__getitem__)
        trial = self.link(ports[:1])
        settings = replace(trial.settings, nics=tuple(nics), loopback=True)
        return replace(trial, gpus=tuple(gpus[nic] for nic in nics), settings=settings)

    def without_gdr(self, ports: Sequence[Port]) -> Trial:
        trial = self.loopback(ports) if ports[0].host == ports[1].host else self.link(ports)
        settings, sizes = replace(trial.settings, gdr=False), replace(trial.sizes, samples=ROWS)
        return replace(trial, purpose=questions.WITHOUT_GDR, settings=settings, sizes=sizes)

    def route(self, ports: Sequence[Port], purpose: str) -> Trial:
        """Static but for LOAD, so that it takes one path and a bad link on it shows in full."""
        adaptive = purpose == questions.LOAD if self._site.on_gpus else None
        trial = self._network(ports, purpose, adaptive)
        longer = self._flap_rows(self._site.lane_of[ports[0]].kind) // ROWS
        # These trials are each other's load, and must overlap though separate launches start apart.
        return replace(trial, iters=trial.iters * longer * (1 if self._site.resident else 2))

    def ring(self, ports: Sequence[Port], purpose: str, static: bool = False) -> Trial:
        trial = self._network(ports, purpose, False if static else self._adaptive)
        per_node = self._rate(self._site.lane_of[ports[0]].kind) * 1e9 * RING_S_PER_NODE
        size = max(trial.sizes.min, min(_power_of_two(per_node * len(ports)), MOST_BYTES))
        return replace(trial, sizes=Sizes(size, size, samples=2), iters=2)

    def _network(self, ports: Sequence[Port], purpose: str, adaptive: bool | None, rows: int = ROWS) -> Trial:
        site, lane = self._site, self._site.lane_of[ports[0]]
        size = _size(self._rate(lane.kind))
        settings = Settings(
            gdr=self.gdr(lane),
            algo="Ring" if site.on_gpus else None,  # a tree flatters two nodes
            adaptive_routing=adaptive,
            nics=(lane.nic,) if lane.nic else (),
        )
        return Trial(
            "",
            "broadcast" if site.one_way else "all_reduce",
            tuple(port.host for port in ports),
            (site.gpus_by_nic(lane.kind)[lane.nic],),
            Sizes(size, size, samples=rows),
            settings,
            1 if site.resident else ITERS,
            WARMUP,
            purpose,
        )

    def _rate(self, kind: Kind) -> float:
        return nic_gbs(kind.nic_gbps) if kind.nic_gbps else self._gauged.get(kind, USUAL_NIC_GBS)

    def _flap_rows(self, kind: Kind) -> int:
        row_s = 2 * _size(self._rate(kind)) / self._rate(kind) / 1e9
        if self._site.resident:
            return max(ROWS, min(int(PROBE_FLAP_WATCH_S / row_s), FLAP_ROWS))
        return max(ROWS, min(int(FLAP_WATCH_S / row_s / (ITERS + WARMUP + CHECK_OPERATIONS)), FLAP_ROWS))


def _size(gbs: float) -> int:
    return max(_power_of_two(gbs * 1e9 * OPERATION_S), LEAST_BYTES)


def _power_of_two(least: float) -> int:
    return 1 << math.ceil(math.log2(least))


class Booking:
    """The trials of the next round. No port is in two, and a node under its own test is in no other."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.trials: list[Trial] = []
        self.hosts: set[str] = set()
        self.ports: set[Port] = set()

    def add(self, trial: Trial, ports: Sequence[Port] | None = None) -> None:
        """Without `ports`, the trial takes its whole node."""
        self.trials.append(trial)
        self.hosts.update(trial.hosts)
        self.ports.update(self._site.ports_of(trial.hosts[0]) if ports is None else ports)
