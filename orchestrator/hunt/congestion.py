"""Without a map, any pair may leave its leaf, and be slow only because others share its uplink."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from orchestrator.hunt import questions
from orchestrator.hunt.readings import ENOUGH_FIRSTS, PLAINLY_SLOW, Reading
from orchestrator.hunt.site import LEAF_REACH, Port, Site

ALIKE = 1.15
NEXT_DOOR = 2  # places in the inventory; of three partners this near, one is on each side
MOST_SLOW_AT_FIRST = 1 / 3  # with more, the inventory's order does not follow the leaves


class Congestion(NamedTuple):
    possible: set[Reading]  # slow trials that prove nothing against their NICs
    certain: set[Reading]  # those of them whose NICs have all been fast in others


def congestion(site: Site, readings: Sequence[Reading], share: Callable[[Reading], float]) -> Congestion:
    pairs = [each for each in readings if len(each.trial.hosts) > 1 and each.ports[0] not in site.leaf_of]
    tests = [each for each in pairs if each.rate and each.trial.purpose == questions.LINK]
    slow = [each for each in tests if share(each) < PLAINLY_SLOW]
    if not slow:
        return Congestion(set(), set())
    rivalled = _rivalled(site, slow, pairs)
    fast = {end for each in set(tests).difference(slow) for end in _ends(site, each)}
    certain = {each for each in rivalled if fast.issuperset(_ends(site, each))}
    first, slow_first = (sum(r.round == tests[0].round for r in group) for group in (tests, slow))
    in_leaf_order = first < ENOUGH_FIRSTS or slow_first <= MOST_SLOW_AT_FIRST * first
    telling = _as_slow_unrivalled(slow, rivalled)
    if in_leaf_order:
        telling |= _next_door(site, slow, {port for port, _ in fast})
    return Congestion(rivalled - telling | certain, certain)


def _ends(site: Site, reading: Reading) -> frozenset[tuple[Port, int]]:
    """Its ports, with their roles where trials go one way."""
    return frozenset((port, role * site.one_way) for role, port in enumerate(reading.ports))


def _as_slow_unrivalled(slow: Sequence[Reading], rivalled: set[Reading]) -> set[Reading]:
    """Those with a node that was just as slow in a trial without rivals."""
    rates = defaultdict(list)
    for each in set(slow) - rivalled:
        for host in each.trial.hosts:
            rates[host].append(each.rate)
    return {
        each
        for each in rivalled
        if any(1 / ALIKE < rate / each.rate < ALIKE for host in each.trial.hosts for rate in rates[host])
    }


def _rivalled(site: Site, slow: Sequence[Reading], pairs: Sequence[Reading]) -> set[Reading]:
    """Congestion slows every flow on the link, so a trial that alone is that slow has met none."""
    by_area = defaultdict(list)
    for each in (each for each in pairs if each.result.log.runs and each.result.log.runs[0].rows):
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


def _next_door(site: Site, slow: Sequence[Reading], fast: Collection[Port]) -> set[Reading]:
    """The first trial of each close pair. A NIC's neighbours on one side or the other share its leaf.

    A pair that skips a neighbour which was never fast does not count: that may be its only one on the leaf.
    """
    first: dict[object, Reading] = {}
    sound = {(site.place[port.host], port.nic) for port in fast}
    for each in (each for each in slow if len(each.ports) == 2):
        low, high = sorted(site.place[host] for host in each.trial.hosts)
        skipped = ((place, each.lane.nic) for place in range(low + 1, high))
        if high - low <= NEXT_DOOR and sound.issuperset(skipped):
            first.setdefault(_ends(site, each), each)
    return set(first.values())
