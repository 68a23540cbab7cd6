import pytest

from tests.fleet.reports import FELL_OFF, report


@pytest.fixture(scope="session")
def healthy():
    return report()


@pytest.fixture(scope="session")
def failing():
    return report({"part": "gpu 3", "log": FELL_OFF})
