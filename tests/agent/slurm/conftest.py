import pytest

from tests.agent.slurm.hooks import Site


@pytest.fixture
def site(rig):
    return Site(rig("hgx-h100-4"))
