"""Hunts on the simulator, in this process and without files. The accuracy benchmark uses it too."""

import atexit
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.analysis.measurements import Origin
from orchestrator.config.inventory import Inventory
from orchestrator.config.launcher import Simulate
from orchestrator.diagnosis import Diagnosis, conclude
from orchestrator.engines.nccl_tests import launch_of
from orchestrator.hunt import Hunt
from orchestrator.logs.text import TextReader
from orchestrator.model import Verdict
from orchestrator.results import prove
from orchestrator.simulator.fat_tree import FatTree
from orchestrator.simulator.play import play_round


def host(number):
    return f"n{number:04}"


def cluster(nodes=16, nics=2, per_leaf=4, rails=True, uplinks="all", faults=(), **more):
    """`per_leaf` 0 leaves the map out. `more` holds keys of the simulator or the nodes, and these:

    `kind` of the fabric; `adaptive_routing`, by default on for InfiniBand alone; the site's `env`; and `per_domain`,
    which makes NVLink domains rack0, rack1 ... of so many nodes, by default with four GB300 each.
    """
    prefix = "rdmap" if more.get("kind") == "efa" else "mlx5_"
    hosts, names = [host(number) for number in range(1, nodes + 1)], [f"{prefix}{nic}" for nic in range(nics)]
    leaves = [
        {
            "name": f"leaf{start // per_leaf}{chr(ord('a') + rail) if rails else ''}",
            "hosts": hosts[start : start + per_leaf],
            "nics": own,
            "uplinks": per_leaf * max(len(own), 1) if uplinks == "all" else uplinks,
        }
        for start in (range(0, nodes, per_leaf) if per_leaf else ())
        for rail, own in enumerate([[name] for name in names] if rails and names else [names])
    ]
    return _inventory(hosts, names, {"leaves": leaves}, faults, more)


def fat_tree(nodes=16, nics=2, per_leaf=4, spines=2, tables=True, faults=(), **more):
    """An inventory with `ibnetdiscover` and, unless `tables` is off, `routes`.

    `more` is as for `cluster`, and also holds fields of `FatTree`: `rails`, `uplinks`, `missing`, `balanced`, and for
    three tiers `units_per_pod` and `cores`. `rerouted=1` makes the tables stale. `seed` is the simulator's alone.
    """
    hosts, names = tuple(map(host, range(1, nodes + 1))), tuple(f"mlx5_{nic}" for nic in range(nics))
    shape = {key: more.pop(key) for key in list(more) if key in FatTree.__annotations__ and key != "seed"}
    tree = FatTree(hosts, names, per_leaf, spines, **shape)
    files = {key: path for key, path in _files_of(tree).items() if tables or key != "routes"}
    return _inventory(
        hosts, names, files, faults, {"routes": "balanced" if tree.balanced else "hashed"} | more
    )


@cache
def _files_of(tree):
    folder = Path(tempfile.mkdtemp(prefix="fat-tree-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return tree.write(folder)


def _inventory(hosts, nics, fabric, faults, more):
    kind = more.pop("kind", "infiniband")
    simulator = {key: more.pop(key) for key in list(more) if key in Simulate.model_fields}
    fabric = {"kind": kind, "adaptive_routing": more.pop("adaptive_routing", kind == "infiniband")} | fabric
    if size := more.pop("per_domain", 0):
        racks = [hosts[start : start + size] for start in range(0, len(hosts), size)]
        fabric["nvlink_domains"] = [{"name": f"rack{n}", "hosts": rack} for n, rack in enumerate(racks)]
        more = {"gpu": "GB300", "gpus": 4} | more
    inventory = Inventory.model_validate({
        "launcher": {"kind": "simulate", "faults": list(faults)} | simulator,
        "fabric": fabric,
        "env": more.pop("env", {}),
        "nodes": [{"hosts": hosts, "gpu": "H100-SXM", "gpus": 8, "nics": nics, "nic_gbps": 400} | more],
    })  # fmt: skip
    assert not list(inventory.mistakes())
    return inventory


def result_of(trial, step, text, inventory):
    reader = TextReader(trial.id)
    reader.feed(text)
    return prove(trial, step, reader.finish(), inventory)


def play(inventory, round_):
    return play_round(
        inventory, [launch_of(trial, inventory, Path()) for trial in round_.trials], round_.timeout_s
    )


def simulate(inventory, round_):
    played = play(inventory, round_)
    return [result_of(each, played[each.id].step, played[each.id].text, inventory) for each in round_.trials]


@dataclass
class Hunted:
    verdict: Verdict
    rounds: list
    results: list

    @property
    def named(self):
        return {place(vars_of(finding)) for finding in self.verdict.findings}


def vars_of(finding):
    keys = ("cause", "host", "nic", "gpu", "leaf", "switch", "cable", "domain")
    return {key: getattr(finding, key) for key in keys}


def place(fault):
    """A planted fault or a finding, as far as a hunt is to name it."""
    on_efa = fault["cause"] in ("slow-link", "link-flap", "link-down") and not fault.get("nic")
    gpu = fault.get("gpu") if on_efa or fault["cause"] == "slow-nvlink" else None
    in_fabric = tuple(sorted(fault.get("cable") or ())) or fault.get("switch") or fault.get("leaf")
    return fault["cause"], fault.get("host"), fault.get("nic"), gpu, in_fabric or fault.get("domain")


def hunt_of(inventory, results=(), engine="nccl-tests", quick=False):
    hunt = Hunt(Origin.of(inventory, engine, hunt=True), engine, quick)
    hunt.add(results)
    return hunt


def verdict_of(hunt, quick=False):
    return conclude(Diagnosis(hunt.origin, hunt.observations), quick)


def rehearse(truth, known=None, quick=False, measure=simulate, engine="nccl-tests"):
    """`known` is the inventory that the hunt is given, where it knows less than the truth."""
    hunt, rounds, results = hunt_of(known or truth, engine=engine, quick=quick), [], []
    while round_ := hunt.next_round():
        booked = [(name, gpu) for trial in round_.trials for name in trial.hosts for gpu in trial.gpus]
        assert len(booked) == len(set(booked)), "a GPU is in two trials of a round"
        rounds.append(round_)
        results += measure(truth, round_)
        hunt.add(results[len(hunt.observations) :])
    return Hunted(verdict_of(hunt, quick), rounds, results)
