"""What the trials of NICs add up to, in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import median

from orchestrator.hunt import failures
from orchestrator.hunt.links import End, Links
from orchestrator.hunt.readings import Reading, ids, usual_rate
from orchestrator.hunt.site import Port
from orchestrator.hunt.tally import SHARED, SMALLEST_FAULT, sought
from orchestrator.logs import fix_for
from orchestrator.model import Finding, Verdict
from orchestrator.wording import counted, figure, hostlist

RUN = 3  # ports of neighbouring nodes, slow alike, that suggest a switch
ALIKE = 0.08
SLOW_ACTION = (
    "Check the port's rate and error counters, and the PCIe link width of the NIC and its GPU. "
    "Reseat or replace the cable, then the NIC."
)
DOWN_ACTION = "Check the port's state (`ibstat`), then its cable, transceivers and switch port."
NO_GDR_ON_PURPOSE = " If these nodes are not meant to have GDR, set NCCL_NET_GDR_LEVEL: LOC in `env`."

Proofs = dict[Port, list[Reading]]
Doubt = tuple[set[Port], str]  # slow ports that a switch may explain, and the words for it


def verdicts(links: Links) -> Iterator[Verdict]:
    yield from (failures.everywhere(failed, "between nodes") for failed in links.blocked.values())
    yield from links.groups.verdicts()
    slow = {end.port: proof for end, proof in links.slow.guilty.items() if end.port not in links.dead}
    slow = {port: proof for port, proof in slow.items() if port.host not in links.behind_acs}
    behind_acs = (_acs(host, *arms) for host, arms in links.behind_acs.items())
    for ports, doubt in [
        *_in_a_row(links, slow),
        *_most_of_a_leaf(links, slow),
        *_alone_on_its_leaf(links, slow),
    ]:
        slow = {port: proof for port, proof in slow.items() if port not in ports}
        yield Verdict(doubts=(doubt,), undecided=_hosts(ports))
    findings = [*_no_gdr(links), *behind_acs, *_dead(links), *_unsteady(links, slow)]
    findings += [_slow(links, port, proof) for port, proof in slow.items() if port not in links.lost_link]
    yield Verdict(_as_proven(links, [each for each in findings if each.host not in links.nodes.out]))
    yield from _slow_everywhere(links)
    yield from _unsettled(links)
    yield Verdict(advice=tuple(_sensitivity(links)))


def _as_proven(links: Links, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A finding keeps its NIC only if the trials showed that they used it. If not, it names the node, once."""
    doubts = {port: why for each in links.timed if (why := each.result.unverified) for port in each.ports}
    timed = {port for each in links.timed for port in each.ports}
    verified = {links.site.lane_of[port] for port in timed - doubts.keys()}
    # A dead NIC has no trial to verify, so the same NIC of other nodes speaks for it.
    lanes = {lane: why for port, why in doubts.items() if (lane := links.site.lane_of[port]) not in verified}
    proven: dict[object, Finding] = {}
    for finding in findings:
        port = Port(finding.host or "", finding.nic)
        if finding.nic and port not in links.lost_link:
            why = doubts.get(port) if port in timed else lanes.get(links.site.lane_of[port])
            finding = _without_nic(finding, port, why) if why else finding
        proven.setdefault((finding.cause, finding.host, finding.nic), finding)
    return tuple(proven.values())


def _without_nic(finding: Finding, port: Port, why: str) -> Finding:
    return replace(
        finding,
        nic=None,
        summary=finding.summary.replace(str(port), f"A link of {port.host}", 1),
        evidence=(*finding.evidence, f"The trials could not show which NIC they used: {why}."),
    )


def _hosts(ports: Iterable[Port]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(port.host for port in ports))


def _partners(port: Port, proof: Sequence[Reading]) -> str:
    partners = {other for each in proof for other in each.ports} - {port}
    return f"with {counted(len(partners), 'sound partner')}"


def _slow(links: Links, port: Port, proof: Sequence[Reading]) -> Finding:
    rate, share = usual_rate(proof), median(map(links.share, proof))
    summary = (
        f"{port} reaches {figure(rate)} GB/s, {share:.0%} of the {figure(rate / share)} of its peers, "
        f"in {counted(len(proof), 'trial')} {_partners(port, proof)}."
    )
    figures = {"busbw": rate, "peers_busbw": rate / share, "share": share}
    contrast = [each for each in links.contrasts if each.rate and each.ports[0] == port]
    evidence = tuple(
        f"With GDR off it reaches {figure(each.rate)} GB/s, so ACS is not the cause." for each in contrast
    )
    if not contrast and links.may_be_acs(proof[0]):
        evidence = ("It was not tried with GDR off, so ACS may be the cause: hunt this node again to tell.",)
    return Finding(
        "slow-link",
        summary,
        SLOW_ACTION,
        *port,
        figures=figures,
        trials=ids([*proof, *contrast]),
        evidence=evidence,
    )


