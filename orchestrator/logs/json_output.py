"""The reader for the JSON that nccl-tests writes with -J."""

import re
from itertools import pairwise
from typing import Any

from orchestrator.errors import InputError
from orchestrator.logs.diagnosis import Episode, conclude
from orchestrator.logs.records import Log, LogRun, Rank, Row, Unread
from orchestrator.logs.runs import collective_of, nccl_version
from orchestrator.logs.secrets import is_setting, quotable
from orchestrator.logs.transports import Host, Line

_FIRST_KEY = re.compile(r'\s*\{\s*"(?:version"\s*:\s*\d+\s*,\s*")?(?:start_time|args)"')
# Amid other text it takes more to be sure: the keys up to the program's name.
_OPENING = re.compile(
    r'\{\s*(?:"version":\s*\d+,\s*)?(?:"start_time":\s*"[^"]*",\s*)?"args":\s*\[\s*"[^"]*_perf'
)
_OWN_KEY = re.compile(r'"(?:out_of_place|out_of_bounds)"\s*:\s*\{')
_TEXT_HEADER = re.compile(r"#\s*nThread \d")
_PER_ITERATION = {"i_min": "min_us", "i_max": "max_us", "i_p99": "p99_us", "i_cv": "cv_pct"}


def json_start(text: str) -> int | None:
    """Where it begins: by its first keys, which even a killed run writes, or by a key that no other JSON has."""
    if text.lstrip().startswith("{") and (_FIRST_KEY.match(text) or _OWN_KEY.search(text)):
        return 0
    found = _OPENING.search(text)
    return found.start() if found else None


def read_json(file: str, text: str, first_line: int) -> Log:
    """`text` begins with the JSON of one run, and may go on with that of others."""
    log, episodes, line = Log(file), [], first_line
    later = (found.start() for found in _OPENING.finditer(text, text.index("{") + 1))
    try:
        for start, end in pairwise([0, *later, len(text)]):
            episodes.append(_add_run(log, text[start:end].partition("```")[0], line))
            line += text.count("\n", start, end)
    except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as error:
        # Not the error's own words: they may quote the environment.
        raise InputError(
            f"{file}: starts like the JSON of nccl-tests -J, but is damaged. Give the run's text output instead."
        ) from error
    if later_text := _TEXT_HEADER.search(text):
        line = first_line + text.count("\n", 0, later_text.start())
        log.unread.append(Unread(line, "a run's text output after JSON. Give it a file of its own"))
    conclude(log, episodes)
    return log


def _add_run(log: Log, text: str, line: int) -> Episode:
    from pydantic_core import from_json

    # A killed run leaves its JSON unfinished, perhaps in the middle of a number.
    data = from_json(text[: max(text.rfind(","), text.rfind("}")) + 1], allow_partial=True)
    run = _run(data, line)
    log.runs.append(run)
    episode = Episode(run)
    for result in data.get("results", []):
        if "nwrong" in result.get("out_of_place", {}):
            run.rows.append(_row(result))
            run.cpu_time = "cpu_time" in result["out_of_place"]
        else:
            log.unread.append(Unread(line + text.count("\n"), "a result that breaks off before its figures"))
    if data.get("out_of_bounds", {}).get("count"):
        run.wrong_data = True
        episode.add("data-corruption", Line(line, "the data check found wrong values"))
    for error in filter(None, [] if run.complete else data.get("errors", [])):
        episode.note(line, f"Test NCCL failure: {error}", f"Test NCCL failure: {error}")
    if run.hosts:
        pairs = (entry.partition("=") for entry in data.get("env", []))
        host = episode.hosts[run.hosts[0]] = Host()
        host.transport.settings = {name: value for name, _, value in pairs if is_setting(name)}
    return episode


def _run(data: dict[str, Any], line: int) -> LogRun:
    config = data.get("config", {})
    # Misspelt before 2.17.9.
    average = data.get("average_bus_bandwidth") or data.get("average_bus_bandwidith") or {}
    bandwidth = average.get("bandwidth", average.get("bandwidith"))
    program = (data.get("args") or [""])[0]
    return LogRun(
        collective=collective_of(program) if "_perf" in program else None,
        ranks=_ranks(config),
        complete=bandwidth is not None,
        avg_busbw=None if bandwidth is None else float(bandwidth),
        checked=bool(config["validation"]) if "validation" in config else None,
        iters=_integer(config.get("iterations")),
        warmup_iters=_integer(config.get("warmup_iters")),
        nccl_version=nccl_version(int(data["nccl_version"])) if "nccl_version" in data else None,
        line_number=line,
    )


def _ranks(config: dict[str, Any]) -> list[Rank]:
    """The file lists each process's first GPU only; the rest follow it in order."""
    each = min(int(config.get("nthreads", 1)) * int(config.get("ngpus", 1)), 1024)
    return [
        Rank(
            rank=int(process["rank"]) + gpu,
            group=_integer(process.get("group")),
            host=quotable(process["hostname"]),
            device=int(process["device"]) + gpu,
            bus=None if gpu else quotable(process.get("device_hex", "")) or None,
            gpu_name=quotable(process.get("device_info", "")) or None,
            pid=_integer(process.get("pid")),
        )
        for process in config.get("devices", [])
        if {"rank", "hostname", "device"} <= process.keys()
        for gpu in range(each)
    ]


def _row(result: dict[str, Any]) -> Row:
    return Row(
        size_bytes=_int64(result["size"]),
        count=_integer(result.get("count")),
        type=_word(result.get("type")),
        redop=_word(result.get("redop")),
        root=_integer(result.get("root")),
        **_half(result, "out_of_place", ""),
        **_half(result, "in_place", "in_place_"),
    )


def _half(result: dict[str, Any], key: str, prefix: str) -> dict[str, Any]:
    half, spread = result.get(key) or {}, result.get(f"{key}_per_iter", {})
    if "nwrong" not in half:
        return {}
    figures = {
        "time_us": float(half["time"] if "time" in half else half["cpu_time"]),
        "algbw": float(half["alg_bw"]),
        "busbw": float(half["bus_bw"]),
        "wrong": _integer(half["nwrong"]),
        **{name: float(spread[source]) for name, source in _PER_ITERATION.items() if source in spread},
    }
    return {prefix + name: value for name, value in figures.items()}


def _word(value: str | None) -> str | None:
    return re.sub(r"\W", "", value or "") or None


def _integer(value: Any) -> int | None:
    return None if value is None else _int64(value)


def _int64(value: Any) -> int:
    if abs(number := int(value)) >= 2**63:
        raise OverflowError
    return number
