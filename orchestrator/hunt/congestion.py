"""Without a map, any pair may leave its leaf, and be slow only because others share its uplink."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from orchestrator.hunt import questions
from orchestrator.hunt.readings import ENOUGH_FIRSTS, Reading
from orchestrator.hunt.site import LEAF_REACH, Port, Site

PLAINLY_SLOW = 0.85
ALIKE = 1.15
NEXT_DOOR = 2  # places in the inventory; of three partners this near, one is on each side
MOST_SLOW_AT_FIRST = 1 / 3  # with more, the inventory's order does not follow the leaves


def maybe_congested(
    site: Site, readings: Sequence[Reading], share: Callable[[Reading], float]
) -> set[Reading]:
    """The slow trials of unmapped NICs that prove nothing against them."""
    pairs = [r for r in readings if r.rate and len(r.trial.hosts) > 1 and r.ports[0] not in site.leaf_of]
    tests = [each for each in pairs if each.trial.purpose == questions.LINK]
    slow = [each for each in tests if share(each) < PLAINLY_SLOW]
    if not slow:
        return set()
    rivalled = _rivalled(site, slow, pairs)
    unrivalled = defaultdict(list)
    for each in set(slow) - rivalled:
        for host in each.trial.hosts:
            unrivalled[host].append(each.rate)
    first, slow_first = (sum(r.round == tests[0].round for r in group) for group in (tests, slow))
    in_leaf_order = first < ENOUGH_FIRSTS or slow_first <= MOST_SLOW_AT_FIRST * first
    return {
        each
        for each in rivalled - (_next_door(site, slow) if in_leaf_order else set())
        if not any(1 / ALIKE < rate / each.rate < ALIKE for h in each.trial.hosts for rate in unrivalled[h])
    }


def _rivalled(site: Site, slow: Sequence[Reading], pairs: Sequence[Reading]) -> set[Reading]:
    """Congestion slows every flow on the link, so a trial that alone is that slow has met none."""
    by_area = defaultdict(list)
    for each in pairs:
        for area in {site.place[host] // LEAF_REACH for host in each.trial.hosts}:
            by_area[each.round, area].append(each)
    return {
        each
        for each in slow
        if any(
            other is not each and other.rate < ALIKE * each.rate
            for step in (-1, 0, 1)
            for other in by_area[each.round, site.place[each.trial.hosts[0]] // LEAF_REACH + step]
        )
    }


def _next_door(site: Site, slow: Sequence[Reading]) -> set[Reading]:
    """The first trial of each close pair. A NIC's neighbours on one side or the other share its leaf.

    A pair that skips a slow neighbour does not count: those two may have a leaf to themselves.
    """
    first: dict[frozenset[Port], Reading] = {}
    taken = {(each.round, site.place[port.host], port.nic) for each in slow for port in each.ports}
    for each in (each for each in slow if len(each.ports) == 2):
        low, high = sorted(site.place[host] for host in each.trial.hosts)
        skipped = ((each.round, place, each.lane.nic) for place in range(low + 1, high))
        if high - low <= NEXT_DOOR and taken.isdisjoint(skipped):
            first.setdefault(frozenset(each.ports), each)
    return set(first.values())
