"""Runs what the manual shows: each busbw command, Python example and YAML file, page by page."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from orchestrator.config.loading import load_inventory, load_suite
from tests.builders import ROOT, busbw, cluster, write
from tests.cluster.harness import BUSBW, running_lab

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FABRIC = """\
Switch 2 "S-0000000000000001" # "leaf1" enhanced port 0 lid 1 lmc 0
[1] "H-0000000000000011"[1](11) # "node01 mlx5_0" lid 2 4xHDR
[2] "H-0000000000000012"[1](12) # "node02 mlx5_0" lid 3 4xHDR

Ca 1 "H-0000000000000011" # "node01 mlx5_0"
[1](11) "S-0000000000000001"[1] # lid 2 lmc 0 "leaf1" lid 1 4xHDR

Ca 1 "H-0000000000000012" # "node02 mlx5_0"
[1](12) "S-0000000000000001"[2] # lid 3 lmc 0 "leaf1" lid 1 4xHDR
"""


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page):
    lines = (line for text in blocks(page, "sh", "bash") for line in text.splitlines())
    return [line for line in lines if re.search(r"(^|\| )busbw ", line)]


@pytest.fixture(scope="module")
def lab():
    with running_lab(2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The files that the pages speak of."""
    home = tmp_path_factory.mktemp("home")
    inventory = write(home / "cluster.yaml", cluster(4, launcher="simulate"))
    busbw("run", inventory, "--suite", "smoke", "--out", home / "runs/sweep").check_returncode()
    busbw("hunt", inventory, "--quick", "--out", home / "runs/hunt").check_returncode()
    for name in ("january", "february", "nightly"):
        shutil.copytree(home / "runs/sweep", home / "runs" / name)
    shutil.copytree(home / "runs/sweep/rounds/0002", home / "logs")
    shutil.copy(home / "logs/r2t1.log", home / "slurm-1234.out")
    (home / "fabric.txt").write_text(FABRIC)
    (home / "kubectl").write_text("#!/bin/sh\ncat slurm-1234.out\n")
    (home / "kubectl").chmod(0o755)
    return home


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_commands_and_examples(lab, home, tmp_path, page):
    here = shutil.copytree(home, tmp_path / "home")
    if any("--out runs/" in line for line in commands(page)):
        shutil.rmtree(here / "runs")
    path = f"PATH={Path(BUSBW).parent}:{here}:{os.environ['PATH']}"
    for line in commands(page):
        done = lab.run("env", path, "bash", "-o", "pipefail", "-c", line, cwd=here)
        # `check` cannot see the test cluster's pretend GPUs, and the demo finds the faults that it plants.
        allowed = (0, 3) if " check " in line else (0, 1) if " demo" in line else (0,)
        assert done.returncode in allowed and "Traceback" not in done.stderr, (
            f"{line}\n{done.stdout}{done.stderr}"
        )
    for code in blocks(page, "python"):
        done = lab.run(sys.executable, "-c", code, cwd=here)
        assert done.returncode == 0, done.stderr


def test_yaml_examples_load(tmp_path):
    examples = [text for page in PAGES for text in blocks(page, "yaml")]
    assert len(examples) > 5
    (tmp_path / "fabric").mkdir()
    for name in ("ibnetdiscover.txt", "dump_fts.txt"):
        (tmp_path / "fabric" / name).touch()
    for text in examples:
        keys = yaml.load(text, yaml.BaseLoader)
        is_suite = "collectives" in keys
        # Some show only the part of an inventory that they are about.
        rest = {} if is_suite or "nodes" in keys else cluster(64, per_leaf=8)
        write(tmp_path / "example.yaml", rest | keys)
        load_suite(str(tmp_path / "example.yaml")) if is_suite else load_inventory(tmp_path / "example.yaml")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