def _unsteady(links: Links, slow: Proofs) -> Iterator[Finding]:
    action = fix_for("link-flap")
    for port, (reading, cause) in links.lost_link.items():
        summary = f"{port} lost its link during a trial."
        yield Finding("link-flap", summary, action, *port, trials=ids([reading]), evidence=(cause.line,))
    named = {*slow, *links.dead, *links.lost_link}
    flapping = {end.port: proof for end, proof in links.unsteady.guilty.items() if end in links.slow.cleared}
    for port, proof in flapping.items():
        if port not in named:
            dips = [dip for each in proof for dip in links.dips(each)]
            samples, rate = sum(len(each.samples) for each in proof), usual_rate(proof)
            summary = (
                f"{port} falls from {figure(rate)} to {figure(median(dips))} GB/s in {len(dips)} of "
                f"{samples} samples, {_partners(port, proof)}."
            )
            figures = {"busbw": rate, "dip_busbw": median(dips), "dips": len(dips), "samples": samples}
            yield Finding("link-flap", summary, action, *port, figures=figures, trials=ids(proof))


def _dead(links: Links) -> Iterator[Finding]:
    dead = sorted(links.dead.keys() - links.lost_link.keys(), key=str)
    for host, group in groupby(dead, lambda port: port.host):
        ports = list(group)
        proof = [each for port in ports for each in links.dead[port]]
        if _is_the_nodes_fault(links, ports, proof):
            yield failures.of_host(host, proof, "with sound partners")
            continue
        for port in ports:
            own = links.dead[port]
            summary = (
                f"{port} carried nothing in {counted(len(own), 'trial')} {_partners(port, own)}: "
                f"{failures.what_happened(own[0])}."
            )
            lines = tuple(cause.line for cause in own[0].result.log.causes[:2])
            yield Finding("link-down", summary, DOWN_ACTION, *port, trials=ids(own), evidence=lines)


def _is_the_nodes_fault(links: Links, ports: Sequence[Port], proof: Sequence[Reading]) -> bool:
    """NCCL falls back to sockets both when its one NIC is down and when the node has no RDMA at all."""
    host, kinds = ports[0].host, set(map(failures.flaw_kind, proof))
    every_nic = len(ports) == len(links.site.ports_of(host))
    if shown := failures.shared_cause(host, proof):
        return (
            shown.cause != "socket-fallback" or "libibverbs" in shown.line or (every_nic and len(ports) > 1)
        )
    hangs = kinds == {"timeout"} and every_nic and (len(ports) > 1 or not links.site.on_gpus)
    return hangs or "wrong-data" in kinds


def _no_gdr(links: Links) -> Iterator[Finding]:
    """A NIC that lacks it on every node that tried is one finding, and no node's."""
    by_host: dict[str | None, list[Port]] = defaultdict(list)
    for port in links.no_gdr:
        lane = links.site.lane_of[port]
        everywhere = lane in links.lanes_without_gdr and len(lane.kind.hosts) > 1
        by_host[None if everywhere else port.host].append(port)
    for host, ports in by_host.items():
        nics = ", ".join(dict.fromkeys(port.nic or "the network" for port in ports))
        where = host or hostlist(host for lane in links.lanes_without_gdr for host in lane.kind.hosts)
        yield Finding(
            "gdr-unavailable",
            f"On {where}, data for {nics} passes through host memory: NCCL does not use GDR.",
            fix_for("gdr-unavailable") + NO_GDR_ON_PURPOSE * (host is None),
            host,
            trials=ids(links.no_gdr[port][0] for port in ports),
            evidence=(links.no_gdr[ports[0]][1].line,),
        )


def _acs(host: str | None, on: list[Reading], off: list[Reading]) -> Finding:
    slow, fast = usual_rate(on), usual_rate(off)
    summary = (
        f"{host or 'Every node'} reaches {figure(slow)} GB/s a NIC with GDR on, and {figure(fast)} without."
    )
    figures = {"busbw": slow, "gdr_off_busbw": fast}
    return Finding(
        "acs-iommu", summary, fix_for("acs-iommu"), host, figures=figures, trials=ids(on[:4] + off)
    )


def _in_a_row(links: Links, slow: Proofs) -> Iterator[Doubt]:
    """Without a map, a slow switch looks like a row of slow nodes."""
    shares = {p: median(map(links.share, proof)) for p, proof in slow.items() if p not in links.site.leaf_of}
    for kind in links.site.inventory.kinds if shares else ():
        live = (host for host in kind.hosts if host not in links.nodes.out)
        rows = ([port for port in links.site.ports_of(host) if port in shares] for host in live)
        for nics, alike in groupby(rows, lambda ports: [port.nic for port in ports]):
            ports = {port for row in alike for port in row}
            level = median(shares[port] for port in ports) if nics else 1
            ports = {port for port in ports if abs(shares[port] / level - 1) < ALIKE}
            if len(ports) >= RUN and len(_hosts(ports)) > 1:
                text = (
                    f"{', '.join(filter(None, nics)) or 'The NICs'} of {hostlist(_hosts(ports))} reach {level:.0%} "
                    "of their peers. Neighbours that are slow alike point to a switch: add `fabric.leaves` to tell."
                )
                yield ports, text


