import os

import pytest

from nodevet.agent.tell.outlets import Outlets
from nodevet.rules.service_config import service_config
from tests.agent.tell.tools import Receiver, eventually


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def outlets(tmp_path):
    """Starts the outlets from the tables of a config."""
    started = []

    def start(**tables):
        started.append(Outlets(service_config(tables, "test"), tmp_path))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def receiver():
    started = []

    def start(*answers, **options):
        started.append(Receiver(*answers, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture
def logged(capfd):
    """Waits for some words on stderr, and gives all that has been written there."""
    seen = []

    def so_far():
        seen.append(capfd.readouterr().err)
        return "".join(seen)

    def wait(words):
        try:
            eventually(lambda: words in so_far())
        except AssertionError:
            pytest.fail(f"{words!r} is not in {so_far()!r}")
        return so_far()

    return wait
