"""results.csv: a row for each trial and size."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.analysis.measurements import SWITCHES, UNKNOWN, Measurement
from orchestrator.config.hostlist import fold
from orchestrator.logs.spreadsheet import safe_cell
from orchestrator.store import write_atomically

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_ROW = ("size_bytes", "busbw", "algbw", "time_us", "in_place_busbw")
_OF_THE_TRIAL = (
    "ranks", *SWITCHES[1:], "repeat", "status", "note", "engine", "simulated", "hardware", "hosts", "gpu_ids", "trial",
)  # fmt: skip
COLUMNS = ("collective", "nodes", "gpus", "gdr", *_OF_THE_ROW, *_OF_THE_TRIAL)


def write_results(measurements: Sequence[Measurement], path: Path) -> None:
    write_atomically(path, _as_csv(measurements))


def results_table(measurements: Sequence[Measurement]) -> "pd.DataFrame":
    import pandas as pd

    words = ("collective", *SWITCHES, "note", "hardware", "hosts", "gpu_ids", "trial")
    text = io.StringIO(_as_csv(measurements))
    blanks = {name: [""] for name in COLUMNS if name not in words}
    return pd.read_csv(text, dtype=dict.fromkeys(words, str), keep_default_na=False, na_values=blanks)


def _as_csv(measurements: Sequence[Measurement]) -> str:
    """A trial that failed has no rows: verdict.json tells of it."""
    hostlist = cache(lambda hosts: ",".join(hosts) if len(hosts) <= 3 else fold(hosts))
    lines = [",".join(COLUMNS) + "\n"]
    for each in measurements:
        if rows := each.result.rows:
            before, after = map(_csv_line, _trial_cells(each, hostlist(each.hosts)))
            lines += [
                f"{before},{row.size_bytes},{row.busbw},{row.algbw},{row.time_us},"
                f"{'' if row.in_place_busbw is None else row.in_place_busbw},{after}\n"
                for row in rows
            ]
    return "".join(lines)


def _trial_cells(each: Measurement, hosts: str) -> Iterator[Iterable[object]]:
    cell, result, origin = each.cell, each.result, each.origin
    trial = result.trial
    gpus = 0 if origin.host_memory else cell.gpus or ""
    yield "" if cell.collective == UNKNOWN else cell.collective, cell.nodes or "", gpus, cell.gdr
    nics = " ".join(trial.settings.nics)
    yield (
        trial.ranks or "",
        *(nics if name == "nics" else getattr(cell, name) for name in SWITCHES[1:]),
        trial.repeat,
        result.status,
        "all ranks on one machine" if origin.one_machine else result.unverified,
        origin.engine,
        str(origin.simulated).lower(),
        cell.hardware,
        hosts,
        "" if origin.host_memory else " ".join(map(str, trial.gpus)),
        each.id,
    )


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(safe_cell, cells))
    return line.getvalue().removesuffix("\r\n")
