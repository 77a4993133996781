import os
import subprocess
import sys
import zipfile

from tests.builders import ROOT


def test_the_wheel_works_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def python(*argv):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [sys.executable, *argv], cwd=tmp_path, env=env, capture_output=True, text=True, check=True
        )

    assert python("-c", "import orchestrator; print(orchestrator.__file__)").stdout.startswith(str(site))
    python(
        "-m",
        "orchestrator",
        "plan",
        ROOT / "inventories/roce.yaml",
        "--suite",
        "smoke",
        "--scripts",
        "scripts",
    )
    assert "#SBATCH --partition=train" in (tmp_path / "scripts/round0001.sbatch").read_text()
    sources = {
        path.relative_to(ROOT) for path in (ROOT / "orchestrator").rglob("*.*") if path.suffix != ".pyc"
    }
    assert [path for path in sources if not (site / path).exists()] == []
