"""A probe and its run folder, driven a round at a time."""

import os
import shutil
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from orchestrator.config.inventory import Inventory
from orchestrator.engines.choice import engine_for
from orchestrator.launchers import launcher_for
from orchestrator.model import Round, Sizes, Trial, trial_id
from orchestrator.results import read_round
from orchestrator.store import Run, Setup

STAND_INS = str(Path(__file__).with_name("stand_ins"))
needs_mpi = pytest.mark.skipif(not (shutil.which("mpirun") or os.environ.get("CI")), reason="needs an MPI")


def trial(collective, hosts, gpus=(0,), size=4096, **more):
    defaults = {"sizes": Sizes(size, size), "iters": 3, "warmup": 1}
    return Trial("", collective, tuple(hosts), tuple(gpus), **defaults | more)


def local_inventory(engine, hosts="abc", gpus=0, nics=(), **more):
    nodes = [{"hosts": list(hosts), "gpus": gpus, "nics": list(nics)}]
    return Inventory.model_validate({"launcher": "local", "engine": engine, "nodes": nodes} | more)


class Rig:
    def __init__(self, folder, inventory):
        self.run = Run.create(folder, Setup(kind="hunt", inventory=inventory, engine=inventory.engine))
        self.launcher = launcher_for(inventory)
        self.engine = engine_for(self.run, self.launcher)
        self._numbers = count(1)

    def measure(self, *trials, timeout_s=60):
        number = next(self._numbers)
        named = tuple(replace(each, id=trial_id(number, index)) for index, each in enumerate(trials))
        round_ = Round(number, "test", named, timeout_s)
        self.run.begin(round_)
        return read_round(self.run, round_, self.engine.run(round_))

    def text(self, result):
        return self.run.log_file(result.trial.id).read_text()

    @property
    def launches(self):
        return len(list(self.run.probe_folder.iterdir()))


@contextmanager
def running(folder, inventory):
    rig = Rig(folder, inventory)
    with closing(rig.launcher), closing(rig.engine):
        yield rig
