"""Choosing the pairs that cross from one leaf to another in a round."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from orchestrator.hunt.links import Links
from orchestrator.hunt.site import Lane, Port
from orchestrator.hunt.trials import Booking

Route = tuple[Port, ...]  # two ports on different leaves


class Crossing:
    """The sound ports that the round leaves free, and the leaves whose uplinks it leaves idle."""

    def __init__(self, links: Links, booking: Booking, faulty_leaves: Collection[str]) -> None:
        self._site = links.site
        self.free = {
            leaf: [port for port in ports if port in links.sound and port not in booking.ports]
            for leaf, ports in self._site.leaves.items()
            if leaf not in faulty_leaves
        }
        self.idle = {leaf for leaf, ports in self.free.items() if ports}

    def leaves(self, route: Route) -> list[str]:
        return [self._site.leaf_of[port] for port in route]

    def is_free(self, route: Route) -> bool:
        return all(port in self.free.get(self._site.leaf_of[port], ()) for port in route)

    def on_lane(self, leaf: str, lane: Lane) -> list[Port]:
        return [port for port in self.free.get(leaf, ()) if self._site.lane_of[port] == lane]

    def match(self, wanting: Sequence[str], met: Mapping[str, Collection[str]]) -> Iterator[tuple[str, str]]:
        """A partner for each leaf: one that it has not met, that wants one too, and that is large."""
        site, wants = self._site, set(wanting)
        unmatched = {
            lane: dict.fromkeys(
                sorted(
                    (leaf for leaf in leaves if leaf in self.idle),
                    key=lambda leaf: (leaf not in wants, -len(self.free[leaf])),
                )
            )
            for lane, leaves in site.leaves_on.items()
        }
        for leaf in (leaf for leaf in wanting if leaf in self.idle):
            lanes = dict.fromkeys(site.lane_of[port] for port in self.free[leaf])
            for strangers_only in (True, False):
                fitting = (
                    other
                    for lane in lanes
                    for other in unmatched[lane]
                    if other != leaf and other in self.idle and not (strangers_only and other in met[leaf])
                    if self.on_lane(other, lane)
                )
                if partner := next(fitting, None):
                    self.idle -= {leaf, partner}
                    for lane in lanes:
                        unmatched[lane].pop(leaf, None)
                        unmatched[lane].pop(partner, None)
                    yield leaf, partner
                    break

    def routes(self, leaves: tuple[str, str], crossed: Counter[Port], most: int | None) -> list[Route]:
        """At most `most`, those that crossed least first, and on slots that should use different uplinks."""
        rows: dict[Lane, tuple[list[Port], list[Port]]] = defaultdict(lambda: ([], []))
        for side, leaf in enumerate(leaves):
            for port in sorted(self.free[leaf], key=crossed.__getitem__):
                rows[self._site.lane_of[port]][side].append(port)
        pairs: list[Route] = [pair for row in rows.values() for pair in zip(*row, strict=False)]
        if most is None:
            return pairs
        chosen: list[Route] = []
        taken: set[tuple[str, int]] = set()
        for pair in sorted(pairs, key=lambda pair: crossed[pair[0]] + crossed[pair[1]]):
            uplinks = {(leaf, self._site.uplink(port, leaf)) for port, leaf in zip(pair, leaves, strict=True)}
            if len(chosen) < most and taken.isdisjoint(uplinks):
                chosen.append(pair)
                taken |= uplinks
        return chosen
