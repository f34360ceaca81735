import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def directory():
    """Open to other users, unlike pytest's own: apt and the agent both give up root."""
    path = Path(tempfile.mkdtemp(prefix="cmwatch-slow-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)
