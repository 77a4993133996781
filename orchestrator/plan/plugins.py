"""Settings that a cloud's network plugin ignores or forbids."""

import re
from collections.abc import Iterator

from orchestrator.config.inventory import Inventory
from orchestrator.plan.cell import Cell

# Google's plugins end a job in which one of these differs from their own value.
_ENFORCED_BY_GIB = r"NCCL_\w+_CHUNKSIZE"
_ENFORCED_BY_FASTRAK = (
    rf"{_ENFORCED_BY_GIB}|NCCL_(NET_GDR_LEVEL|PROTO|MIN_NCHANNELS|CROSS_NIC|BUFFSIZE)"
    r"|NCCL_FASTRAK_(NUM_FLOWS|USE_\w+|ENABLE_\w+)"
)


def plugin_obstacles(cell: Cell, inventory: Inventory) -> Iterator[str]:
    settings, site = cell.settings, inventory.env
    if cell.kind.striped:
        unread = (name for name, _ in settings.env if name.startswith("NCCL_IB_"))
        yield from (f"EFA's plugin does not read {name}" for name in unread)
    switches = {
        "NCCL_NET_GDR_LEVEL": settings.gdr is False and "LOC",
        "NCCL_PROTO": settings.proto,
        "NCCL_MIN_NCHANNELS": settings.channels,
    }
    for name, value in (switches | dict(settings.env)).items():
        if value and str(value) != site.get(name) and is_enforced(name, inventory):
            yield f"Google's plugin ends a job that changes {name}"


def is_enforced(name: str, inventory: Inventory) -> bool:
    """The site's variables show which plugin it has."""
    site = inventory.env
    if any(each.startswith("NCCL_FASTRAK_") for each in site):
        return bool(re.fullmatch(_ENFORCED_BY_FASTRAK, name))
    return site.get("NCCL_NET", "").lower() == "gib" and bool(re.fullmatch(_ENFORCED_BY_GIB, name))
