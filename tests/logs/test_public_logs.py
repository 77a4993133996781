"""Logs from other people's clusters, which are kept beside the repository and not in it."""

import json
from pathlib import Path

import pytest

from orchestrator.logs import read_log

LOGS = sorted((Path(__file__).parents[3] / "shared/samples/public/logs").glob("*.log"))
CAUSES = {
    "gh200_128n_ecc_failure": ["gpu-error"],
    "gh200_4n_srun_label_wrong": ["data-corruption"],
    "v100_2n_failed_ibv_modify_qp": ["gid-index", "gdr-unavailable"],
    "v100_2n_source_location_prefix": ["gdr-unavailable"],
    "v100_dgx2_five_runs_failed_check": ["data-corruption"],
    "v100_nonmpi_4_processes": ["non-mpi-build"],
    "v100_nonmpi_launch_failed": ["mpi-launch"],
}


def summary(run):
    largest = max(run.rows, key=lambda row: row.size_bytes, default=None)
    return {
        "collective": run.collective,
        "ranks": len(run.ranks) or None,
        "hosts": len(run.hosts) or None,
        "complete": run.complete,
        "rows": len(run.rows),
        "max_size_bytes": largest and largest.size_bytes,
        "busbw_at_max_size": largest and largest.busbw,
        "peak_busbw": max((row.busbw for row in run.rows), default=None),
        "avg_busbw": run.avg_busbw,
    }


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_gives_its_expected_values(path):
    log = read_log(path)
    assert [summary(run) for run in log.runs] == json.loads(path.with_suffix(".expected.json").read_text())[
        "runs"
    ]
    assert [each.cause for each in log.causes] == CAUSES.get(path.stem, [])
    assert log.unread == []
