"""Draws the dashboard on the simulated demo node, for the README.

python scripts/screenshot.py [FILE] [--size 144x46] [--keys "2 enter"]
"""

import argparse
import asyncio
import os
import re
import time
from pathlib import Path

from nodevet.tui.app import Dashboard
from nodevet.tui.drills_feed import demo_feed

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.svg"
NOON = 1_767_268_800  # A fixed moment, so that the picture changes only when the dashboard does.


async def picture(size: tuple[int, int], keys: list[str]) -> str:
    app = Dashboard(lambda: demo_feed(clock=lambda: NOON))
    async with app.run_test(size=size) as pilot:
        await app.settled()
        for key in keys:
            await pilot.press(key)
            await app.settled()
        await pilot.pause()
        svg = app.export_screenshot(title="nodevet top --demo", simplify=True)
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)  # It would fetch a font.
    return svg.replace("Fira Code,", "DejaVu Sans Mono, Menlo, Consolas,")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=PICTURE)
    parser.add_argument("--size", default="144x46")
    parser.add_argument("--keys", default="")
    arguments = parser.parse_args()
    os.environ["TZ"] = "UTC"
    time.tzset()
    width, height = map(int, arguments.size.split("x"))
    arguments.file.write_text(asyncio.run(picture((width, height), arguments.keys.split())))


if __name__ == "__main__":
    main()
