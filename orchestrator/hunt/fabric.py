"""The order in which the fabric is questioned, once the NICs are known to be sound."""

from collections.abc import Iterator, Set

from orchestrator.hunt import load, questions
from orchestrator.hunt.crossing import Crossing
from orchestrator.hunt.links import Links
from orchestrator.hunt.rings import Rings
from orchestrator.hunt.routes import Routes
from orchestrator.hunt.trials import Booking
from orchestrator.model import Verdict

ENOUGH_FREE = 0.6  # of the NICs, for a survey to be worth running beside the retests


class Fabric:
    def __init__(self, links: Links) -> None:
        self._links, self._site = links, links.site
        self._routes = Routes(links)
        self._loads = load.Exchanges(links, questions.LOAD)
        # The plainest proof comes last, and wins.
        self._culprits = {
            leaf: source
            for source in (self._loads, self._routes.surveys, self._routes)
            for leaf in source.guilty
        }
        self._faulty = {*self._culprits, *links.groups.leaves}
        self._rings = Rings(links, self._faulty, self._routes.surveys) if self._site.on_gpus else None

    def book_overdue(self, booking: Booking) -> None:
        """In a hunt's last rounds, a slow ring of all nodes matters more than the retests that hold it up."""
        rings = self._rings
        if rings and not (rings.verdict.findings or self._routes.is_tracing(self._faulty)):
            rings.book(booking, [ring for ring in rings.wanted if self._links.sound.issuperset(ring.ports)])

    def book(self, booking: Booking) -> None:
        """One question a round, since each needs the uplinks to itself. Retests inside leaves run beside it."""
        links, rings, retests = self._links, self._rings, len(booking.trials)
        crossing = Crossing(links, booking, self._faulty)
        if rings:
            rings.book_first(booking)
        enough = len(links.sound - booking.ports) >= ENOUGH_FREE * len(links.live)
        if len(booking.trials) == retests and (enough or not retests):
            self._routes.book(crossing, booking, self._faulty)
        if rings and not booking.trials:
            rings.book(booking, rings.wanted)
        if booking.trials:
            return
        if rings and self._site.adaptive and not rings.verdict.findings:
            self._loads.book_load(crossing, booking, self._faulty, self._needing_load(rings, crossing))
        else:  # jobs take static routes, so each of those matters
            self._routes.book_retraces(crossing, booking, self._faulty, thorough=True)

    def _needing_load(self, rings: Rings, crossing: Crossing) -> Set[str]:
        """Where static routes collide, a weak uplink hides among the collisions, but not from the sum."""
        if rings.lacks_capacity:
            return crossing.idle
        if not (rings.is_sound and self._routes.collides):
            return set()
        return {leaf for leaf in crossing.idle if len(crossing.free[leaf]) >= (self._site.uplinks[leaf] or 0)}

    def short_leaves(self) -> set[str]:
        return set(self._loads.unexplained(self._faulty)) - self._faulty

    def verdicts(self) -> Iterator[Verdict]:
        yield Verdict(tuple(source.finding(leaf) for leaf, source in self._culprits.items()))
        yield from self._routes.verdicts(self._faulty)
        yield from self._loads.doubts(self._faulty)
        if not (self._rings and self._rings.is_sound and self._site.adaptive):
            yield from self._routes.surveys.doubts(self._faulty, self._routes.collides)
        if self._rings:
            yield from self._rings.verdicts(explained=bool(self._culprits))
        yield from self._untested()

    def _untested(self) -> Iterator[Verdict]:
        site, sound = self._site, self._links.sound
        if not site.leaves and len(site.inventory.hosts) > 2:
            note = (
                "The inventory has no `fabric.leaves`, so switches, uplinks and collisions were not tested."
            )
            yield Verdict(advice=(note,))
        if not site.on_gpus and site.inventory.fabric.adaptive_routing:
            yield Verdict(advice=("probe-host cannot switch adaptive routing, so it was not tested.",))
        on_lanes = (
            {site.leaf_of[port] for port in ports if port in sound and port in site.leaf_of} - self._faulty
            for ports in site.lanes.values()
        )
        paired = {leaf for leaves in on_lanes if len(leaves) > 1 for leaf in leaves}
        surveyed = {leaf for each in self._routes.surveys.all for leaf in each.leaves}
        if skipped := paired - surveyed:
            yield Verdict(doubts=(f"The uplinks of {load.leaf_list(skipped)} were not tested.",))
        if len(site.leaves) > 1 and (lonely := site.leaves.keys() - paired - surveyed - self._faulty):
            note = f"The uplinks of {load.leaf_list(lonely)} were not tested: no other leaf has a like NIC."
            yield Verdict(advice=(note,))
