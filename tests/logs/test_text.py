import math
import re

import pytest

from orchestrator.logs import Rank, Row, read_log

HALF = "time algbw busbw #wrong"
HEADER = f"# size count type redop root {HALF} {HALF}\n"
START = "     1048576        262144     float     sum      -1"
OUT, IN = "    100.0   10.49   15.73      0", "    200.0    5.24    7.86     12"
ROW = Row(
    1048576, 262144, "float", "sum", -1, 100.0, 10.49, 15.73, 0,
    in_place_time_us=200.0, in_place_algbw=5.24, in_place_busbw=7.86, in_place_wrong=12,
)  # fmt: skip
DEBUG = "{}:1:2 [0] NCCL INFO Connected all rings\n".format


def test_a_real_run_with_per_iteration_columns_and_timestamps(data):
    (run,) = read_log(data / "gpu-runs/per_iter_timestamps.log").runs
    assert (run.collective, run.tests_version, run.nccl_version) == ("all_reduce", "2.19.6", "2.28.9")
    assert (run.iters, run.warmup_iters, run.checked, run.complete) == (10, 1, True, True)
    assert run.avg_busbw == 0.997552
    assert run.ranks[1] == Rank(1, 0, "vm", 0, "0000:00:06", "NVIDIA H200", 1869)
    assert run.rows[2] == (
        *(16777216, 4194304, "float", "sum", -1),
        *(9110.5, 1.84, 1.84, 0, None, 9008.58, 11565.3, 11565.3, 8.23),
        *(9099.07, 1.84, 1.84, 0, None, 9011.87, 11560.6, 11560.6, 8.23),
        "2027-01-02 12:54:11",
    )


def test_every_real_row_is_read(data):
    for path in (data / "gpu-runs").glob("*.log"):
        log = read_log(path)
        printed = len(re.findall(r"\d+ +\d+ +float +\w+ +-?\d", path.read_text()))
        assert (sum(len(run.rows) for run in log.runs), log.unread) == (printed, []), path.name


def test_groups_and_unchecked_data(data):
    (split,) = read_log(data / "gpu-runs/split_mod2.log").runs
    assert ([rank.group for rank in split.ranks], split.group_size) == ([0, 1, 0, 1], 2)
    (cycles,) = read_log(data / "gpu-runs/cycles_types.log").runs
    assert (cycles.checked, cycles.rows[-1].wrong, cycles.rows[-1].redop) == (False, None, "mulsum")


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("bytes N type op {0} {0}".format("time algbw busbw res"),
         "80 80 char sum 1.5 2.0 3.0 0e+00 1.6 2.1 3.1 0e+00",
         {"time_us": 1500.0, "busbw": 3.0, "wrong": None, "error": 0.0}),
        ("size count type root {0} {0}".format("time algbw busbw error"),
         "8 2 float 3 9.0 1.0 2.0 2e-07* 9.1 1.1 2.1 N/A",
         {"root": 3, "redop": None, "error": 2e-07, "in_place_busbw": 2.1}),
        (f"size count type redop root {HALF} {HALF}",
         "8 2 half -1 1.8e+07 0.5 21283 1.2e+06 9.1 1.1 2.1 N/A",
         {"redop": None, "time_us": 1.8e7, "busbw": 21283, "wrong": 1200000, "in_place_wrong": None}),
        (f"size count type redop root {HALF} {HALF} algo proto nchannels",
         "8 2 float sum -1 9.0 1.0 2.0 0 9.1 1.1 2.1 0 RING LL 32",
         {"busbw": 2.0, "in_place_wrong": 0}),
        ("size count type new {0} {0}".format("time busbw odd algbw #wrong"),
         "8 2 float x 9.0 1.0 7 2.0 0 9.1 1.1 7 2.1 0",
         {"busbw": 1.0, "algbw": 2.0, "in_place_algbw": 2.1}),
        (f"size count type redop root {HALF}",
         "0 0 float sum -1 0.00 -nan inf 0",
         {"busbw": math.inf, "in_place_busbw": None}),
    ],
)  # fmt: skip
def test_rows_follow_the_header(read, header, row, expected):
    log = read(f"# {header}\n{row}\n")
    assert {name: getattr(log.runs[0].rows[0], name) for name in expected} == expected
    assert not log.unread


def test_a_time_that_is_not_the_usual_one_says_so(read):
    assert read(HEADER.replace("time", "cputime")).runs[0].cpu_time
    assert read(f"# nThread 1 nGpus 1\n#      in-place \n# size count type {HALF}\n").runs[0].in_place_only


