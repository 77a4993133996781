"""Each platform's sample inventory, on the simulator, from the command to its report."""

import pytest
import yaml

from tests.builders import ROOT, busbw, write


@pytest.mark.parametrize("name", ["nvl72", "roce", "efa", "amd"])
def test_a_healthy_sample_passes_a_sweep_and_gets_its_report(name, tmp_path):
    sample = yaml.safe_load((ROOT / f"inventories/{name}.yaml").read_text()) | {"launcher": "simulate"}
    done = busbw("run", write(tmp_path / "c.yaml", sample), "--suite", "smoke", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert "all_reduce by message size" in (tmp_path / "run/report.html").read_text()
