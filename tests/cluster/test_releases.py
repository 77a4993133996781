"""The oldest and the newest Slurm. The other tests of Slurm run on 24.11."""

import pytest
import yaml

from tests.cluster.harness import running_site, wait_until

TOPOLOGIES = """
- topology: nvlink
  cluster_default: true
  block:
    block_sizes: [2]
    blocks: [{block: rack1, nodes: "node[01-02]"}, {block: rack2, nodes: "node[03-04]"}]
- topology: infiniband
  cluster_default: false
  tree:
    switches:
      - {switch: odd, nodes: "node01,node03"}
      - {switch: even, nodes: "node02,node04"}
      - {switch: spine, children: "odd,even"}
"""


@pytest.fixture(scope="module")
def racks():
    """Slurm 26.05, which places jobs by NVLink domain and also knows the switches."""
    with running_site(4, "26.05") as lab:
        lab.admin("sh", "-c", 'echo "$0" >/etc/slurm/topology.yaml; scontrol reconfigure', TOPOLOGIES)
        wait_until(lambda: "BlockName" in lab.run("scontrol", "show", "topology").stdout)
        yield lab


def test_discover_takes_the_switches_for_leaves_and_not_the_blocks(racks):
    found = yaml.safe_load(racks.busbw("discover").stdout)
    assert found["fabric"]["leaves"] == [
        {"name": "odd", "hosts": "node[01,03]"},
        {"name": "even", "hosts": "node[02,04]"},
    ]
