"""Logs as one typed pandas table."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.logs.export import RUN_COLUMNS, run_cells
from orchestrator.logs.records import Log, LogRun, Row
from orchestrator.model import COLLECTIVES, bus_factor

_TYPES = {
    **dict.fromkeys(("file", "source", "collective", "hosts", "causes", "type", "redop"), "category"),
    **dict.fromkeys(("ranks", "nodes", "count", "root", "wrong", "in_place_wrong"), "Int64"),
    **dict.fromkeys(("run", "size_bytes"), "int64"),
    **dict.fromkeys(("complete", "wrong_data"), "bool"),
    "timestamp": "string",
}  # the rest are float64
_BATCH = 20_000
_REDUCING = {"all_reduce", "reduce_scatter", "reduce"}
_UNCHECKED_IN_PLACE = {"alltoall", "sendrecv"}
_ROOTED = {"broadcast", "reduce", "scatter", "gather"}


def to_table(logs: Iterable[Log]) -> pd.DataFrame:
    """A row for each table row, with the columns of `busbw parse --format csv`."""
    of_runs: list[Any] = []
    lengths: list[int] = []
    of_rows = _Columns(Row._fields)
    for log in logs:
        for number, run in enumerate(log.runs, 1):
            of_runs.append(run_cells(log, number, run))
            lengths.append(len(run.rows))
            of_rows.add(run.rows)
    shared = _Columns(RUN_COLUMNS)
    shared.add(of_runs)
    run_of_row = np.repeat(np.arange(len(lengths)), lengths)
    repeated = {name: column.take(run_of_row) for name, column in shared.typed().items()}
    return pd.DataFrame(repeated | of_rows.typed(), copy=False)


class _Columns:
    """Turns records into arrays a batch at a time, while they are in the CPU's cache, and lets them go."""

    def __init__(self, names: Sequence[str]) -> None:
        self._parts: dict[str, list[Any]] = {name: [] for name in names}
        self._cells: list[Any] = []

    def add(self, records: Iterable[tuple[Any, ...]]) -> None:
        cells = self._cells
        for record in records:
            cells += record
        if len(cells) > _BATCH:
            self._flush()

    def typed(self) -> dict[str, Any]:
        self._flush()
        return {name: _typed(np.concatenate(parts), _TYPES.get(name)) for name, parts in self._parts.items()}

    def _flush(self) -> None:
        for place, (name, parts) in enumerate(self._parts.items()):
            parts.append(_array(self._cells[place :: len(self._parts)], _TYPES.get(name)))
        self._cells = []


def _array(cells: list[Any], kind: str | None) -> Any:
    if kind is None:
        lacking = cells[:1] == [None] and cells.count(None) == len(cells)  # most logs lack most columns
        return np.full(len(cells), np.nan) if lacking else np.fromiter(cells, float, len(cells))
    if kind in ("int64", "Int64", "bool"):
        with suppress(TypeError):  # a None
            return np.fromiter(cells, kind.lower(), len(cells))
    return np.fromiter(cells, object, len(cells))


def _typed(array: Any, kind: Any) -> Any:
    return array if kind in (None, "int64", "bool") else pd.array(array, dtype=kind)


def possible_collectives(run: LogRun) -> list[str]:
    """The one that the log names, or else those that fit busbw / algbw and the redop and root columns.

    Empty if the log gives no grip: no rank count, one rank, or figures too small to divide.
    """
    if run.collective:
        return [run.collective]
    ranks = run.group_size or 0
    row = max((row for row in run.rows if np.isfinite(row.algbw)), key=lambda row: row.algbw, default=None)
    if ranks < 2 or row is None or row.algbw < 0.1:
        return []
    # Cells have two decimals, and may have fewer from 1,000 up.
    rounding = 0.016 if max(row.algbw, row.busbw) < 1000 else 0.16
    return [
        name
        for name in COLLECTIVES
        if abs(row.algbw * bus_factor(name, ranks) - row.busbw) <= rounding and _fits_columns(name, row)
    ]


def _fits_columns(name: str, row: Row) -> bool:
    if name == "host_to_gpu" or (name in _ROOTED) != (row.root is not None and row.root >= 0):
        return False
    checked = row.wrong is not None and row.in_place_busbw is not None
    if checked and (name in _UNCHECKED_IN_PLACE) != (row.in_place_wrong is None):
        return False
    # sendrecv prints "sum" in some releases and nothing in others.
    return name == "sendrecv" or (name in _REDUCING) == (row.redop not in (None, "none"))
