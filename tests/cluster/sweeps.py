"""A small sweep's files, and its results."""

import csv
import sys

from tests.builders import write
from tests.cluster import fake_nccl_tests

SMALL = {"sizes": {"min": "256M", "max": "1G"}, "gpus": [1], "nodes": [2]}


def files(folder, suite=SMALL, suffix="", python=sys.executable, **changes):
    """The arguments that name an inventory and a suite, in a folder with a space in its name."""
    cluster = {
        "launcher": {"kind": "slurm", "partition": "gpu", "mpi": "pmix"},
        "nccl_tests": str(fake_nccl_tests.install(folder / "nccl tests", suffix, python)),
        "nodes": [{"hosts": "node[01-04]", "gpus": 4}],
    } | changes
    return write(folder / "cluster.yaml", cluster), "--suite", write(folder / "suite.yaml", suite)


def table(out):
    with (out / "results.csv").open() as file:
        return list(csv.DictReader(file))
