"""Cuts, prefixes and noise may hide a number, but never change one."""

import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.logs.export import as_data
from orchestrator.logs.table import to_table

DATA = Path(__file__).parent / "data"
NAMES = [
    "failures/healthy-0.log", "failures/data-corruption.log", "gpu-runs/per_iter_timestamps.log",
    "gpu-runs/reduce_2ranks.log", "gpu-runs/alltoall_2ranks.log", "gpu-runs/split_mod2.log",
]  # fmt: skip
TEXTS = [(DATA / name).read_text() for name in NAMES]
PREFIXES = [
    "", "    ", "> ", " 0: ", "[1,0]<stdout>:", "[0] ", "[pod/launcher-0/main] ", "node7: ", "\x1b[32m",
    "2027-01-02T12:00:{n:02}.5Z ", "17000000{n:02}.25 ", "17000000{n:02} ", "12:00:{n:02} [0] ", "{n}\t",
]  # fmt: skip
NOISE = [
    "", "```", "1 2 3", "  Local port: 1", "[head:00648] 15 more processes have sent help message",
    "gpu011:1:2 [0] NCCL INFO Channel 00/08 :    0   7   6   5   4   3   2   1",
    "gpu011:1:2 [0] NCCL INFO     AllReduce |    14.4/   1.8|    19.4/   0.0|",
    'grep "Avg bus bandwidth" out.log', "libfabric:1:2::core:init():3<warn> Failed to dlopen",
]  # fmt: skip
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def assert_nothing_changed(part, whole):
    assert {each.cause for each in part.causes} <= {each.cause for each in whole.causes}
    assert len(part.runs) <= len(whole.runs)
    for run, full in zip(part.runs, whole.runs, strict=False):
        for name in ("collective", "avg_busbw", "iters", "warmup_iters", "nccl_version", "tests_version"):
            assert getattr(run, name) in (None, getattr(full, name))
        assert [rank[:4] for rank in run.ranks] == [rank[:4] for rank in full.ranks[: len(run.ranks)]]
        for row, full_row in zip(run.rows, full.rows[: len(run.rows)], strict=True):
            assert all(cell in (None, full_cell) for cell, full_cell in zip(row, full_row, strict=True))


@pytest.mark.parametrize("name", [*NAMES[:3], "gpu-runs/all_reduce_4ranks.json"])
def test_a_cut_at_any_byte(read, name):
    content = (DATA / name).read_bytes()
    whole = read(content)
    for end in range(len(content)):
        assert_nothing_changed(read(content[:end]), whole)


@seeded
@given(st.sampled_from(TEXTS), st.sampled_from(PREFIXES), st.sampled_from(["\n", "\r\n"]), st.randoms())
def test_prefixes_and_noise(read, text, prefix, ending, chance):
    lines = text.splitlines()
    for _ in range(chance.randrange(12)):
        lines.insert(chance.randrange(len(lines)), chance.choice(NOISE))
    log, clean = read("".join(prefix.format(n=n) + line + ending for n, line in enumerate(lines))), read(text)
    log.runs[0].line_number = clean.runs[0].line_number
    assert (log.runs, log.unread, log.first_error) == (clean.runs, [], None)
    assert (log.transports, len(log.causes)) == (clean.transports, len(clean.causes))


@seeded
@given(st.sampled_from(TEXTS), st.randoms())
def test_debug_text_anywhere_in_a_row(read, text, chance):
    clean = read(text).runs[0]
    row = chance.choice([*re.finditer(r"(?m)^ +\d+ +\d+ +float.*", text)])
    for at in sorted({chance.randint(*row.span()) for _ in range(2)}, reverse=True):
        text = f"{text[:at]}{clean.hosts[0]}:1:2 [0] NCCL INFO Connected all trees\n{text[at:]}"
    log = read(text)
    (run,) = log.runs
    assert run.rows == clean.rows or (
        log.unread and {row[:9] for row in run.rows} <= {row[:9] for row in clean.rows}
    )


@seeded
@given(st.sampled_from(sorted(DATA.glob("*/*.*"))), st.randoms())
def test_damage_never_crashes_the_reader(read, path, chance):
    content = bytearray(path.read_bytes())
    for _ in range(chance.randrange(1, 20)):
        at, source = chance.randrange(len(content) + 1), chance.randrange(len(content) + 1)
        patch = chance.choice([content[source : source + 80], b"9" * 30, b"\xff", b"e+99", b"\n", b""])
        content[at : at + chance.randrange(5)] = patch
    with contextlib.suppress(InputError):
        log = read(bytes(content))
        assert len(to_table([log])) == sum(len(run["rows"]) for run in as_data(log)["runs"])