@pytest.mark.parametrize(
    "text",
    [
        f"{START}{OUT}{IN}\n",
        f"{HEADER}{START}{DEBUG('a1')}{DEBUG('a2')}{OUT}{DEBUG('a1')}{IN}\n",
        f"{DEBUG('3f2a')}{HEADER}{START}{DEBUG('3f2a')}{OUT}{IN}{DEBUG('3f2a')}\n",
        f"{HEADER}{START}\n[2027-01-02 12:00:00] a:1:2 [0] x.cc:1 NCCL WARN odd\n{OUT}\n  Exit code: 3\n{IN}\n",
        f"{HEADER} 0: {START}\n 7: {DEBUG('a')} 0: {OUT}{IN}\n",
        f"{HEADER}[1,0]<stdout>:{START}[1,0]<stdout>:{OUT}[1,3]<stdout>:{DEBUG('a')}[1,0]<stdout>:{IN}\n",
        f"{HEADER}{START}{OUT}{DEBUG('a')}128\n{IN}\n",
        f"{HEADER}{START}bench(), x.cu:5, {OUT}bench(), x.cu:5, {IN}done\n",
        f"{HEADER}a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> {START}{OUT}{IN}\n",
        "".join(f"| {' | '.join(line.split())} |\n" for line in (HEADER[2:], START + OUT + IN)),
        f"{HEADER}{START}{OUT}{IN}\n".replace(" ", "\xa0"),
    ],
)
def test_one_row_however_it_is_torn_or_pasted(read, text):
    log = read(text)
    assert ([run.rows for run in log.runs], log.unread) == ([[ROW]], [])


@pytest.mark.parametrize(
    "row",
    [START, f"{START}  100.0  1O.49  15.73  0{IN}", f"{START}  7{OUT}{IN}", f"262144 float sum -1{OUT}{IN}"],
)
def test_a_row_that_cannot_be_read_is_reported_with_its_line(read, row):
    log = read(f"{HEADER}{row}\n{START}{OUT}{IN}\n")
    assert (log.runs[0].rows, log.unread) == ([ROW], [(2, row.strip())])


def test_a_cut_run_keeps_its_wrong_values(read):
    log = read(f"{HEADER}{START}{OUT}{IN}\n{START}{OUT}")
    (run,) = log.runs
    assert (run.complete, run.wrong_data, run.rows[1].busbw, run.rows[1].in_place_busbw) == (
        False,
        True,
        15.73,
        None,
    )
    assert log.causes[0].cause == "data-corruption"


def test_runs_in_sequence_stay_apart(read, healthy):
    died = healthy[: healthy.index("   536870912")]
    log = read(died + healthy + healthy.replace("47.80", "40.00"))
    assert [[row.busbw for row in run.rows] for run in log.runs] == [[47.8], [47.8] * 3, [40.0] * 3]
    assert ([run.complete for run in log.runs], log.causes) == ([False, True, True], [])


def test_a_script_that_repeats_the_average_adds_no_run(read, healthy):
    assert read(healthy + "Result: # Avg bus bandwidth : 47.8\n").runs == read(healthy).runs


def alone(host, busbw):
    ranks = [f"#  Rank {gpu} Group 0 Pid 7 on {host} device {gpu} [0x19] H100\n" for gpu in (0, 1)]
    rows = [f"{size} 2 float sum -1 9.0 1.0 {busbw} 0 9.0 1.0 {busbw} 0\n" for size in (8, 16)]
    footer = ["# Out of bounds values : 0 OK\n", f"# Avg bus bandwidth : {busbw} \n"]
    return ["# nThread 1 nGpus 2 iters: 5 \n", *ranks, HEADER, *rows, *footer]


@pytest.mark.parametrize(("labels", "causes"), [(("0: ", "1: "), ["non-mpi-build"]), (("a: ", "b: "), [])])
def test_runs_at_once_are_told_apart_by_their_prefix(read, labels, causes):
    pairs = zip(alone("a", 1.5), alone("b", 2.5), strict=True)
    log = read("".join(f"{labels[1]}{b}{labels[0]}{a}" for a, b in pairs))
    assert [(run.hosts, [row.busbw for row in run.rows], run.avg_busbw) for run in log.runs] == [
        (["b"], [2.5, 2.5], 2.5),
        (["a"], [1.5, 1.5], 1.5),
    ]
    assert [each.cause for each in log.causes] == causes


def test_a_run_that_another_overtakes_shows_a_build_without_mpi(read):
    first, second = alone("a", 1.5), alone("b", 2.5)
    log = read("".join(first[:5] + second + first[5:]))
    assert [(len(run.rows), run.complete, run.interleaved) for run in log.runs] == [(2, True, True)] * 2
    assert log.causes[0].cause == "non-mpi-build"
    assert read("".join(first + second)).causes == []


def test_labels_merge_and_say_where_figures_come_from(read, healthy):
    assert read(healthy).source == "gpu"
    assert read('0: # busbw {"engine": "probe-host"}\n' + healthy).source == "host-memory"
    log = read('# busbw {"simulated": true}\n# busbw {"trial": {"id": "a|b"}}\n# busbw {broken\n' + healthy)
    assert (log.source, log.labels["trial"], log.unread[0].line_number) == ("simulated", {"id": "a|b"}, 3)
