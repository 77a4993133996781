"""A flow-level model of the network: which links a round's jobs load, and what each job gets."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.config.hardware import nic_gbs
from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Simulate
from orchestrator.config.leaves import Leaf
from orchestrator.simulator.cabling import Cabling, Link, Port
from orchestrator.simulator.conditions import Conditions
from orchestrator.simulator.faults import Faults, share
from orchestrator.simulator.job import Job
from orchestrator.simulator.subnet import subnet_of
from orchestrator.simulator.switches import Cables

DEFAULT_NIC_GBPS = 200
WITHOUT_GDR = 0.42  # of a port's rate, when data is staged in host memory
ALLTOALL_PEERS = 6  # an alltoall is sampled at this many distances


class Flow(NamedTuple):
    links: tuple[Link, ...]
    weight: float
    adaptive: bool
    hashed: bool = False  # one queue pair under ECMP, which carries only its `weight` of a port's rate

    @property
    def crosses_leaves(self) -> bool:
        return len(self.links) > 2


class Fabric:
    """The network during one round."""

    def __init__(
        self,
        inventory: Inventory,
        setup: Simulate,
        faults: Faults,
        conditions: Conditions,
        jobs: Sequence[Job],
    ) -> None:
        self._inventory, self._faults, self._conditions = inventory, faults, conditions
        self._cabling, self._seed = Cabling(inventory, setup), setup.seed
        # By default a static flow also gets no more than its share of all the leaf's uplinks. That is coarse,
        # but recorded runs depend on it.
        self._uplinks_apart = setup.rough or setup.routes == "balanced" or bool(setup.busy_leaves)
        self._adaptive = bool(inventory.fabric.adaptive_routing) and not faults.at("adaptive-routing-off")
        self._health = share(faults.at("slow-network"))
        self._capacity: dict[Link, float] = {}
        self._load: dict[Link, float] = defaultdict(float)
        self._subnet = subnet_of(inventory)
        self._cables = self._subnet and Cables(self._subnet, faults, conditions, self._capacity, self._load)
        self._leaves_crossed: set[str] = set()
        self._flows = {job.id: list(self._flows_of(job)) for job in jobs if job.networked}
        for flows in self._flows.values():
            for flow in flows:
                for link in flow.links:
                    self._load[link] += flow.weight

    def rail_rate(self, job: Job, rng: random.Random) -> float:
        """GB/s on each of the job's rails. Channels get equal shares, so the slowest flow paces all."""
        flows = self._flows[job.id]
        port = self._port_gbs(job.hosts[0])
        rate = min(map(self._flow_rate, flows))
        rails = job.rails(job.kind)
        if not job.gdr or any(self._faults.without_gdr(host, nic) for host in job.hosts for nic in rails):
            rate = min(rate, port * WITHOUT_GDR)
        if job.gdr:
            rate = min(rate, port * share(fault for _, fault in self._faults.in_job("acs-iommu", job)))
        for fault in self._faults.at("adaptive-routing-fault"):
            crosses = any(flow.crosses_leaves for flow in flows)
            if crosses and self._adaptive and job.adaptive and len(job.hosts) >= (fault.from_nodes or 0):
                rate = min(rate, port * fault.share * rng.uniform(0.92, 1.05))
        return rate

    def live_rails(self, job: Job, host: str) -> list[str]:
        rails = job.rails(self._inventory.kinds_by_host[host])
        return [nic for nic in rails if not self._faults.on_nic("link-down", host, nic)]

    def _flow_rate(self, flow: Flow) -> float:
        pooled = flow.adaptive or not (self._uplinks_apart or self._subnet or flow.hashed)
        links = flow.links if pooled else [link for link in flow.links if link.part is not None]
        least = 0 if flow.hashed else 1
        rate = min(self._capacity[link] / max(self._load[link], least) for link in links)
        return rate * self._conditions.climate.between_leaves if flow.crosses_leaves else rate

    def _flows_of(self, job: Job) -> Iterator[Flow]:
        adaptive = job.fabric == "efa" or (job.adaptive and self._adaptive)  # EFA always sprays
        draws = random.Random(f"{self._seed} paths {job.id}") if job.fabric != "infiniband" else None
        for lane in range(job.width):
            for source, target, weight in self._hops(job, [node[lane] for node in job.nodes]):
                if draws and not adaptive and self._leaf_of(source) != self._leaf_of(target):
                    for _ in range(job.queue_pairs):
                        path = self._path(source, target, adaptive, draws)
                        yield Flow(path, weight / job.queue_pairs, adaptive, hashed=True)
                else:
                    yield Flow(self._path(source, target, adaptive), weight, adaptive)

    def _hops(self, job: Job, hosts: Sequence[str]) -> Iterator[tuple[Port, Port, float]]:
        count = len(hosts)
        rails = [self.live_rails(job, host) or job.allowed_nics(job.kind) for host in hosts]
        steps = [1]
        if job.collective == "alltoall" and count > 2:
            steps = sorted({1 + (count - 2) * step // (ALLTOALL_PEERS - 1) for step in range(ALLTOALL_PEERS)})
        for rail in range(1 if job.collective == "sendrecv" else len(job.rails(job.kind))):
            # A host that lacks a NIC puts that rail's traffic on another.
            ends = [(host, own[rail % len(own)]) for host, own in zip(hosts, rails, strict=True)]
            for step in steps:
                for index in range(count - (job.collective in ("broadcast", "reduce") and count > 1)):
                    yield ends[index], ends[(index + step) % count], 1 / len(steps)

    def _path(
        self, source: Port, target: Port, adaptive: bool, draws: random.Random | None = None
    ) -> tuple[Link, ...]:
        up, down = self._leaf_of(source), self._leaf_of(target)
        links = [self._port(*source, up, True), self._port(*target, down, False)]
        if up and down and up != down:
            static = None if adaptive else target
            if self._cables:
                links += self._cables.links(up, down, static, self._port_gbs(source[0]))
            else:
                for port, outward in ((source, True), (target, False)):
                    links += self._uplinks(self._cabling.leaf_of[port], static, port[0], outward, draws)
        return tuple(links)

    def _leaf_of(self, port: Port) -> str | None:
        if self._subnet:
            return cable.switch if (cable := self._subnet.adapters.get(port)) else None
        return leaf.name if (leaf := self._cabling.leaf_of.get(port)) else None

    def _port(self, host: str, nic: str, leaf: str | None, outward: bool) -> Link:
        link = Link(host, nic, outward)
        if link not in self._capacity:
            switch = self._faults.at("slow-switch", leaf) if leaf else []
            own = self._faults.on_nic("slow-link", host, nic, "send" if outward else "receive")
            quality = 1 - self._conditions.climate.port_spread * (self._cabling.hash(nic, host) % 1000) / 1000
            self._capacity[link] = self._port_gbs(host) * min(share([own, *switch]), self._health) * quality
        return link

    def _uplinks(
        self, leaf: Leaf, static_to: Port | None, host: str, outward: bool, draws: random.Random | None
    ) -> list[Link]:
        """All the leaf's uplinks together, and the one that a static route takes or that ECMP `draws`."""
        count = self._cabling.uplinks(leaf, host)
        if leaf.name not in self._leaves_crossed:
            self._leaves_crossed.add(leaf.name)
            self._add_other_jobs(leaf.name, count)
        bad = {fault.uplink % count: fault.share for fault in self._faults.at("bad-uplink", leaf.name)}
        health = {Link(leaf.name, None, outward): count - len(bad) + sum(bad.values())}
        if static_to:
            uplink = draws.randrange(count) if draws else self._cabling.route(leaf, count, static_to)
            health[Link(leaf.name, uplink, outward)] = bad.get(uplink, 1)
        gbs = self._port_gbs(host) * self._health
        for link, links_worth in health.items():  # on a leaf of unlike nodes, as fast as the fastest
            self._capacity[link] = max(self._capacity.get(link, 0), gbs * links_worth)
        return list(health)

    def _add_other_jobs(self, leaf: str, uplinks: int) -> None:
        for uplink, flows in self._conditions.other_jobs(leaf, uplinks).items():
            for outward in (True, False):
                self._load[Link(leaf, uplink, outward)] += flows
                self._load[Link(leaf, None, outward)] += flows

    def _port_gbs(self, host: str) -> float:
        return nic_gbs(self._inventory.kinds_by_host[host].nic_gbps or DEFAULT_NIC_GBPS)
