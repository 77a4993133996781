from pathlib import Path

import pytest

from tests.nodes.machine import Machine

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture(scope="session")
def healthy(tmp_path_factory):
    """What the collector prints on a healthy node."""
    return Machine().output(tmp_path_factory.mktemp("healthy"))


@pytest.fixture
def samples():
    if not SHARED.is_dir():
        pytest.skip("no shared samples")
    return SHARED / "samples/public/system"


@pytest.fixture
def ib_samples(samples):
    return SHARED / "lab/ib-samples"
