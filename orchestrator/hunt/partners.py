"""A partner for each NIC that is not settled yet."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

from orchestrator.hunt.links import FEW_NODES, RECEIVES, End, Links
from orchestrator.hunt.site import LEAF_REACH, Lane, Port
from orchestrator.hunt.tally import SHARED
from orchestrator.hunt.trials import Booking

MOST_BLIND = 4  # trials of a port with partners that are in doubt themselves
FEW_PARTNERS = 3  # with no more nodes than this, a node's own NICs serve as partners
CONTROLS = 3
CLOSE = 3  # places in the inventory
CROWDED_TRIALS = 3  # of an unmapped port, before it waits for a round without rivals
CONTRASTS = 4  # pairs that stand for a cluster that is slow everywhere


class Partners:
    def __init__(self, links: Links, booking: Booking) -> None:
        self._links, self._site, self._booking, self._trials = links, links.site, booking, links.trials
        self._open = set(links.open)
        self._usable = {port for port in links.live if port.host not in links.nodes.unproven}
        self._usable -= self._waiting_for_calm()
        self._met: dict[End, Counter[Port]] = defaultdict(Counter)
        self._tried = {port for each in links.tests for port in each.ports}
        for each in links.tests:
            if len(each.ports) == 2 and self._trials.gdr(each.lane) == each.trial.settings.gdr:
                for end in self._open.intersection(links.ends(each)):
                    self._met[end].update(port for port in each.ports if port != end.port)
        self._collided: dict[Port, set[Port]] = {}  # with the ports of those trials
        for each in links.collided:
            for port in each.ports:
                self._collided.setdefault(port, set()).update(each.ports)
        self._neighbours: dict[tuple[Lane, str | None], list[Port]] = defaultdict(list)
        self._place: dict[Port, int] = {}
        for port, lane in self._site.lane_of.items():
            row = self._neighbours[lane, self._site.leaf_of.get(port)]
            self._place[port] = len(row)
            row.append(port)
        self._leaving: Counter[str | None] = Counter()
        self._undisturbed: set[str | None] = set()
        self.crosses_leaves = False  # whether a booked trial may need the uplinks

    def _waiting_for_calm(self) -> set[Port]:
        """Of the suspects that congestion may have slowed, one in each neighbourhood runs."""
        links, place = self._links, self._site.place
        against = ((end.port, links.slow.against(end)) for end in links.open)
        crowded = (port for port, own in against if len(own) >= CROWDED_TRIALS and own[-1] in links.congested)
        last_place, waiting = -math.inf, set()
        for port in sorted(dict.fromkeys(crowded), key=lambda port: place[port.host]):
            if place[port.host] - last_place < 2 * LEAF_REACH:
                waiting.add(port)
            else:
                last_place = place[port.host]
        return waiting

    def book(self, ends: Iterable[End]) -> None:
        """Suspects choose first if there are cleared partners. If not, the others must clear each other."""
        ends = sorted(ends, key=self._is_suspect)
        self._open = set(ends)
        self._book_early_contrasts(filter(self._is_suspect, ends))
        ends = [end for end in ends if not self._stays_close(end)]
        for end in filter(self._is_suspect, ends):
            if self._free(end.port) and (partner := self._nearby(end, self._is_cleared)):
                self._book_link(end, partner)
        waiting = [end for end in ends if self._free(end.port) and not self._book_nearby(end)]
        self._join_odd_ones([end for end in waiting if end.port not in self._tried])
        for end in waiting:
            if self._free(end.port):
                self._book_far(end)
        self._book_contrasts()

    def book_inside_leaves(self, ends: Sequence[End]) -> None:
        """These leave the uplinks to the fabric's trials."""
        self._open = set(ends)
        for end in ends:
            if end.port in self._site.leaf_of and self._free(end.port):
                self._book_nearby(end)

    def book_controls(self) -> None:
        """Sound pairs beside the retests show whether the whole round was disturbed."""
        ends = (End(port, self._links.ways[0]) for port in self._links.live if port in self._links.sound)
        pairs = (
            (end, partner)
            for end in ends
            if self._free(end.port) and (partner := self._nearby(end, self._is_cleared))
        )
        for end, partner in islice(pairs, CONTROLS):
            self._book_link(end, partner)

    def _free(self, port: Port) -> bool:
        return port in self._usable and port not in self._booking.ports

    def _is_cleared(self, end: End) -> bool:
        return end in self._links.cleared

    def _is_suspect(self, end: End) -> bool:
        return self._links.suspicion(end) >= SHARED

    def _around(self, port: Port, reach: int = LEAF_REACH) -> Iterator[Port]:
        """On its leaf, nearest first. Without a map, neighbours in the inventory are likeliest to share one."""
        row, place = (
            self._neighbours[self._site.lane_of[port], self._site.leaf_of.get(port)],
            self._place[port],
        )
        for step in range(1, min(len(row), reach + 1)):
            yield from (row[other] for other in (place + step, place - step) if 0 <= other < len(row))

    def _nearby(self, end: End, fits: Callable[[End], bool], again: bool = False) -> Port | None:
        met = self._met[end]
        fitting = (port for port in self._around(end.port) if self._free(port) and fits(End(port, -end.way)))
        if again:
            return min(fitting, key=met.__getitem__, default=None)
        return next((port for port in fitting if port not in met), None)

    def _stays_close(self, end: End) -> bool:
        """Without a map, a far partner may lie beyond a thin uplink, so a retest takes a close one or waits.

        One that was nearly fast enough, or met congestion since, keeps its partner.
        A few nodes need every pairing, though.
        """
        site, met = self._site, self._met[end]
        if not met or end.port in site.leaf_of or len(site.lane_of[end.port].kind.hosts) <= FEW_NODES:
            return False
        usable = (port for port in self._around(end.port, CLOSE) if port in self._usable)
        close = [port for port in usable if not self._is_suspect(End(port, -end.way))]
        jammed = self._collided.get(end.port, ())
        before = [port for port in close if port in met and port not in jammed]
        keeps = jammed or self._links.suspicion(end) <= 0
        close = before if keeps and before else sorted(close, key=met.__getitem__)
        if self._free(end.port) and (partner := next(filter(self._free, close), None)):
            self._book_link(end, partner)
        return bool(close)

    def _book_nearby(self, end: End) -> bool:
        """A suspect needs a cleared partner. Others pair with each other, which tests two at once."""
        suspect = self._is_suspect(end)

        def alike(other: End) -> bool:
            return other in self._open and self._is_suspect(other) == suspect

        first, second = (self._is_cleared, self._open.__contains__) if suspect else (alike, self._is_cleared)
        blind = self._met[end].total() >= MOST_BLIND
        partner = (
            self._nearby(end, self._is_cleared if blind else first)
            or (None if blind else self._nearby(end, second))
            or (None if blind else self._nearby(end, self._links.is_likely_sound))
            or self._nearby(end, self._is_cleared, again=True)
            or (None if blind or suspect else self._nearby(end, alike, again=True))
        )
        if partner:
            self._book_link(end, partner)
        return partner is not None

    def _book_link(self, end: End, partner: Port, loopback: bool = False) -> None:
        ports = [partner, end.port] if end.way == RECEIVES else [end.port, partner]
        # A port that is slow across leaves tries both routings, so that a fault of either cannot pass for its own.
        crossed = sum(each.crowd > 0 for each in self._links.slow.against(end))
        static = len(set(map(self._site.leaf_of.get, ports))) > 1 and crossed == 2 == self._met[end].total()
        steady = self._links.unsteady.cleared.issuperset((end, End(partner, -end.way)))
        trial = self._trials.link(ports, static, brief=steady and self._is_suspect(end))
        self._booking.add(self._trials.loopback(ports) if loopback else trial, ports)
        self._note_leaves(ports)

    def _note_leaves(self, ports: Sequence[Port]) -> None:
        leaves = set(map(self._site.leaf_of.get, ports))
        self.crosses_leaves |= len(leaves) > 1 or None in leaves
        self._leaving.update(leaves if len(leaves) > 1 else ())

    def _join_odd_ones(self, ends: list[End]) -> None:
        """The odd one of a leaf makes a ring of three with a pair, which saves it a round."""
        if self._site.one_way or not ends:
            return
        trials = self._booking.trials
        pairs = {
            Port(host, next(iter(trial.settings.nics), None)): index
            for index, trial in enumerate(trials)
            if len(trial.hosts) == 2
            for host in trial.hosts
        }
        for end in ends:
            hosts = (p for p in self._around(end.port) if p in pairs and p not in self._tried)
            index = next((pairs[p] for p in hosts if len(trials[pairs[p]].hosts) == 2), None)
            if index is not None and self._free(end.port):
                ports = [Port(host, end.port.nic) for host in (*trials[index].hosts, end.port.host)]
                trials[index] = self._trials.link(ports)
                self._booking.ports.add(end.port)
                self._booking.hosts.add(end.port.host)

    def _book_far(self, end: End) -> None:
        """No partner on its leaf is free. Unless one will be, it takes one elsewhere, or one of its own NICs."""
        met = self._met[end]
        near = [End(port, -end.way) for port in self._around(end.port) if port in self._usable]
        blind = met.total() >= MOST_BLIND
        if any(self._is_cleared(other) or not (blind or other.port in met) for other in near):
            return
        # A slow trial beside others may be a collision, so the next one has its leaves to itself.
        apart = end.port in self._collided
        far = [port for port in self._far(end.port, apart) if self._free(port)]
        far.sort(key=met.__getitem__)
        sound = next((port for port in far if self._is_cleared(End(port, -end.way))), None)
        fresh = next((port for port in far if port not in met and not blind), None)
        if partner := sound or fresh:
            self._book_link(end, partner)
            self._undisturbed.update(map(self._site.leaf_of.get, (end.port, partner)) if apart else ())
        elif own := self._own_nic(end):
            self._book_link(end, own, loopback=True)
        elif not blind and (
            known := self._nearby(end, self._open.__contains__, again=True) or next(iter(far), None)
        ):
            self._book_link(end, known)

    def _has_room(self, leaf: str | None, apart: bool) -> bool:
        room = 1 if apart else self._site.design_flows(leaf or "") or math.inf
        return leaf not in self._undisturbed and self._leaving[leaf] < room

    def _far(self, port: Port, apart: bool) -> Iterator[Port]:
        lane, own = self._site.lane_of[port], self._site.leaf_of.get(port)
        if not self._has_room(own, apart):
            return
        leaves = (leaf for leaf in (*self._site.leaves_on[lane], None) if leaf != own)
        calm = (leaf for leaf in leaves if self._has_room(leaf, apart))
        rows = (self._neighbours.get((lane, leaf), ()) for leaf in calm)
        yield from islice((other for row in rows for other in row if self._free(other)), 4 * LEAF_REACH)

    def _own_nic(self, end: End) -> Port | None:
        lane, met = self._site.lane_of[end.port], self._met[end]
        if (
            not self._site.on_gpus
            or sum(port in self._usable for port in self._site.lanes[lane][:LEAF_REACH]) > FEW_PARTNERS
        ):
            return None
        own = [port for port in self._site.ports_of(end.port.host) if port != end.port and self._free(port)]
        own.sort(key=lambda port: (self._is_cleared(End(port, end.way)) != bool(met), met[port]))
        tried = sum(times for port, times in met.items() if port.host == end.port.host)
        return own[0] if own and tried < MOST_BLIND else None

    def _book_early_contrasts(self, suspects: Iterable[End]) -> None:
        """Where all of a node's NICs are slow again, one tries GDR off while the others give the last proof."""
        links = self._links
        tried = {each.trial.hosts[0] for each in links.contrasts}
        twice = (end.port for end in suspects if sum(map(links.may_be_acs, links.slow.against(end))) > 1)
        for host, count in Counter(port.host for port in twice if port.host not in tried).items():
            ports = self._site.ports_of(host)
            if count == len(ports) > 1 and self._free(ports[-1]):
                self._book_without_gdr(ports[-1])

    def _book_without_gdr(self, port: Port) -> None:
        others = chain(self._around(port), self._far(port, apart=False))
        if partner := next((p for p in others if p in self._links.sound and self._free(p)), None):
            self._book_contrast([port, partner])

    def _book_contrasts(self) -> None:
        """Slow NICs with GDR off, which tells ACS from a slow link."""
        links, tried = self._links, self._links.contrasts
        done, settled = {each.ports[0] for each in tried}, {*links.behind_acs, *links.nodes.out}
        for end, proof in links.slow.guilty.items():
            idle = end.port not in done and end.port not in self._booking.ports
            if idle and end.port.host not in settled and links.may_be_acs(proof[0]):
                self._book_without_gdr(end.port)
        for sort in links.short:
            if sort.gdr and not any(each.kind is sort.kind for each in tried):
                pairs = (each.ports for each in links.timed if each.kind is sort.kind)
                for ports in islice((ports for ports in pairs if all(map(self._free, ports))), CONTRASTS):
                    self._book_contrast(ports)

    def _book_contrast(self, ports: Sequence[Port]) -> None:
        self._booking.add(self._trials.without_gdr(ports), ports)
        self._note_leaves(ports)
