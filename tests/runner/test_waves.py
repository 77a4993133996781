"""Which trials of a round ran together, from the times in the run folder."""

import pytest

from orchestrator.model import Round, Sizes, Step, Trial
from orchestrator.results import read_results
from orchestrator.store import Run, Setup
from tests.builders import inventory


@pytest.mark.parametrize(
    ("steps", "waves"),
    [
        ([(0, 100, 110), (0, 101, 160), (0, 104, 109)], [0, 0, 0]),  # a slow one outlasts the others
        ([(0, 120, 130), (0, 100, 110), (0, 121, 131)], [1, 0, 1]),
        ([(0, 100, 110), (0, 109, 119)], [0, 1]),  # they met only at the edges
        ([(1, 100, 100.1), (0, 101, 110), (0, 102, 110)], [0, 0, 0]),  # one crashed at once
        ([(0, None, None), (0, None, None)], [0, 0]),
    ],
)
def test_waves(tmp_path, steps, waves):
    run = Run.create(tmp_path, Setup(kind="run", inventory=inventory(), engine="nccl-tests"))
    trials = tuple(
        Trial(f"r1t{n}", "all_reduce", (f"gpu0{n + 1}",), (0, 1), Sizes(8, 8)) for n in range(len(steps))
    )
    round_ = Round(1, "test", trials, 60)
    run.begin(round_)
    for trial in trials:
        run.log_file(trial.id).touch()
    run.commit(round_, {f"r1t{n}": Step(code, 1, (), *times) for n, (code, *times) in enumerate(steps)})

    results = read_results(Run.open(tmp_path))

    assert [result.wave for result in results] == waves
    assert {result.overlapped for result in results} == {not any(waves)}
