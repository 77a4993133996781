"""Across cells: efficiency from 1 to N nodes, one switch against its opposite, and the best tuning."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from math import isnan
from statistics import median
from typing import Any

import pandas as pd

from orchestrator.analysis.measurements import Cell
from orchestrator.model import RINGS

BREAK = 0.85  # of the figure at the count before, after allowing for what the hardware explains
LEAST_GAIN = 0.05
NOISE_WIDTHS = 3
TUNED = ["algo", "proto", "channels", "env"]
CONTRASTS = {"gdr": "on", "nvlink": "on", "adaptive_routing": "on", "nics": ""}  # each with its usual value
_KEY = list(Cell._fields)


def _apart_from(*columns: str) -> list[str]:
    return [column for column in _KEY if column not in columns]


def scaling(cells: pd.DataFrame) -> pd.DataFrame:
    """Series of cells that differ only in node count. `efficiency` is against the first of each series."""
    measured = cells[cells["busbw"].notna()].reset_index()
    # One node has no network, so it starts the series of every network setting.
    network = ["gdr", "nvlink", "adaptive_routing", "nics", "mnnvl"]
    several = measured[measured["nodes"] > 1]
    alone = measured[(measured["nodes"] == 1) & (measured["nvlink"] != "off") & (measured["loopback"] == "")]
    starts = several[_apart_from("nodes")].drop_duplicates().merge(alone.drop(columns=network))
    table = pd.concat([starts, several]).sort_values("nodes", kind="stable", ignore_index=True)
    table["series"] = table.groupby(_apart_from("nodes"), sort=False).ngroup()
    table["share"] = table["busbw"] / table["expected_high"].fillna(1)
    by_series = table.groupby("series")
    comparable = table["collective"].isin(RINGS) | table["expected_low"].notna()
    fell = (table["share"] < BREAK * by_series["share"].shift()) & (
        table["busbw"] < BREAK * by_series["busbw"].shift()
    )
    # A fall from one node to two is the network, and from two it may be the end of a tree's advantage.
    flattered = (
        (by_series["nodes"].shift() == 2) & (table["collective"] == "all_reduce") & (table["algo"] != "Ring")
    )
    table["efficiency"] = table["busbw"] / by_series["busbw"].transform("first")
    table["breaks"] = fell & comparable & table["reached"] & (by_series["nodes"].shift() > 1) & ~flattered
    table["leaf_boundary"] = table["crosses_leaves"] & ~by_series["crosses_leaves"].shift(fill_value=True)
    columns = ["busbw", "expected_low", "expected_high", "efficiency", "breaks", "leaf_boundary"]
    return table[["series", "cell", *_KEY, *columns]].sort_values(["series", "nodes"], ignore_index=True)


def contrasts(cells: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Cells that differ in one switch. `ratio` is `other_busbw` over `busbw`, which has the usual value."""
    measured = cells[cells["busbw"].notna()].reset_index()
    columns = ["switch", "other", "cell", *_KEY, "busbw", "other_busbw", "ratio", "reading"]
    by_set: dict[int, dict[int, float]] = defaultdict(dict)
    medians: dict[Any, float] = trials.groupby(["cell", "node_set"])["busbw"].median().dropna().to_dict()
    for (cell, node_set), busbw in medians.items():
        by_set[cell][node_set] = busbw
    rows = []
    for switch, usual in CONTRASTS.items():
        others = measured[~measured[switch].isin([usual, ""])]
        if others.empty:
            continue
        key = _apart_from(switch)
        names = {switch: "other", "busbw": "other_busbw", "cell": "other_cell"}
        others = others[[*key, *names]].rename(columns=names)
        for pair in measured[measured[switch] == usual].merge(others, on=key).to_dict("records"):
            usual_sets, other_sets = by_set[pair["cell"]], by_set[pair["other_cell"]]
            if both := usual_sets.keys() & other_sets.keys():  # like with like, if the same nodes ran both
                pair["busbw"] = median(usual_sets[each] for each in both)
                pair["other_busbw"] = median(other_sets[each] for each in both)
            ratio = pair["other_busbw"] / pair["busbw"] if pair["busbw"] else float("nan")
            rows.append(pair | {"switch": switch, "ratio": ratio, "reading": _reading(switch, ratio, pair)})
    return pd.DataFrame(rows, columns=columns)


def _reading(switch: str, ratio: float, pair: dict[Any, Any]) -> str:
    if not pair["reached"]:
        return "sizes too small to tell"
    margin = max(2 * LEAST_GAIN, NOISE_WIDTHS * (0 if isnan(pair["spread"]) else pair["spread"]))
    slower, equal, faster = {
        "gdr": ("GDR helps", "equal: GDR is unused, or is not the limit", "off is faster: suspect ACS"),
        "nvlink": ("NVLink helps", "equal: NVLink is absent or unused", "off is faster: suspect ACS"),
        "adaptive_routing": (
            "adaptive routing helps",
            "equal: flows did not collide, or it is not in effect",
            "static is faster: suspect adaptive routing",
        ),
        "nics": ("the NICs add up", "equal: the NICs are not the limit", "fewer are faster: suspect a NIC"),
    }[switch]
    return slower if ratio < 1 - margin else faster if ratio > 1 + margin else equal


def rivals(cells: pd.DataFrame) -> pd.DataFrame:
    """Cells that differ from another only in tuning."""
    measured = cells[cells["busbw"].notna()]
    return measured[measured.duplicated(_apart_from(*TUNED), keep=False)]


def tuning(rivals: pd.DataFrame, sizes: pd.DataFrame) -> pd.DataFrame:
    """Stretches of sizes over which one setting beats the baseline by more than the noise.

    The baseline is NCCL's own choice if that ran. Noise is known only from repeats or several node sets.
    """
    columns = ["cell", "baseline", "from_bytes", "to_bytes", "best", "gain"]
    key = _apart_from(*TUNED)

    rows = [row for _, like in rivals.groupby(key, sort=False) for row in _stretches(like, sizes)]
    return pd.DataFrame(rows, columns=columns)


def _stretches(cells: pd.DataFrame, sizes: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    labels = {
        cell: ", ".join(f"{name} {value}".removeprefix("env ") for name, value in row.items() if value)
        for cell, row in cells[TUNED].to_dict("index").items()
    }
    baseline = min(labels, key=lambda cell: len(labels[cell]))
    points = sizes[sizes["cell"].isin(cells.index)]
    repeated = points[(points["trials"] > 1) & (points["busbw"] >= 1)]
    if repeated.empty:
        return
    margin = max(LEAST_GAIN, NOISE_WIDTHS * _typical_spread(repeated))
    times = points.pivot(index="size_bytes", columns="cell", values="time_us").dropna(subset=[baseline])
    gains = times[baseline] / times.min(axis=1) - 1
    winners = times.idxmin(axis=1)[gains > margin].to_dict()
    for winner, stretch in groupby(times.index, key=lambda size: winners.get(size, baseline)):
        span = list(stretch)
        if winner != baseline and len(span) > (len(times) > 1):  # a win at one size alone may be luck
            name = labels[baseline] or "NCCL's choice"
            yield baseline, name, span[0], span[-1], labels[winner], gains[span].median()


def _typical_spread(points: pd.DataFrame) -> float:
    """The range of n figures is about the square root of n standard deviations."""
    ranges = (points["busbw_max"] - points["busbw_min"]) / points["busbw"]
    return float((ranges / points["trials"] ** 0.5).median() * 2**0.5)
