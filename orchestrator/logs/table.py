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
_REDUCING = {"all_reduce", "reduce_scatter", "reduce"}
_UNCHECKED_IN_PLACE = {"alltoall", "sendrecv"}
_ROOTED = {"broadcast", "reduce", "scatter", "gather"}


def to_table(logs: Iterable[Log]) -> pd.DataFrame:
    """A row for each table row, with the columns of `busbw parse --format csv`."""
    # Flat lists of cells let each log be freed as soon as it is read.
    of_runs: list[Any] = []
    of_rows: list[Any] = []
    lengths: list[int] = []
    for log in logs:
        for number, run in enumerate(log.runs, 1):
            of_runs += run_cells(log, number, run)
            lengths.append(len(run.rows))
            for row in run.rows:
                of_rows += row
    run_of_row = np.repeat(np.arange(len(lengths)), lengths)
    shared = {name: column.take(run_of_row) for name, column in _columns(RUN_COLUMNS, of_runs).items()}
    return pd.DataFrame(shared | _columns(Row._fields, of_rows), copy=False)


def _columns(names: Sequence[str], cells: list[Any]) -> dict[str, Any]:
    return {
        name: _column(cells[at :: len(names)], _TYPES.get(name, "float64")) for at, name in enumerate(names)
    }


def _column(cells: list[Any], kind: Any) -> Any:
    """Goes through numpy where it can, since pandas looks at a list's cells one by one."""
    if cells and cells[0] is None and cells.count(None) == len(cells):  # most logs lack most columns
        return pd.array([None], dtype=kind).repeat(len(cells))
    if kind in ("float64", "int64", "bool"):
        return np.array(cells, dtype=kind)
    if kind == "Int64":
        with suppress(TypeError):  # a None
            return pd.array(np.fromiter(cells, np.int64, len(cells)), dtype=kind)
    return pd.array(np.fromiter(cells, object, len(cells)), dtype=kind)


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
    if (name in _ROOTED) != (row.root is not None and row.root >= 0):
        return False
    checked = row.wrong is not None and row.in_place_busbw is not None
    if checked and (name in _UNCHECKED_IN_PLACE) != (row.in_place_wrong is None):
        return False
    # sendrecv prints "sum" in some releases and nothing in others.
    return name == "sendrecv" or (name in _REDUCING) == (row.redop not in (None, "none"))
