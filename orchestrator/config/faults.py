"""The faults that an inventory plants in a simulated cluster."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from orchestrator.config.fields import Line, Section

if TYPE_CHECKING:
    from orchestrator.config.inventory import Inventory


class Fault(Section):
    cause: Line
    host: Line | None = None
    nic: Line | None = None
    gpu: int | None = None
    leaf: Line | None = None

    def mistakes(self, inventory: "Inventory") -> Iterator[tuple[str, str]]:
        """Each key that names a part which the inventory lacks, and the way out."""
        if self.host is not None and self.host not in inventory.kinds_by_host:
            yield "host", "not among the nodes"
