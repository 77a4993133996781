import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cluster.harness import running_site, why_unavailable


@pytest.fixture(autouse=True, scope="session")
def cluster_available():
    if reason := why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture
def lab():
    """Eight nodes of four GPUs on two leaves, with 100 Mbit/s links. Fresh for each test."""
    with running_site(8) as cluster:
        yield cluster


@pytest.fixture
def tmp_path():
    """pytest's own is closed to the lab's ordinary user."""
    folder = Path(tempfile.mkdtemp(prefix="busbw-test-"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)
