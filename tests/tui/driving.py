"""Drives the real application through Textual's Pilot."""

import asyncio
import contextlib
import functools
import os
import time
from unittest import mock

from nodevet.cli.times import parse_time
from nodevet.tui.app import Dashboard
from nodevet.tui.canvas import Canvas


def piloted(test):
    """Runs an async test, in UTC and in colour."""

    @functools.wraps(test)
    def run(*arguments, **named):
        try:
            with mock.patch.dict(os.environ, TZ="UTC"):
                os.environ.pop("NO_COLOR", None)
                time.tzset()
                asyncio.run(test(*arguments, **named))
        finally:
            time.tzset()

    return run


class Operator:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def strips(self):
        """As Textual has painted them, so a line that was not repainted shows."""
        canvases = self.app.screen_stack[0].query(Canvas)
        return [strip for each in canvases for strip in each.render_lines(each.size.region)]

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.strips]

    @property
    def text(self):
        return "\n".join(self.lines)

    def row(self, label):
        """The words of the first line below the tabs that starts so."""
        rows = (" ".join(line[1:].split()) for line in self.lines[3:])
        return next((row for row in rows if row.startswith(label)), "")

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.app.settled()
        return self.text

    async def enter(self, text):
        """Into the prompt."""
        await self.pilot.pause()
        self.app.screen.query_one("Input").value = text
        await self.pilot.press("enter")
        await self.pilot.pause()
        await self.app.settled()
        return self.text

    async def click(self, text, after=0):
        y, line = next((y, x) for y, x in enumerate(self.lines) if y >= after and text in x)
        await self.pilot.click(offset=(line.index(text), y))
        await self.pilot.pause()
        await self.app.settled()
        return self.text

    async def sees(self, text, patience_s=20):
        deadline = time.monotonic() + patience_s
        while text not in self.text:
            assert time.monotonic() < deadline, f"{text!r} never appeared in:\n{self.text}"
            await asyncio.sleep(0.03)
        return self.text


@contextlib.asynccontextmanager
async def dashboard(feed, size=(80, 24), refresh_s=0.1):
    app = Dashboard(lambda: feed, refresh_s, lambda text, now: parse_time(text, now, "go to"))
    async with app.run_test(size=size) as pilot:
        await app.settled()
        yield Operator(app, pilot)
