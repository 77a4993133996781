"""The real ibnetdiscover, dump_fts, ibroute and OpenSM, on a fabric that ibsim plays."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from orchestrator.config.loading import load_inventory
from orchestrator.simulator.fat_tree import FatTree
from orchestrator.topology import Port, Topology
from tests.builders import busbw, verdict, write
from tests.cluster.harness import BUSBW

HOSTS = [f"gpu{number:02}" for number in range(1, 17)]
TREE = FatTree(HOSTS, ["mlx5_0", "mlx5_1"], per_leaf=4, spines=2, units_per_pod=2, cores=2, speed="HDR")
PATH = f"{os.environ['PATH']}:/usr/sbin"
# It has namespaces of its own, and hides any real adapter. busbw finds no Slurm on its PATH.
SCRIPT = """
[ ! -d /dev/infiniband ] || mount -t tmpfs none /dev/infiniband
export OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD
ibsim -s -n net >ibsim.log 2>&1 &
until grep -q sim:ctl /proc/net/unix; do sleep 0.1; done
ibsim-run opensm --once $2 -D 0x43 --log_file opensm.log --dump_files_dir "$PWD"
ibsim-run env PATH=/usr/sbin "$1" discover --fabric fabric --gpus 8 >cluster.yaml
for lid in $(sed -n 's/^Switch.* lid \\([0-9]*\\) .*/\\1/p' fabric/ibnetdiscover.txt); do
  ibsim-run ibroute "$lid"
done >ibroute.txt
ibsim-run ibtracert $(for host in gpu01 gpu16; do
  sed -n "s/.*\\"$host mlx5_0\\" lid \\([0-9]*\\) .*/\\1/p" fabric/ibnetdiscover.txt
done) >ibtracert.txt
"""


@pytest.fixture(scope="module", params=["--routing_engine ftree", "--routing_engine minhop --lmc 1"])
def saved(request, tmp_path_factory):
    if missing := [name for name in ("ibsim", "opensm", "dump_fts") if not shutil.which(name, path=PATH)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)} (see .ci/run)")
    folder = tmp_path_factory.mktemp("ibsim")
    (folder / "net").write_bytes(gzip.decompress(Path(TREE.write(folder)["ibnetdiscover"]).read_bytes()))
    alone = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    done = subprocess.run(
        [*alone, "bash", "-ec", SCRIPT, "-", BUSBW, request.param],
        cwd=folder, env=os.environ | {"PATH": PATH}, capture_output=True, text=True, timeout=120,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return folder


def test_discover_saves_the_fabric_and_our_route_is_that_of_ibtracert(saved):
    topology = Topology(load_inventory(saved / "cluster.yaml"))
    assert topology.peer == {cable.near: cable.far for cable in TREE.cables if cable.to_switch}
    assert (len(topology.plugged_into), len(set(topology.levels[0].values()))) == (32, 2)
    traced = re.findall(r'^\[(\d+)\] -> .* "(.*)"', (saved / "ibtracert.txt").read_text(), re.MULTILINE)
    route = topology.route("leaf-0-0", Port("gpu16", "mlx5_0"))
    assert [(str(out.port), topology.peer[out].switch) for out in route] == traced[1:5]
    assert len(route) == 4


@pytest.mark.parametrize("name", ["ibroute.txt", "opensm-lfts.dump", "opensm.fdbs"])
def test_the_other_dumps_give_the_same_routes(saved, name):
    inventory = load_inventory(saved / "cluster.yaml")
    usual = Topology(inventory)
    other = Topology(inventory.with_files(lambda key, path: saved / name if key == "routes" else path))
    ends = [(leaf, port) for leaf in usual.switches for port in usual.leaf_of]
    assert [other.route(*each) for each in ends] == [usual.route(*each) for each in ends]


def test_a_hunt_names_a_cable_by_what_discover_saved(saved):
    topology = Topology(load_inventory(saved / "cluster.yaml"))
    out = topology.route("leaf-0-0", Port("gpu16", "mlx5_0"))[0]
    cable = [str(out), str(topology.peer[out])]
    data = yaml.safe_load((saved / "cluster.yaml").read_text())
    data["nodes"][0]["gpu"] = "A100-SXM"
    data["launcher"] = {"kind": "simulate", "faults": [{"cause": "bad-uplink", "cable": cable}]}
    done = busbw("hunt", write(saved / "simulated.yaml", data), "--out", saved / "hunt")
    assert done.returncode == 1, done.stdout + done.stderr
    (finding,) = verdict(saved / "hunt")["findings"]
    assert (finding["cause"], finding["leaf"], finding["cable"]) == ("bad-uplink", "leaf-0-0", cable)
