import itertools
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.rig.node import Rig

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")


def pytest_configure():
    """A shell's `&` and nohup ignore these, and every process that a test signals would too."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, a handler ends at exec.


def pytest_addoption(parser):
    parser.addoption("--system", action="store_true", help="also run the tests marked system")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--system"):
        second_tier = [item for item in items if item.get_closest_marker("system")]
        config.hook.pytest_deselected(items=second_tier)
        items[:] = [item for item in items if item not in second_tier]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The second tier may skip only for want of the corpus."""
    report = yield
    if (
        report.skipped
        and item.get_closest_marker("system")
        and "corpus" not in str(report.longrepr)
    ):
        report.outcome = "failed"
        report.longrepr = f"a system test may not be skipped: {report.longrepr}"
    return report


@pytest.fixture
def rig(tmp_path):
    """Makes a simulated node from a built-in scenario."""
    numbers = itertools.count()

    def make(base="hgx-h100", **node):
        folder = Path(tmp_path, f"node{next(numbers)}")
        folder.mkdir()
        return Rig(folder, base, **node)

    return make


@pytest.fixture
def node(rig):
    """A healthy node with eight H100s."""
    return rig()
