"""The dashboard reads a simulated node by itself, through real workers and real NVML bindings."""

import psutil
import pytest

from nodevet.agent.collectors.tree import DirectoryTree
from nodevet.rules.settings import Settings
from nodevet.tui.feeds.polling import PollingFeed
from tests.tui.driving import dashboard, piloted


@pytest.fixture
def feed(node, monkeypatch):
    for name, value in node.environment().items():
        monkeypatch.setenv(name, value)
    before = set(psutil.Process().children())
    feed = PollingFeed(DirectoryTree(str(node.root)), Settings(), clear_after_s=60)
    yield feed
    feed.close()
    assert set(psutil.Process().children()) <= before


@piloted
async def test_a_fault_shows_can_be_rewound_and_is_acknowledged(node, feed):
    async with dashboard(feed) as operator:
        await operator.sees(" PASS ")
        await operator.sees("▁")
        node.xid(2, 48, ago=0).set("gpu 2", temperature_c=66).update()
        await operator.sees("FAIL GPU 2: Xid 48")
        await operator.sees("66C")
        await operator.press("left_square_bracket")
        assert operator.row("GPU 2 ✖ FAIL")
        await operator.press("less_than_sign")
        assert operator.row("GPU 2 ✔ ok")
        assert "66C" not in operator.text
        await operator.press("l", "4", "a")
        await operator.enter("reset by hand")
        await operator.sees(" PASS ")
        assert "acked" in operator.text


@piloted
async def test_a_hung_driver_leaves_no_old_reading_on_the_screen(node, feed):
    async with dashboard(feed) as operator:
        await operator.sees(" PASS ")
        node.change("gpu 6", call="*", answer="block").update()
        await operator.sees("TIMED-OUT")
        assert "%" not in operator.row("GPU 6")
        assert "ok" not in operator.row("GPU 6")
        assert "[3 Fabric]" in await operator.press("3")
