"""Where a finding is: in words, and on the fabric's map."""

from collections.abc import Hashable, Iterator, Set

from orchestrator.analysis.measurements import Measurement
from orchestrator.model import Finding
from orchestrator.topology import Port, SwitchPort, Topology, nics_of
from orchestrator.topology.ibnetdiscover import Cable

PLACE_KEYS = ("host", "nic", "gpu", "leaf", "switch", "cable", "switch_port", "domain")


def place(finding: Finding) -> str:
    """The part's name, which stays the same when it is plugged in elsewhere."""
    if finding.cable:
        return " to ".join(finding.cable)
    gpu = None if finding.gpu is None else f"GPU {finding.gpu}"
    return " ".join(
        filter(None, (finding.host, finding.nic, gpu, finding.switch or finding.leaf or finding.domain))
    )


def heading(finding: Finding) -> str:
    plug = finding.switch_port and f"at {finding.switch_port}"
    return " ".join(filter(None, (finding.cause, place(finding), plug)))


def identity(finding: Finding) -> Hashable:
    """The same for one fault in any run."""
    return finding.cause, frozenset(finding.cable) if finding.cable else place(finding)


def may_be_one(one: Finding, other: Finding) -> bool:
    """A run without forwarding tables names only the leaf of a bad cable."""
    if one.leaf and not (one.cable and other.cable):
        return (one.cause, one.leaf) == (other.cause, other.leaf)
    return identity(one) == identity(other)


def switch_port(text: str) -> SwitchPort:
    switch, _, port = text.rpartition(":")
    return SwitchPort(switch, int(port))


def cable_of(finding: Finding, topology: Topology) -> Cable | None:
    """The cable that it names, or that of the NIC that it names."""
    end = finding.cable[0] if finding.cable else finding.switch_port
    return topology.wiring.cables.get(switch_port(end)) if end else None


def flows_through(ports: Set[SwitchPort], measurement: Measurement) -> Iterator[tuple[Port, Port]]:
    """The senders and receivers in a trial whose static route leaves a switch by one of these ports."""
    topology, trial = measurement.origin.topology, measurement.result.trial
    if not topology.has_tables:
        return
    hosts = trial.hosts
    for nic in nics_of(trial, measurement.kind):
        for sender, receiver in zip(hosts, hosts[1:] + hosts[:1], strict=True):
            source, target = Port(sender, nic), Port(receiver, nic)
            if source in topology.plugged_into and target in topology.plugged_into:
                route = topology.route(topology.plugged_into[source].switch, target)
                if not ports.isdisjoint(route):
                    yield source, target
