import gc
import os
import signal
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Before torch loads: on graphs this small, its threads only take the other worker's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests are no part of a Slurm job that runs them.
for name in [name for name in os.environ if name.startswith("SLURM_")]:
    del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make lasts, so the collector need not go through it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def private_scratch(tmp_path_factory):
    """Keeps the default scratch folder, in this process and its children, out of the user's.

    Each worker of pytest-xdist has one of its own.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real public graphs, which are not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public graphs are not at {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """For the commands that write to the current folder."""
    monkeypatch.chdir(tmp_path)