def _most_of_a_leaf(links: Links, slow: Proofs) -> Iterator[Doubt]:
    """Too many for chance, though not alike enough to name the switch."""
    for leaf in dict.fromkeys(filter(None, map(links.site.leaf_of.get, slow))):
        ports = links.site.leaves[leaf]
        bad = {port for port in ports if port in slow}
        if len(_hosts(bad)) > RUN and 2 * len(bad) > len(ports):
            text = (
                f"{len(bad):,} of the {len(ports):,} NICs on {leaf} are slow, on {hostlist(_hosts(bad))}. "
                "Check the switch before the nodes."
            )
            yield bad, text


def _alone_on_its_leaf(links: Links, slow: Proofs) -> Iterator[Doubt]:
    """A port whose leaf holds no sound one cannot be told from that leaf."""
    for port, proof in slow.items():
        leaf = links.site.leaf_of.get(port)
        crossed = all(each.crowd and len(each.trial.hosts) > 1 for each in proof)
        if leaf and crossed and links.sound.isdisjoint(links.site.leaves[leaf]):
            text = (
                f"{port} reaches {median(map(links.share, proof)):.0%} of its peers, and no sound NIC on {leaf} "
                "took part. Either its own link or that leaf is slow."
            )
            yield {port}, text


def _slow_everywhere(links: Links) -> Iterator[Verdict]:
    for sort, stick in links.short.items():
        on = [each for each in links.timed if each.kind is sort.kind]
        if any(each.rate >= (links.expected(sort.kind, sort.gdr).floor or 0) for each in on):
            continue  # a loop through a node's own NICs reached it
        off = [each for each in links.contrasts if each.rate and each.kind is sort.kind]
        lone = sort.kind.hosts[0] if len(sort.kind.hosts) == 1 else None
        telling = (
            off and links.in_every_trial(sort.kind) <= {lone} and all(each.crowd <= 1 for each in on + off)
        )
        if telling and links.is_faster_without_gdr(on, off):
            yield Verdict((_acs(lone, on, off),), undecided=sort.kind.hosts)
            continue
        doubt = (
            f"Even the best NICs of {hostlist(sort.kind.hosts)} reach only {figure(stick.level)} GB/s, where "
            f"{sort.kind.nic_gbps:g} Gb/s should give {links.expected(sort.kind, sort.gdr)}. Check `nic_gbps`, "
            "the ports' rates, the PCIe links and the CPU cores that a rank gets."
        )
        yield Verdict(doubts=(doubt,), undecided=sort.kind.hosts)


def _unsettled(links: Links) -> Iterator[Verdict]:
    short = {sort.kind for sort in links.short}
    suspects: list[End] = []
    untested: list[Port] = []
    lonely: list[Port] = []
    for end in links.open:
        kind = links.site.lane_of[end.port].kind
        if links.suspicion(end) >= SHARED:
            suspects += [end] if kind not in short else []
        elif end not in links.tried and end.port.host not in links.nodes.unproven:
            (lonely if len(kind.hosts) == 1 else untested).append(end.port)
    if suspects:
        ports = list(dict.fromkeys(end.port for end in suspects))
        shown = ", ".join(map(str, ports[:4])) + (f" and {len(ports) - 4:,} more" if len(ports) > 4 else "")
        end = suspects[0]
        seen = [each for tally in (links.failing, links.slow, links.unsteady) for each in tally.against(end)]
        doubt = (
            f"Slow, unsteady or failing, but the trials do not tell whose fault it is: {shown} (see "
            f"{', '.join(ids(seen, 3))}). Hunt again with more nodes, or when the cluster is quiet."
        )
        yield Verdict(doubts=(doubt,), undecided=_hosts(ports))
    if untested:
        doubt = f"No measurement of {counted(len(set(untested)), 'NIC')} on {hostlist(_hosts(untested))}."
        yield Verdict(doubts=(doubt,), undecided=_hosts(untested))
    if lonely:
        yield Verdict(
            advice=(f"The network of {hostlist(_hosts(lonely))} was not tested: it has no like node.",)
        )


def _sensitivity(links: Links) -> Iterator[str]:
    for sort, stick in links.sticks.items():
        if (loss := sought(stick, links.site.quick)) > SMALLEST_FAULT + 0.005 and not sort.loopback:
            yield f"Launches differ by {stick.noise:.1%} here, so a NIC that loses under {loss:.0%} may be missed."
        if not sort.kind.nic_gbps:
            yield (
                f"Links of {hostlist(sort.kind.hosts)} reach {figure(stick.level)} GB/s. Without `nic_gbps`, "
                "they are compared only with each other."
            )
        if links.site.on_gpus and not sort.kind.nics and sort.kind.gpus > 1:
            yield f"Only the NIC of GPU 0 was tested on {hostlist(sort.kind.hosts)}. Name the `nics` to test each."
