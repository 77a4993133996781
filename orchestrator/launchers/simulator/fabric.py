"""A flow-level model of the network: which links a round's jobs load, and what each job gets."""

import random
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.config.hardware import nic_gbs
from orchestrator.config.inventory import Inventory, Leaf
from orchestrator.launchers.simulator.faults import Faults, share
from orchestrator.launchers.simulator.job import Job

DEFAULT_NIC_GBPS = 200
WITHOUT_GDR = 0.42  # of a port's rate, when data is staged in host memory
PORT_SPREAD = 0.006  # healthy ports differ by up to this much
ALLTOALL_PEERS = 6  # an alltoall is sampled at this many distances


class Link(NamedTuple):
    """One direction of a port, of an uplink or, with `part` None, of all a leaf's uplinks."""

    place: str
    part: str | int | None
    outward: bool


class Flow(NamedTuple):
    links: tuple[Link, ...]
    weight: float


class Fabric:
    """The network during one round."""

    def __init__(self, inventory: Inventory, faults: Faults, seed: int, jobs: Sequence[Job]) -> None:
        self._inventory, self._faults, self._seed = inventory, faults, seed
        self._adaptive = bool(inventory.fabric.adaptive_routing) and not faults.at("adaptive-routing-off")
        self._capacity: dict[Link, float] = {}
        self._flows = {job.id: list(self._flows_of(job)) for job in jobs if job.networked}
        self._load: dict[Link, float] = defaultdict(float)
        for flows in self._flows.values():
            for flow in flows:
                for link in flow.links:
                    self._load[link] += flow.weight

    def rail_rate(self, job: Job, rng: random.Random) -> float:
        """GB/s on each of the job's rails. Channels get equal shares, so the slowest flow paces all."""
        flows = self._flows[job.id]
        port = self._port_gbs(job.hosts[0])
        rate = min(self._capacity[link] / max(self._load[link], 1) for flow in flows for link in flow.links)
        if not job.gdr or self._faults.in_job("gdr-unavailable", job):
            rate = min(rate, port * WITHOUT_GDR)
        if job.gdr:
            rate = min(rate, port * share(fault for _, fault in self._faults.in_job("acs-iommu", job)))
        for fault in self._faults.at("adaptive-routing-fault"):
            crosses = any(len(flow.links) > 2 for flow in flows)
            if crosses and self._adaptive and job.adaptive and len(job.hosts) >= (fault.from_nodes or 0):
                rate = min(rate, port * fault.share * rng.uniform(0.92, 1.05))
        return rate

    def live_rails(self, job: Job, host: str) -> list[str]:
        rails = job.rails(self._inventory.kinds_by_host[host])
        return [nic for nic in rails if not self._faults.on_nic("link-down", host, nic)]

    def _flows_of(self, job: Job) -> Iterator[Flow]:
        hosts, count = job.hosts, len(job.hosts)
        rails = [self.live_rails(job, host) or job.allowed_nics(job.kind) for host in hosts]
        steps = [1]
        if job.collective == "alltoall" and count > 2:
            steps = sorted({1 + (count - 2) * step // (ALLTOALL_PEERS - 1) for step in range(ALLTOALL_PEERS)})
        for rail in range(1 if job.collective == "sendrecv" else len(job.rails(job.kind))):
            # A host that lacks a NIC puts that rail's traffic on another.
            ends = [(host, own[rail % len(own)]) for host, own in zip(hosts, rails, strict=True)]
            for step in steps:
                for index in range(count - (job.collective in ("broadcast", "reduce") and count > 1)):
                    path = self._path(ends[index], ends[(index + step) % count], job.adaptive)
                    yield Flow(path, 1 / len(steps))

    def _path(self, source: tuple[str, str], target: tuple[str, str], adaptive: bool) -> tuple[Link, ...]:
        up, down = self._leaf(*source), self._leaf(*target)
        links = [self._port(*source, up, True), self._port(*target, down, False)]
        if up and down and up is not down:
            # Static routes go by a hash of the destination, so they collide as unlucky tables do.
            spine = None if adaptive and self._adaptive else self._hash(*target)
            links += self._uplinks(up, spine, source[0], True) + self._uplinks(down, spine, target[0], False)
        return tuple(links)

    def _leaf(self, host: str, nic: str) -> Leaf | None:
        return self._inventory.leaf_of(host, nic if self._inventory.kinds_by_host[host].nics else None)

    def _port(self, host: str, nic: str, leaf: Leaf | None, outward: bool) -> Link:
        link = Link(host, nic, outward)
        if link not in self._capacity:
            switch = self._faults.at("slow-switch", leaf.name) if leaf else []
            health = share([self._faults.on_nic("slow-link", host, nic), *switch])
            quality = 1 - PORT_SPREAD * (self._hash(nic, host) % 1000) / 1000
            self._capacity[link] = self._port_gbs(host) * health * quality
        return link

    def _uplinks(self, leaf: Leaf, spine: int | None, host: str, outward: bool) -> list[Link]:
        """All the leaf's uplinks together and, for a static route, the one that it takes."""
        count = leaf.uplinks or len(leaf.hosts) * len(leaf.nics or self._inventory.kinds_by_host[host].lanes)
        bad = {fault.uplink % count: fault.share for fault in self._faults.at("bad-uplink", leaf.name)}
        health = {Link(leaf.name, None, outward): count - len(bad) + sum(bad.values())}
        if spine is not None:
            health[Link(leaf.name, spine % count, outward)] = bad.get(spine % count, 1)
        for link, links_worth in health.items():  # on a leaf of unlike nodes, as fast as the fastest
            self._capacity[link] = max(self._capacity.get(link, 0), self._port_gbs(host) * links_worth)
        return list(health)

    def _port_gbs(self, host: str) -> float:
        return nic_gbs(self._inventory.kinds_by_host[host].nic_gbps or DEFAULT_NIC_GBPS)

    def _hash(self, *words: str) -> int:
        # A checksum is linear in its input; the multiplication mixes it.
        return zlib.crc32(f"{self._seed} {words}".encode()) * 2654435761 >> 24
