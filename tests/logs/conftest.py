import io
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from orchestrator.logs import read_log


@pytest.fixture(scope="session")
def data():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def read():
    def read(text):
        content = text.encode() if isinstance(text, str) else text
        with patch.object(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(content))):
            return read_log(Path("-"))

    return read


@pytest.fixture(scope="session")
def healthy(data):
    """Two hosts on InfiniBand with GDR, and three rows at 47.8 GB/s."""
    return (data / "failures/healthy-0.log").read_text()
