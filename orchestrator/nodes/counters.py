"""How far the error counters rose between two moments."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.nodes.answers import Sections
from orchestrator.nodes.devices import Port, read_counters
from orchestrator.nodes.facts import Node
from orchestrator.nodes.nvidia import read_nvlink_errors

LINK_LOST = ("link_downed", "carrier_down_count")
WAITING = "port_xmit_wait"  # rises on healthy ports too, and tells only of a whole leaf or fabric
# So do ECN marks, CNPs, pause frames and retransmissions. They tell of a port that has far more than the others.
CONGESTION = re.compile(r"np_ecn_.*|[nr]p_cnp_.*|.*_pause|roce_adp_retrans|roce_slow_restart|retrans_pkts")


@dataclass(frozen=True, slots=True)
class Rise:
    host: str
    counter: str
    amount: int
    nic: str | None = None
    gpu: int | None = None

    def __str__(self) -> str:
        return f"{self.nic or f'GPU {self.gpu}'}: {self.counter} rose by {self.amount:,} during the run"


def rises(host: str, before: Sections, after: Sections, ports: Mapping[str, Port]) -> Iterator[Rise]:
    """On the GPUs and the given NICs. A counter that fell was reset, and tells nothing."""
    old, new = Node(before), Node(after)
    for section in (name for name in ("counters", "pauses") if _changed(old, new, name)):
        names = {(port.device, port.number): name for name, port in ports.items()}
        first, last = read_counters(old.text(section)), read_counters(new.text(section))
        for port in (port for port in names if port in first and port in last):
            for counter, amount in _gains(first[port], last[port]):
                yield Rise(host, counter, amount, nic=names[port])
    if _changed(old, new, "nvlink_errors"):
        were, are = (read_nvlink_errors(node.text("nvlink_errors")) for node in (old, new))
        for gpu in are if are.keys() == were.keys() else ():
            for counter, amount in _gains(were[gpu], are[gpu]):
                yield Rise(host, counter, amount, gpu=gpu)


def _changed(old: Node, new: Node, section: str) -> bool:
    return old.finished(section) and new.finished(section) and old.text(section) != new.text(section)


def _gains(first: Mapping[str, int | None], last: Mapping[str, int | None]) -> Iterator[tuple[str, int]]:
    for counter, value in last.items():
        start = first.get(counter, 0)
        if value is not None and start is not None and value > start:
            yield counter, value - start
