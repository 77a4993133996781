"""A sweep: the cells of a suite, as rounds."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from orchestrator.config.inventory import Inventory, Kind
from orchestrator.config.suite import Suite
from orchestrator.errors import InputError
from orchestrator.model import EngineName, Round, trial_id
from orchestrator.plan import timing
from orchestrator.plan.cell import Cell
from orchestrator.plan.domains import domain_sets, domains_of
from orchestrator.plan.matrix import expand
from orchestrator.plan.placement import NodeSet, Units, node_sets, units_of
from orchestrator.topology import Topology


@dataclass(frozen=True)
class Slot:
    """The cells of one round. Nodes alone disturb nobody, so every kind takes those turns together."""

    purpose: str
    cells: tuple[Cell, ...]
    engine: EngineName

    @cached_property
    def seconds(self) -> float:
        longest = max(timing.transfer_s(cell.sample(), cell.kind, self.engine) for cell in self.cells)
        return timing.START_S[self.engine] + longest


class Sweep:
    def __init__(self, inventory: Inventory, suite: Suite, engine: EngineName) -> None:
        self.inventory = inventory
        self.engine = engine
        cells, self.left_out = expand(inventory, suite, engine)
        if not cells:
            raise InputError(f"the suite has nothing to run on these nodes: {'; '.join(self.left_out)}")
        self.slots = list(self._slots(cells))
        self._topology = Topology(inventory)
        self._units: dict[tuple[Kind, frozenset[str]], Units] = {}

    @property
    def seconds(self) -> float:
        return sum(slot.seconds for slot in self.slots)

    def rounds(self) -> Iterator[Round]:
        """The whole sweep, as it runs if no node drops out."""
        for number, slot in enumerate(self.slots, 1):
            if round_ := self.round(slot, number):
                yield round_

    def round(self, slot: Slot, number: int, without: Collection[str] = ()) -> Round | None:
        """None if too few nodes are left for it."""
        places = [
            (cell, hosts, gpus)
            for cell in slot.cells
            for hosts in self.node_sets(cell, without)
            for gpus in cell.gpu_sets
        ]
        trials = tuple(
            cell.trial(trial_id(number, index), hosts, gpus, slot.purpose)
            for index, (cell, hosts, gpus) in enumerate(places, 1)
        )
        if not trials:
            return None
        return Round(number, slot.purpose, trials, timing.timeout_s(trials, self.inventory, self.engine))

    def node_sets(self, cell: Cell, without: Collection[str] = ()) -> list[NodeSet]:
        # Settings and collectives share their node sets, so that each is the other's contrast.
        turn = cell.nodes.bit_length() - 2 + cell.repeat
        if cell.settings.mnnvl:
            return domain_sets(domains_of(cell.kind, self.inventory.fabric), cell.nodes, turn, set(without))
        key = cell.kind, frozenset(without)
        if key not in self._units:
            self._units[key] = units_of(cell.kind, self._topology, key[1])
        left = sum(map(len, self._units[key].values()))
        everyone = cell.nodes == len(cell.kind.hosts) and left > 1
        if everyone:
            return node_sets(self._units[key], left, levels=self._topology.levels)
        return node_sets(self._units[key], cell.nodes, turn, self._topology.levels)

    def _slots(self, cells: Iterable[Cell]) -> Iterator[Slot]:
        """A resume knows a finished round by its purpose, so no two have the same."""
        groups: dict[str, dict[Kind, Cell]] = {}
        for cell in cells:
            purpose = words = self._describe(cell)
            variant = 1
            while cell.kind in groups.setdefault(purpose, {}):
                variant += 1
                purpose = f"{words}, variant {variant}"
            groups[purpose][cell.kind] = cell
        return (Slot(purpose, tuple(group.values()), self.engine) for purpose, group in groups.items())

    def _describe(self, cell: Cell) -> str:
        several_kinds = cell.nodes > 1 and len(self.inventory.kinds) > 1
        words = [
            cell.shape_text(self.engine),
            cell.settings_text,
            f"repeat={cell.repeat + 1}" if cell.repeat else "",
            f"(nodes like {cell.kind.hosts[0]})" if several_kinds else "",
        ]
        return " ".join(filter(None, words))
