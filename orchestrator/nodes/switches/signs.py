"""Signs of trouble on each cable: error counters that rose, and links that run below their rate."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import InputError
from orchestrator.nodes.peers import commonest
from orchestrator.nodes.switches.ends import End, Ends
from orchestrator.nodes.switches.readings import Address, Count, Readings, read_readings
from orchestrator.topology import SwitchPort
from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.topology.wiring import Wiring
from orchestrator.wording import counted

SAME_SCAN = 0.9  # of the nodes, for two scans to be of the same fabric, with some nodes down


class Error(NamedTuple):
    noun: str
    bits: int
    damning: int | None  # this many new ones show damage. None where a sound cable gets them from elsewhere


# PortXmitWait counts congestion, and the counters of relay, constraint and VL15 drops rise on healthy fabrics.
ERRORS = {
    "SymbolErrorCounter": Error("symbol error", 16, 10),  # the standard's bit error rate allows a few
    "LinkErrorRecoveryCounter": Error("link retraining", 8, 1),
    "LinkDownedCounter": Error("link drop", 8, 1),
    "PortRcvErrors": Error("receive error", 16, 1),
    "LocalLinkIntegrityErrors": Error("link integrity error", 4, 1),
    "ExcessiveBufferOverrunErrors": Error("buffer overrun", 4, None),
    "PortXmitDiscards": Error("discarded packet", 16, None),
}


class Sign(NamedTuple):
    cable: Cable
    text: str
    damning: bool  # the cable is damaged, and was so between the two readings
    notable: bool = True  # worth a word even where no trial was slow


class Signs(NamedTuple):
    found: list[Sign]  # the damning first
    remarks: list[str]  # on what the files cannot tell


def read_signs(wiring: Wiring, after: Sequence[Path], before: Sequence[Path] = ()) -> Signs:
    earlier, later = _Moment(wiring, before), _Moment(wiring, after)
    signs = [*_of_rates(wiring, earlier, later)]
    for (end, name), count in later.counts.items():
        if count.value and (sign := _of_counter(end, ERRORS[name], count, earlier.start(end, name, later))):
            signs.append(sign)
    remarks = []
    if strangers := earlier.strangers | later.strangers:
        remarks.append(
            f"The counters of {counted(len(strangers), 'device')} were not used, such as {min(strangers)}: "
            "`fabric.ibnetdiscover` has none, or several, with that address."
        )
    if earlier.has_counters and not later.has_counters:
        remarks.append("The later files hold no error counters, so no error can be called new.")
    return Signs(sorted(signs, key=lambda sign: not sign.damning), remarks)


class _Moment:
    def __init__(self, wiring: Wiring, paths: Sequence[Path]) -> None:
        self.readings: Readings = read_readings(paths)
        self._switches = len(wiring.guid_of)
        ends = Ends(wiring, self.readings)
        self.counts: dict[tuple[End, str], Count] = {}
        for address, name, count in self.readings.counts:
            if name in ERRORS and (end := ends.at(address)):
                known = self.counts.get((end, name), count)
                self.counts[end, name] = max(count, known, key=lambda each: (each.wide, each.value))
        self.rates = {end: rate for at, rate in self.readings.rates.items() if (end := ends.at(at))}
        addresses = {*self.readings.rates, *(address for address, _, _ in self.readings.counts)}
        self.strangers = {_name(address) for address in addresses if not ends.guid_of(address)}
        self.has_counters = bool(self.counts or self.readings.nodes_checked)
        # ibqueryerrors lists only the ports with errors, and those may all be of devices that carry no job.
        if addresses and not self.readings.nodes_checked and not any(map(ends.guid_of, addresses)):
            raise InputError(
                f"{paths[0]}: no port there is in the run's `fabric.ibnetdiscover`, or its LID is in several "
                f"subnets, as with {min(self.strangers)}. Give this fabric's ibqueryerrors or iblinkinfo"
            )

    def start(self, end: End, name: str, later: "_Moment") -> tuple[int, bool] | None:
        """The most that a counter stood at, and whether that is exact. None if this moment does not tell."""
        readings = self.readings
        if count := self.counts.get((end, name)):
            return (count.value, True) if count.wide == later.counts[end, name].wide else None
        whole = readings.nodes_checked >= SAME_SCAN * max(self._switches, later.readings.nodes_checked)
        asked = end.guid in readings.answered or whole
        if not asked or name in readings.suppressed:
            return None
        if readings.queries_failed and end.guid not in readings.answered:
            return None
        threshold = readings.thresholds.get(name, 0)
        return threshold, not threshold


def _name(address: Address) -> str:
    return f"GUID {address.guid:#018x}" if address.guid else f"LID {address.lid}"


def _of_counter(end: End, error: Error, count: Count, start: tuple[int, bool] | None) -> Sign | None:
    full = not count.wide and count.value == 2**error.bits - 1
    notable = error.damning is not None
    if start is None or (full and start[0] == count.value):
        limit = ", and its counter is full: it shows no new ones until it is reset" * full
        text = f"{end} has {counted(count.value, error.noun)} since the last reset{limit}"
        return Sign(end.cable, text, False, notable)
    first, exact = start
    reset = exact and count.value < first
    new = count.value if reset else count.value - first
    if new <= 0:
        return None
    text = f"{end} has {'at least ' * (full or reset or not exact)}{counted(new, f'new {error.noun}')}"
    text += " (the counter was reset in between)" if reset else " (the counter is full)" * full
    return Sign(end.cable, text, error.damning is not None and new >= error.damning, notable)


def _of_rates(wiring: Wiring, earlier: _Moment, later: _Moment) -> Iterator[Sign]:
    """Against what the cable had, and what is usual on both its switches. "Could be" also marks sound links."""
    tally: dict[tuple[str, bool], Counter[float]] = defaultdict(Counter)
    for cable in wiring.cables.values():
        tally[cable.switch, cable.to_switch][cable.gbps] += 1
    usual = {key: commonest(rates) for key, rates in tally.items()}
    ours = {cable.near for cable in wiring.adapters.values()}  # a storage server may be slower by design
    by_cable = {
        min(ports_of(end.cable)): (end.cable, rate) for end, rate in (earlier.rates | later.rates).items()
    }
    for near, (_, rate) in by_cable.items():
        cable = wiring.cables[near]
        peers = [usual[end.switch, cable.to_switch] for end in ports_of(cable)]
        full = max(cable.gbps, min(peers) if cable.to_switch or near in ours else 0)
        if not rate.width:
            yield Sign(cable, f"{near} is down", False)
        elif rate.gbps < full:
            text = f"{near} runs at {rate.gbps:g} Gb/s ({rate.width}x{rate.lane_gbps:g}), not {full:g}"
            yield Sign(cable, text, True)


def ports_of(cable: Cable) -> tuple[SwitchPort, ...]:
    """The switch ports that it is plugged into."""
    return (cable.near, cable.far) if cable.to_switch else (cable.near,)
