"""Forwarding tables for any cabling: shortest paths, chosen by destination."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.topology.ibnetdiscover import Cable
from orchestrator.topology.tables import NO_PORT

Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def route(cables: Sequence[Cable], balanced: bool, seed: str) -> dict[str, bytes]:
    """Each switch's out ports by LID.

    Balanced routes deal the destinations out over the cables in turn. Others are drawn at random, and so collide.
    """
    lid_of = {cable.switch: cable.lid for cable in cables}
    manager = _Manager(cables, list(lid_of), balanced, seed)
    adapters: dict[str, list[Cable]] = {switch: [] for switch in lid_of}
    for cable in cables:
        if not cable.to_switch:
            adapters[cable.switch].append(cable)
    highest = max(max(cable.lid, cable.far_lid) for cable in cables)
    tables = np.full((len(lid_of), highest + 1), NO_PORT, np.uint8)
    for home, (switch, own) in enumerate(adapters.items()):
        lids = [*(cable.far_lid for cable in own), lid_of[switch]]
        ports = manager.towards(home, len(own))
        ports[home] = [*(cable.port for cable in own), 0]
        tables[:, lids] = ports
    return {switch: table.tobytes() for switch, table in zip(lid_of, tables, strict=True)}


class _Manager:
    def __init__(self, cables: Sequence[Cable], switches: list[str], balanced: bool, seed: str) -> None:
        number = {switch: index for index, switch in enumerate(switches)}
        self._balanced, self._rng = balanced, np.random.default_rng(zlib.crc32(seed.encode()))
        # By switch and port, the switch beyond it. Where there is none, one past the last.
        self._beyond = np.full((len(switches), max(cable.port for cable in cables) + 1), len(switches))
        self._is_leaf = np.zeros(len(switches), bool)
        for cable in cables:
            if cable.to_switch:
                self._beyond[number[cable.switch], cable.port] = number[cable.far_name]
            else:
                self._is_leaf[number[cable.switch]] = True
        self._dealt = np.zeros_like(self._beyond)  # by switch and a bundle's first port
        self._adapters = 0

    def towards(self, home: int, adapters: int) -> Numbers:
        """By switch, the out port for each adapter of `home`, and last for `home` itself."""
        distance = self._distances(home)
        ports = np.full((len(self._beyond), adapters + 1), NO_PORT)
        # Only the destinations whose traffic arrives at a switch take turns there.
        arrives = np.zeros((len(distance), adapters + 1), bool)
        arrives[:-1][self._is_leaf, :adapters] = True
        leaves_turns = self._adapters + np.append(self._rng.permutation(adapters), 0)
        self._adapters += adapters
        for away in range(distance.max(), 0, -1):
            nearer = distance == away - 1
            # All leaves send a destination the same way, and the switches above them join that way if they can.
            leaves = np.flatnonzero((distance[:-1] == away) & self._is_leaf)
            self._send(
                leaves, np.arange(adapters + 1), nearer[self._beyond[leaves]], ports, arrives, leaves_turns
            )
            others = np.flatnonzero((distance[:-1] == away) & ~self._is_leaf)
            alike: dict[bytes, list[int]] = {}
            for column, on_the_way in enumerate(arrives.T & nearer):
                alike.setdefault(on_the_way.tobytes(), []).append(column)
            beyond = self._beyond[others]
            for way, columns in alike.items() if len(others) else ():
                joins = np.frombuffer(way, bool)[beyond]
                usable = np.where(joins.any(axis=1, keepdims=True), joins, nearer[beyond])
                self._send(others, np.array(columns), usable, ports, arrives)
        return ports

    def _send(
        self,
        rows: Numbers,
        columns: Numbers,
        usable: Flags,
        ports: Numbers,
        arrives: Flags,
        turns: Numbers | None = None,
    ) -> None:
        """Deals the destinations in `columns` out over the `usable` ports of the switches in `rows`."""
        cells, choices = np.ix_(rows, columns), np.argsort(~usable, axis=1, kind="stable")
        if not self._balanced:
            turns = self._rng.integers(2**30, size=(len(rows), len(columns)))
        elif turns is None:
            turns = self._dealt[rows, choices[:, 0], None] + arrives[cells].cumsum(axis=1)
            self._dealt[rows, choices[:, 0]] = turns[:, -1]
        ports[cells] = chosen = np.take_along_axis(choices, turns % usable.sum(axis=1, keepdims=True), axis=1)
        row, column = np.nonzero(arrives[cells])
        arrives[self._beyond[rows[row], chosen[row, column]], columns[column]] = True

    def _distances(self, home: int) -> Numbers:
        """In cables. -1 for a switch out of reach, and for the one past the last."""
        distance = np.full(len(self._beyond) + 1, -1)
        front, away = np.array([home]), 0
        while len(front):
            distance[front] = away
            reached = np.zeros(len(distance), bool)
            reached[self._beyond[front]] = True
            front, away = np.flatnonzero((reached & (distance < 0))[:-1]), away + 1
        return distance
