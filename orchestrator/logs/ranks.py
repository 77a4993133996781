"""The lines that say which GPU each rank has."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import itemgetter

from orchestrator.logs.layout import Cells, integer
from orchestrator.logs.records import Rank

# The groups of both: rank, group, process, host, device, bus, name.
RANK = re.compile(
    r"Rank ++(\d{1,9}+) ++(?:Group ++(\d{1,9}+) ++|)(?:Pid ++(\d{1,9}+) ++|)(?:on ++([^\x00-\x20\x7f-\x9f]++)|uses) ++"
    r"device ++(\d{1,9}+) ++\[([^]]{0,40}+)\](.{0,100})",
    re.ASCII,
)
NCCL_1_RANK = re.compile(r"Device +(\d{1,9})()()() -> +(\d{1,9}) \[(\w+)\](.{0,100})", re.ASCII)
_NAME = re.compile(r"[\w ()/-]*")
_new_rank = partial(tuple.__new__, Rank)


def to_ranks(cells: Sequence[Cells]) -> list[Rank]:
    if not cells:
        return []
    rank, group, pid, host, device, bus, name = zip(*cells, strict=True)
    columns = (
        map(integer, rank), map(integer, group), [each or None for each in host], map(integer, device),
        bus, map(_gpu_name, name), [int(each) if each else None for each in pid],
    )  # fmt: skip
    return sorted(map(_new_rank, zip(*columns, strict=True)), key=itemgetter(0))


@lru_cache(maxsize=256)
def _gpu_name(rest_of_line: str) -> str | None:
    name = _NAME.match(rest_of_line)
    return (name and name[0].strip()) or None
