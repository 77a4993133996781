"""Which transports each host used, from NCCL's INFO lines, and the faults that this alone shows."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from orchestrator.logs.records import Transport
from orchestrator.logs.secrets import is_setting

# A channel line must be whole: cut short, it would seem to lack its /GDRDMA.
INFO = re.compile(
    r"(?!\w++: opCount)(?:"  # one for each call, and so nearly all of a huge log
    r"(?:Channel|Ring|CollNet) \d.{0,80}? via (?:"
    r"(?P<net>(?P<kind>NET|COLLNET)/(?P<name>[^/]+)/(?P<index>\d+)(?:\(\d+\))?"
    r"(?P<gdr>/GDRDMA(?:\(\w+\))?)?(?:/Shared)?(?:/flush=\w+)?(?= *[\r\n]| \w))"
    r"|(?P<mnnvl>P2P/MNNVL)|(?P<p2p>P2P)|(?P<shm>SHM|direct shared memory))"
    r"|(?P<setting>(?P<variable>\w++) set (?:by environment )?to (?P<value>.*?)\.?\s*[\r\n])"
    r"|NET/(?:IB\w*|Socket) ?: (?:Using (?P<nics>\[.*)[\r\n]"
    r"|(?P<merged>Made virtual device \[(?P<merged_index>\d+)\] name=(?P<merged_name>\S+) ))"
    r"|Using network (?P<network>[\w -]*\w)\s*[\r\n]"
    r"|[NR]CCL version (?:: )?(?P<version>\d+\.\d+\.\d+)(?=[^\d.])"
    r"|NET/[\w ]+: GPU Direct RDMA (?:\(\S+\) )?(?:(?P<gdr_disabled>Disabled)|(?P<gdr_enabled>Enabled)) for HCA"
    r"|(?P<gdr_too_far>GPU Direct RDMA Disabled for GPU .{1,60}\(distance )"
    r"|(?P<no_rdma>NET/IB ?: No device found|Failed to open libibverbs)"
    r"|(?P<clique>MNNVL 1 cliqueId(?: \w+ cliqueSize (?P<clique_ranks>\d{1,6}) )?)"
    r"|(?P<fabric_unready>MNNVL busId .{0,120} state [12] )"  # not started, or in progress
    r"|(?P<trouble>Detected mixed local Net|.{0,12}async\w* .{0,20}event))",
    re.ASCII,
)
_CUT_AT = 1000  # NCCL ends a line at 1,024 characters
_DEVICE = re.compile(r"\[(\d+)\](?:=\{([^}]*)\}|([\w.+-]+):)")
_MERGED_PORT = re.compile(r"\] ?([\w.-]+):")


class Line(NamedTuple):
    number: int
    text: str


@dataclass(slots=True)
class Host:
    """One host in one run: its transports, and the first line that showed each fact."""

    transport: Transport = field(default_factory=Transport)
    lines: dict[str, Line] = field(default_factory=dict)
    network: str | None = None  # the one NCCL chose, whether or not a channel came to use it
    version: str | None = None
    devices: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # process -> index -> NICs
    last_route: tuple[str, str] | None = None  # a process's next channel mostly says the same again

    def note(self, found: re.Match[str], pid: str, number: int, text: str) -> None:
        fact, transport = found.lastgroup or "", self.transport
        if fact == "net":
            if (route := (pid, found[fact])) == self.last_route:
                return
            self.last_route = route
            fact = self._channel(found, pid)
        elif fact in ("p2p", "shm", "mnnvl", "fabric_unready", "gdr_too_far"):
            setattr(transport, fact, True)
            transport.p2p |= transport.mnnvl
        elif fact == "setting" and is_setting(found["variable"]):
            transport.settings[found["variable"]] = found["value"]
        elif fact == "nics":
            devices = _devices(found["nics"])
            self.devices.setdefault(pid, {}).update(devices)
            self.last_route = None
            if len(text) < _CUT_AT or "OOB" in text:  # or the NICs beyond the cut would seem to be down
                transport.nics = list(dict.fromkeys(chain(transport.nics, *devices.values())))
        elif fact == "merged":
            self.devices.setdefault(pid, {})[found["merged_index"]] = _nics_in(found["merged_name"])
            self.last_route = None
        elif fact == "clique":
            transport.clique_ranks = int(found["clique_ranks"] or transport.clique_ranks)
        elif fact in ("network", "version"):
            setattr(self, fact, found[fact])
        if fact not in self.lines:
            self.lines[fact] = Line(number, text)

    def _channel(self, found: re.Match[str], pid: str) -> str:
        kind, name, index, gdr = found.group("kind", "name", "index", "gdr")
        transport = self.transport
        if kind == "COLLNET":
            transport.collnet = True
            return "collnet"
        transport.networks.add(name)
        _add_gdr(transport, gdr is not None)
        if pid in self.devices and (device := self.devices[pid].get(index)):
            transport.nics_used += [nic for nic in device if nic not in transport.nics_used]
            transport.nics_with_gdr += [nic for nic in device if gdr and nic not in transport.nics_with_gdr]
        return "socket" if name == "Socket" else "rdma"

    def line(self, *facts: str) -> Line:
        return next(self.lines[fact] for fact in facts if fact in self.lines)

    @property
    def could_use_gdr(self) -> bool:
        return "gdr_enabled" in self.lines and "gdr_disabled" not in self.lines

    @property
    def in_nvlink_domain(self) -> bool:
        return self.transport.mnnvl or "clique" in self.lines

    @property
    def saw_channels(self) -> bool:
        return self.transport.has_channels


@lru_cache(maxsize=256)
def _devices(listed: str) -> dict[str, list[str]]:
    """From `[0]mlx5_0:1/IB`, or for merged ports `[0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE}`."""
    return {
        index: _nics_in(name or "+".join(_MERGED_PORT.findall(merged)))
        for index, merged, name in _DEVICE.findall(listed)
    }


def _nics_in(device: str) -> list[str]:
    """With Data Direct, NCCL calls mlx5_0 `mlx5_0_dma`."""
    return list(dict.fromkeys(name.removesuffix("_dma") for name in device.split("+") if name))


def _add_gdr(transport: Transport, gdr: bool) -> None:
    transport.gdr_mixed |= transport.gdr is (not gdr)
    transport.gdr = transport.gdr or gdr


def merge(into: Transport, other: Transport) -> None:
    """Adds what the same host used in a later run."""
    for flag in ("p2p", "shm", "mnnvl", "collnet", "gdr_mixed", "fabric_unready", "gdr_too_far"):
        setattr(into, flag, getattr(into, flag) or getattr(other, flag))
    if other.gdr is not None:
        _add_gdr(into, other.gdr)
    into.clique_ranks = max(into.clique_ranks, other.clique_ranks)
    into.networks |= other.networks
    into.nics = list(dict.fromkeys(into.nics + other.nics))
    into.nics_used = list(dict.fromkeys(into.nics_used + other.nics_used))
    into.nics_with_gdr = list(dict.fromkeys(into.nics_with_gdr + other.nics_with_gdr))
    into.settings |= other.settings


def only_nvlink(transports: Collection[Transport]) -> bool:
    """NVLink between nodes was in use, and no channel took a NIC."""
    on_nics = any(each.networks or each.collnet for each in transports)
    return any(each.mnnvl for each in transports) and not on_nics


def without_sharp(transports: Collection[Transport]) -> bool:
    """Channels took the network, and none of them CollNet."""
    return any(each.networks for each in transports) and not any(each.collnet for each in transports)


Fault = tuple[str, str, Line]  # cause, host, telling line


def transport_faults(hosts: dict[str, Host], several_hosts: bool) -> Iterator[Fault]:
    """What makes a run slow without making it fail. Hosts whose log gives the reason come first."""
    on_sockets = [name for name, host in hosts.items() if _on_sockets(host, several_hosts)]
    if on_sockets and not any(_wants_sockets(hosts[name].transport) for name in on_sockets):
        for name in sorted(on_sockets, key=lambda name: "no_rdma" not in hosts[name].lines):
            yield "socket-fallback", name, hosts[name].line("no_rdma", "socket", "network")
    if without_gdr := [name for name, host in hosts.items() if _lacks_gdr(host, several_hosts)]:
        yield from _gdr_faults(hosts, without_gdr)
    if several_hosts and not only_nvlink([host.transport for host in hosts.values()]):
        yield from _missing_nics(hosts)


def _gdr_faults(hosts: dict[str, Host], without_gdr: list[str]) -> Iterator[Fault]:
    unasked = [name for name in without_gdr if not _wants_no_gdr(hosts[name].transport)]
    if not any(host.transport.gdr for host in hosts.values()):
        # NCCL logs a setting only where it comes to read it, so one host may have to speak for all.
        if unasked != without_gdr:
            return
        # Where GDR works and no host uses it, NCCL found the NICs too far from the GPUs, as designed.
        unasked = [name for name in unasked if not hosts[name].could_use_gdr]
    for name in sorted(unasked, key=lambda name: "gdr_disabled" not in hosts[name].lines):
        yield "gdr-unavailable", name, hosts[name].line("gdr_disabled", "rdma")


def _on_sockets(host: Host, several_hosts: bool) -> bool:
    if not several_hosts:  # ranks of one host use the network only if told to
        return "socket" in host.lines and "no_rdma" in host.lines
    return "socket" in host.lines or (host.network == "Socket" and not host.transport.mnnvl)


def _wants_sockets(transport: Transport) -> bool:
    settings = transport.settings
    return settings.get("NCCL_IB_DISABLE", "0") != "0" or settings.get("NCCL_NET", "").lower() == "socket"


def _lacks_gdr(host: Host, several_hosts: bool) -> bool:
    if "rdma" in host.lines:
        return not host.transport.gdr
    refused = "gdr_disabled" in host.lines and "gdr_enabled" not in host.lines
    return refused and several_hosts and not host.saw_channels and host.network not in (None, "Socket")


def _wants_no_gdr(transport: Transport) -> bool:
    level = transport.settings.get("NCCL_NET_GDR_LEVEL")
    return level in ("LOC", "0") or transport.settings.get("NCCL_IB_CUDA_SUPPORT") == "0"


def _missing_nics(hosts: dict[str, Host]) -> Iterator[Fault]:
    """Hosts that lack some of the NICs that most hosts have, though all were given the same list."""
    lists = {name: host.transport for name, host in hosts.items() if host.transport.nics}
    if len({len(transport.nics) for transport in lists.values()}) < 2:
        return
    if len({transport.settings.get("NCCL_IB_HCA") for transport in lists.values()}) > 1:
        return
    counts = Counter(frozenset(transport.nics) for transport in lists.values())
    usual = max(counts, key=lambda nics: (counts[nics], len(nics)))
    for name, transport in lists.items():
        if set(transport.nics) < usual and hosts[name].network != "Socket":
            yield "node-mismatch", name, hosts[name].line("nics")


def mismatches(hosts: dict[str, Host]) -> Iterator[Fault]:
    """Differences between hosts that stop a run, often without a word."""
    yield from _odd_ones(hosts, "network", lambda host: host.network)
    yield from _odd_ones(hosts, "version", lambda host: host.version)


def _odd_ones(hosts: dict[str, Host], fact: str, value: Callable[[Host], str | None]) -> Iterator[Fault]:
    counts = Counter(value(host) for host in hosts.values() if value(host))
    if len(counts) > 1:
        usual = max(counts, key=lambda each: (each != "Socket", counts[each]))
        for name, host in hosts.items():
            if value(host) not in (None, usual):
                yield "node-mismatch", name, host.line(fact)
