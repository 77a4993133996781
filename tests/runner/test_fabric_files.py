"""A run folder keeps its own copy of the fabric's files."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import runner
from orchestrator.config.loading import load_inventory
from orchestrator.store import Run
from orchestrator.topology import Topology
from tests.builders import busbw, verdict, write
from tests.hunt.rehearsal import fat_tree

TREE = fat_tree(faults=[{"cause": "slow-link", "host": "n0003", "nic": "mlx5_1"}])


@pytest.fixture
def inventory(tmp_path):
    site = shutil.copytree(Path(TREE.fabric.ibnetdiscover).parent, tmp_path / "site")
    data = TREE.with_files(lambda _, path: Path(path).name).model_dump(mode="json", exclude_unset=True)
    return write(site / "c.yaml", data)


def test_a_moved_run_resumes_and_reports_without_the_originals(tmp_path, inventory):
    runner.create(load_inventory(inventory), tmp_path / "run")
    shutil.rmtree(inventory.parent)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert Topology(Run.open(moved).inventory).has_tables
    assert busbw("resume", moved).returncode == 1
    assert "fabric" not in busbw("parse", moved).stderr
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "moved")
    findings = verdict(moved)["findings"]
    shutil.rmtree(moved)
    assert busbw("report", archive, "--out", tmp_path / "report").returncode == 1
    for (finding,) in (findings, verdict(tmp_path / "report")["findings"]):
        assert (finding["host"], finding["nic"]) == ("n0003", "mlx5_1")


def test_a_folder_cannot_point_at_files_outside_it(tmp_path, inventory):
    run = runner.create(load_inventory(inventory), tmp_path / "run")
    data = json.loads(run.setup_file.read_text())
    data["inventory"]["fabric"]["routes"] = str(inventory)
    write(run.setup_file, data)
    assert Path(Run.open(run.path).inventory.fabric.routes).is_relative_to(run.path)


def test_files_of_another_cluster_are_refused_before_there_is_a_folder(tmp_path, inventory):
    inventory.write_text(inventory.read_text().replace('"n0', '"gpu0'))
    done = busbw("hunt", inventory, "--out", tmp_path / "run")
    assert done.returncode == 2 and "no cable is known for the NICs of gpu[0001-0016]" in done.stderr
    assert not (tmp_path / "run").exists()
