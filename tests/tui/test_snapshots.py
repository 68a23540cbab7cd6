"""Every screen as text. NODEVET_UPDATE_SCREENS=1 writes them anew: read the difference."""

import os
from pathlib import Path

import pytest

from nodevet.tui.ink import Command
from nodevet.tui.keys import SCREENS
from tests.tui.driving import dashboard, piloted
from tests.tui.nodes import Story, lost_gpu

NODES = {
    "1-gpu": lambda: Story("desktop", gpus=1),
    "4-gpus": lambda: Story("hgx-h100-4"),
    "8-gpus": Story,
    "16-gpus": lambda: Story("dgx-2"),
    "no-gpu": lambda: Story("desktop", gpus=0),
    "lost-gpu": lost_gpu,
}


@pytest.mark.parametrize("size", [(80, 24), (160, 50)], ids=["80x24", "160x50"])
@pytest.mark.parametrize("name", NODES)
@piloted
async def test_every_screen(name, size):
    screens = []
    async with dashboard(NODES[name](), size) as operator:
        for number, title in enumerate(SCREENS):
            operator.app.obey(Command("screen", number))
            await operator.app.settled()
            assert [strip.cell_length for strip in operator.strips] == [size[0]] * size[1]
            screens.append(f"=== {title}\n{operator.text}\n")
    path = Path(__file__).with_name("screens") / f"{name}-{size[0]}x{size[1]}.txt"
    if os.environ.get("NODEVET_UPDATE_SCREENS"):
        path.write_text("".join(screens), encoding="utf-8")
    assert "".join(screens) == path.read_text(encoding="utf-8")
