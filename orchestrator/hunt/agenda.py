"""What the diagnosis so far means for planning: which parts are out, known good, or still in question."""

from collections import Counter
from functools import cached_property

from orchestrator.causes import CAUSES
from orchestrator.config.inventory import Kind
from orchestrator.diagnosis import Case, Diagnosis, Observation
from orchestrator.diagnosis.blame import HUNT
from orchestrator.diagnosis.evidence import Evidence
from orchestrator.plan.plugins import is_enforced
from orchestrator.topology import Component, Port, Rail
from orchestrator.topology.components import OF_TABLES

# A suspect is given up once more trials could not change its case: it is sure to be one of several, or never settles.
SURE_ODDS, SURE_ROUNDS, MOST_ROUNDS = 3 * HUNT.odds, 6, 12
RECOVERED_ROUNDS = 3  # good trials in a row, after which a fault that comes and goes is left as it stands
RARE = 0.03  # where healthy trials are slow less often, a slow one is likelier a fault than chance
PAIRINGS = 3  # of four nodes; in one of them, two healthy nodes meet


class Agenda:
    def __init__(self, diagnosis: Diagnosis, quick: bool) -> None:
        self.diagnosis, self.topology, self.coverage = diagnosis, diagnosis.topology, diagnosis.coverage
        self.pairs = [seen for seen in diagnosis.observations if seen.nics and not seen.is_large]
        self.links = diagnosis.origin.traffic.links
        # Those that have waited longest come first.
        self.open_cases = sorted(
            filter(self._is_open, diagnosis.cases), key=lambda case: case.suspect.rounds[-1]
        )
        self.fabric_is_wanted = not quick and not any(
            case.symptom == "failing" or case.is_acs for case in self.bad_everywhere
        )

    def _is_open(self, case: Case) -> bool:
        suspect, kind = case.suspect, case.component.kind
        if case.standing in ("busy", "hidden switch") or self.diagnosis.origin.one_machine:
            return False
        if self.diagnosis.against_tables and kind in OF_TABLES:
            return False
        if case.standing == "proved":
            return kind in ("gpu", "board") and bool(suspect.rivals) and len(suspect.rounds) < MOST_ROUNDS
        # With tables, a trial that was slow beside another says little, and does not use up its tries.
        tries = len({item.round for item in suspect.bad if not (item.contested and item.observation.links)})
        if case.standing == "contested":
            return tries < MOST_ROUNDS
        if tries >= (SURE_ROUNDS if suspect.odds > SURE_ODDS else MOST_ROUNDS):
            return False
        later = self.diagnosis.inference[case.symptom].bearing_on(case.component, suspect.bad[-1].test)
        return len({item.round for item in later if item.round > suspect.rounds[-1]}) < RECOVERED_ROUNDS

    # Parts that are left out

    @cached_property
    def out_hosts(self) -> set[str]:
        """Faulty as a whole, or of a kind on which nothing runs."""
        diagnosis = self.diagnosis
        hosts = {fact.host for fact in diagnosis.facts.all if fact.host and not fact.nic and fact.confirmed}
        for case in diagnosis.cases:
            host = case.component.host
            dead = case.symptom == "failing" and case.component.kind != "port" and case not in self.open_cases
            if host and (dead or (case.is_acs and case.standing == "proved")):
                hosts.add(host)
        return hosts.union(*(kind.hosts for kind, networked in self._blocked if not networked))

    @cached_property
    def _blocked(self) -> set[tuple[Kind, bool]]:
        """Each kind of node on which all trials fail, and whether only those over the network do."""
        diagnosis = self.diagnosis
        failed = [
            seen
            for fact in diagnosis.facts.all
            if not fact.host and fact.cause != "gdr-unavailable" and not fact.nic
            for seen in fact.observations
            if seen.result.flaw
        ]
        for case in (case for case in diagnosis.cases if case.component.kind == "launch"):
            first = case.suspect.first
            cause = diagnosis.facts.unplaced[first].cause
            of_setup = cause is not None and cause not in ("hang", "crash") and CAUSES[cause].setup
            if not first.nics or of_setup or len(case.suspect.rounds) >= PAIRINGS:
                failed.append(first)
        return {(seen.kind, bool(seen.nics)) for seen in failed if not seen.is_between_trays}

    @cached_property
    def bad_everywhere(self) -> list[Case]:
        """Cases in which every trial over the network went badly, and still does."""
        worked = max((seen.round for seen in self.diagnosis.facts.worked if seen.nics), default=0)
        return [
            case
            for case in self.diagnosis.cases
            if case.suspect.first.nics
            if case.symptom == "below"
            or (case.component.kind == "launch" and case.suspect.rounds[-1] >= worked)
        ]

    @cached_property
    def _out_ports(self) -> set[Port]:
        facts = self.diagnosis.facts.all
        ports = {Port(fact.host, fact.nic) for fact in facts if fact.host and fact.nic and fact.confirmed}
        ports.update(case.port for case in self.diagnosis.cases if case.port)
        return ports - {
            part.port for case in self.open_cases for part in case.contenders if part.kind == "port"
        }

    def is_usable(self, port: Port) -> bool:
        kind = self.topology.kinds[port.host]
        return (
            port.nic in self.topology.gpus_by_nic(kind)
            and port.host not in self.out_hosts
            and port not in self._out_ports
            and (kind, True) not in self._blocked
        )

    def gdr_for(self, rail: Rail) -> bool | None:
        """None where RDMA is not promised, so that no transport counts as wrong. Off where no node has it."""
        inventory = self.diagnosis.origin.inventory
        if self.topology.host_memory or not (rail.nic and inventory and inventory.gdr_expected):
            return None
        return rail not in self._without_gdr or (False if self.may_turn_gdr_off else None)

    @cached_property
    def may_turn_gdr_off(self) -> bool:
        inventory = self.diagnosis.origin.inventory
        return not (inventory and is_enforced("NCCL_NET_GDR_LEVEL", inventory))

    @cached_property
    def _without_gdr(self) -> set[Rail]:
        facts = (
            fact for fact in self.diagnosis.facts.all if fact.cause == "gdr-unavailable" and not fact.host
        )
        return {Rail(seen.kind, nic) for fact in facts for seen in fact.observations for nic in seen.nics}

    # Parts in question

    @cached_property
    def loose_ends(self) -> list[tuple[Evidence, list[Component]]]:
        """Bad trials that nothing explains or refutes yet."""
        if self.diagnosis.origin.one_machine:
            return [end for end in self.diagnosis.loose_ends("failing") if end[1]]
        ends = (end for symptom in self.diagnosis.inference for end in self.diagnosis.loose_ends(symptom))
        return [(item, unrefuted) for item, unrefuted in ends if unrefuted]

    @cached_property
    def chance_is_rare(self) -> bool:
        speed = self.diagnosis.speed
        return sum(item.bad or item.collided for item in speed) < RARE * len(speed)

    @cached_property
    def unrefuted(self) -> set[Component]:
        return {part for _, parts in self.loose_ends for part in parts}

    @cached_property
    def suspects(self) -> set[Component]:
        return {part for case in self.diagnosis.cases for part in case.contenders}

    def links_of(self, case: Case) -> list[Component]:
        """Each direction of the cables that may be at fault."""
        if not self.links:
            return []
        spines = {part.detail for part in case.contenders if part.kind == "spine"}
        ends = [end for end in self.links.at if end.switch in spines] if spines else []
        cables = [self.links.at[end] for end in ends] + [
            part for part in case.contenders if part.kind == "cable"
        ]
        ways = [self.links.at[end] for cable in cables for end in cable.ends]
        return list(dict.fromkeys([*(part for part in case.contenders if part.kind == "link"), *ways]))

    @cached_property
    def suspect_links(self) -> set[Component]:
        return {link for case in self.diagnosis.cases for link in self.links_of(case)}

    @cached_property
    def suspect_leaves(self) -> set[str]:
        """Switches that may be slow as a whole."""
        return {
            case.component.switch or "" for case in self.diagnosis.cases if case.component.kind == "switch"
        }

    @cached_property
    def _in_doubt(self) -> set[Port]:
        cases = self.diagnosis.cases
        ports = {part.port for case in cases for part in case.contenders if part.kind == "port"}
        hosts = [
            case.component.host
            for case in cases
            if case.component.kind == "node" and case.component.host and case.symptom == "failing"
        ]
        for fact in self.diagnosis.facts.all:
            ports.update([Port(fact.host, fact.nic)] if fact.host and fact.nic else ())
            hosts += [fact.host] if fact.host and not fact.nic else []
        ports.update(port for host in hosts for port in self.topology.ports_of(host))
        ports.update(port for leaf in self.suspect_leaves for port in self.topology.switches[leaf].ports)
        return ports

    def is_unsuspected(self, port: Port) -> bool:
        return self.is_usable(port) and port not in self._in_doubt

    @cached_property
    def known_good(self) -> set[Port]:
        """Ports whose latest trial went well, and that no case concerns."""
        went_well = {
            part.port
            for item in self.diagnosis.speed
            if not (item.bad or item.collided)
            for part in item.components
            if part.kind == "port"
        }
        went_well.difference_update(part.port for part in self.unrefuted if part.kind == "port")
        return {port for port in went_well if self.is_unsuspected(port)}

    @cached_property
    def _watched(self) -> set[Component]:
        """A ring is too short to show a flap."""
        return {part for seen in self.pairs if seen.samples for part in seen.components}

    @cached_property
    def timed(self) -> set[Port]:
        """Those that have had a pair to themselves."""
        alone = (item.observation for item in self.diagnosis.speed if not item.collided)
        return {port for seen in alone if not seen.is_large for port in seen.ports}

    def wants(self, end: Component) -> bool:
        """Whether a port still needs a trial, in this direction."""
        return end in self.unrefuted or not (end in self._watched and self.coverage.is_cleared(end))

    # What has run

    @cached_property
    def meetings(self) -> Counter[tuple[Port, Port]]:
        """How often one port has sent to another."""
        met = Counter((ports[0], ports[1]) for seen in self.pairs if len(ports := seen.ports) == 2)
        if not self.topology.host_memory:
            met.update({(other, one): count for (one, other), count in met.items()})
        return met

    @cached_property
    def pairs_of(self) -> dict[Port, list[Observation]]:
        found: dict[Port, list[Observation]] = {}
        for seen in self.pairs:
            for port in seen.ports:
                found.setdefault(port, []).append(seen)
        return found
