"""Static routes: the forwarding tables, followed over the cables."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from orchestrator.errors import InputError
from orchestrator.topology import tiers
from orchestrator.topology.components import Port
from orchestrator.topology.ibnetdiscover import Cable, SwitchPort
from orchestrator.topology.tables import NO_PORT, read_tables

SAVE_BOTH = "Save the output of `ibnetdiscover` and `dump_fts` again, one right after the other"


class Routes(dict[tuple[str, Port], tuple[SwitchPort, ...]]):
    """By a leaf and a port. Every route is checked at the start, and spelled out when it is first asked for."""

    def __init__(
        self, path: Path, cables: Mapping[SwitchPort, Cable], adapters: Mapping[Port, Cable]
    ) -> None:
        self._path, self._tables = path, read_tables(path)
        self._cables, self._adapters = cables, adapters
        self._guid_of = {cable.switch: cable.guid for cable in cables.values()}
        links = {(near.switch, cable.far_name) for near, cable in cables.items() if cable.to_switch}
        self.subnet_of = tiers.groups(tiers.neighbours_of(links), self._guid_of)
        self._check_lids()
        self._check_routes()

    def __missing__(self, key: tuple[str, Port]) -> tuple[SwitchPort, ...]:
        self[key] = route = self._follow(*key)
        return route

    def by_switch(self) -> dict[str, bytes]:
        """The out port for each LID."""
        return {switch: self._tables.out_ports.get(guid, b"") for switch, guid in self._guid_of.items()}

    def _follow(self, leaf: str, target: Port) -> tuple[SwitchPort, ...]:
        end, switch = self._adapters[target], leaf
        route: list[SwitchPort] = []
        while (out := SwitchPort(switch, self._out_port(switch, target))) != end.near:
            cable = self._cables.get(out)
            if not cable or not cable.to_switch:
                there = f"leads to {cable.far_name!r}" if cable else "has no cable"
                raise self._error(switch, f"sends traffic for {target} to port {out.port}, which {there}")
            if out in route:
                loop = ", ".join(map(str, route[route.index(out) :]))
                raise self._error(switch, f"is on a loop that traffic for {target} never leaves: {loop}")
            route.append(out)
            switch = cable.far_name
        return tuple(route)

    def _out_port(self, switch: str, target: Port) -> int:
        table, lid = self._tables.out_ports.get(self._guid_of[switch]), self._adapters[target].far_lid
        if table is None:
            raise InputError(
                f"{self._path}: no table for {switch} ({self._guid_of[switch]:#018x}). "
                f"The file is cut short, or of another fabric. {SAVE_BOTH}"
            )
        if lid >= len(table) or table[lid] == NO_PORT:
            raise self._error(switch, f"has no entry for {target} (LID {lid})")
        return table[lid]

    def _error(self, switch: str, text: str) -> InputError:
        line = self._tables.line_of[self._guid_of[switch]]
        return InputError(f"{self._path}:{line}: {switch} {text}. {SAVE_BOTH}")

    def _check_lids(self) -> None:
        for port, cable in self._adapters.items():
            if (lid := self._tables.lid_of.get(cable.far_guid, cable.far_lid)) != cable.far_lid:
                raise InputError(
                    f"{self._path}: {port} has LID {lid} here, and {cable.far_lid} in ibnetdiscover's output. "
                    + SAVE_BOTH
                )

    def _check_routes(self) -> None:
        """A file may hold several subnets, such as one for each rail. No route leads from one to another."""
        subnets: dict[str, list[Port]] = {}
        for port, cable in self._adapters.items():
            subnets.setdefault(self.subnet_of[cable.switch], []).append(port)
        for subnet, targets in subnets.items():
            switches = [switch for switch in self._guid_of if self.subnet_of[switch] == subnet]
            if broken := self._first_broken(switches, targets):
                self._follow(*broken)  # which says what is wrong with it

    def _first_broken(self, switches: list[str], targets: list[Port]) -> tuple[str, Port] | None:
        """Follows all routes at once, since a large fabric has millions."""
        number = {switch: index for index, switch in enumerate(switches)}
        arrived, lost = len(switches), len(switches) + 1
        beyond = np.full((len(switches), NO_PORT + 1), lost, np.int32)
        for (switch, port), cable in self._cables.items():
            if cable.to_switch and switch in number and port < NO_PORT:
                beyond[number[switch], port] = number[cable.far_name]
        ends = [self._adapters[target] for target in targets]
        lids, columns = np.array([end.far_lid for end in ends]), np.arange(len(ends), dtype=np.int32)
        # For each switch and target, the next switch. The two last rows lead to themselves.
        step = np.empty((len(switches) + 2, len(ends)), np.int32)
        step[arrived], step[lost] = arrived, lost
        tables = [
            self._tables.out_ports.get(self._guid_of[switch], b"") + bytes([NO_PORT]) for switch in switches
        ]
        for index, table in enumerate(tables):
            step[index] = beyond[index].take(np.frombuffer(table, np.uint8).take(lids, mode="clip"))
        for column, end in enumerate(ends):
            if tables[number[end.switch]][end.far_lid : end.far_lid + 1] == bytes([min(end.port, NO_PORT)]):
                step[number[end.switch], column] = arrived
        for leaf in dict.fromkeys(end.switch for end in ends):
            at = step[number[leaf]]
            for _ in switches:  # a longer route is a loop
                if at.min() >= arrived:
                    break
                at = step[at, columns]
            if (at != arrived).any():
                return leaf, targets[int(np.argmax(at != arrived))]
        return None
