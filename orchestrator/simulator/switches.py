"""The cables between a subnet's switches during one round: what each carries, and what other jobs put on it."""

from collections import defaultdict

from orchestrator.config.hardware import nic_gbs
from orchestrator.simulator.cabling import Link, Port
from orchestrator.simulator.conditions import Conditions
from orchestrator.simulator.faults import Faults, share
from orchestrator.simulator.subnet import Subnet, Switches
from orchestrator.topology.ibnetdiscover import Cable, SwitchPort


class Cables:
    """Fills in the fabric's `capacity` and `load` for each link that it hands out."""

    def __init__(
        self,
        subnet: Subnet,
        faults: Faults,
        conditions: Conditions,
        capacity: dict[Link, float],
        load: dict[Link, float],
    ) -> None:
        self._subnet, self._faults, self._capacity, self._load = subnet, faults, capacity, load
        self._health = share(faults.at("slow-network"))
        self._bad: dict[str, float] = {}  # by the port that sends
        for fault in faults.everywhere("bad-uplink"):
            for end, way in zip(subnet.ends_of(fault), ("send", "receive"), strict=True):
                if fault.way in (None, way):
                    self._bad[end] = min(fault.share, self._bad.get(end, 1))
        self._other_jobs: dict[str, float] = defaultdict(float)  # on all of a switch's uplinks
        for switch, uplinks in subnet.uplinks.items():
            for number, flows in conditions.other_jobs(switch, len(uplinks)).items() if uplinks else ():
                self._other_jobs[switch] += flows
                for sender in (uplinks[number].near, uplinks[number].far):
                    load[Link(*sender, True)] += flows
        self._bundles: dict[tuple[Switches, bool], Link] = {}

    def links(self, up: str, down: str, static_to: Port | None, port_gbs: float) -> list[Link]:
        """The bundles that a flow between two leaves crosses and, for a static one, its own cables.

        `port_gbs` stands in for a cable's rate where the file gives none that we know.
        """
        links = [
            self._bundle(switches, outward, port_gbs)
            for sides in self._subnet.climbs(up, down)
            for switches, outward in zip(sides, (True, False), strict=True)
        ]
        for cable in self._subnet.path(up, static_to) if static_to else ():
            links.append(Link(*cable.near, True))
            self._capacity[links[-1]] = self._gbs(cable, cable.near, port_gbs)
        return links

    def _bundle(self, switches: Switches, outward: bool, port_gbs: float) -> Link:
        """All the uplinks of a leaf, or of a pod's spines."""
        if (switches, outward) not in self._bundles:
            names = sorted(switches)
            link = self._bundles[switches, outward] = Link(" ".join(names), None, outward)
            uplinks = (cable for name in names for cable in self._subnet.uplinks[name])
            self._capacity[link] = sum(
                self._gbs(cable, cable.near if outward else cable.far, port_gbs) for cable in uplinks
            )
            self._load[link] += sum(self._other_jobs[name] for name in names)
        return self._bundles[switches, outward]

    def _gbs(self, cable: Cable, sender: SwitchPort, port_gbs: float) -> float:
        switches = [
            *self._faults.at("slow-switch", cable.switch),
            *self._faults.at("slow-switch", cable.far_name),
        ]
        health = min(self._bad.get(str(sender), 1), share(switches), self._health)
        return (nic_gbs(cable.gbps) or port_gbs) * health
