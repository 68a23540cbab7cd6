import asyncio
import os
import subprocess

import pytest

from nodevet.sim.drill import load_drill
from nodevet.tui.drills_app import DrillApp
from nodevet.tui.drills_run import DrillFeed
from tests.rig.agent import eventually
from tests.rig.command import NODEVET


class Trainee:
    def __init__(self, name, seed):
        self.drill, self.now = load_drill(name, seed), 1_750_000_000
        self.app = DrillApp(DrillFeed(self.drill, lambda: self.now), refresh_s=0.1)

    def sits(self, exercise, size=(80, 24)):
        async def run():
            async with self.app.run_test(size=size) as self.pilot:
                await self.app.settled()
                await exercise()

        asyncio.run(run())

    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def sees(self, words):
        for _ in range(400):
            if words in " ".join(self.screen().split()):
                assert "simulated" in self.screen()
                return self.screen()
            await asyncio.sleep(0.05)
        pytest.fail(f"{words!r} is not in:\n{self.screen()}")

    async def picks(self, choices, wanted):
        await self.pilot.press(*["down"] * list(choices).index(wanted), "enter")


def test_a_fault_unfolds_and_a_right_answer_brings_the_findings_out():
    you = Trainee("xid-fault", 0)
    lesson = you.drill.lesson

    async def exercise():
        assert "PASS" in await you.sees("about to have a problem")
        you.now += 30
        overview = await you.sees(f"Alert: {lesson.alert}")
        assert all(words in overview for words in ("FAIL", "hidden until you answer", "GPU 7"))
        for key in "234561":
            await you.pilot.press(key)
            await you.app.settled()
            assert not any(words in you.screen() for words in ("✖", "✔", "xid.fault", "reset-gpu"))
        await you.pilot.press("d")
        await you.sees(you.drill.question)
        await you.picks(you.drill.parts, lesson.part)
        await you.picks(you.drill.actions, lesson.action)
        assert (await you.sees(lesson.explanation)).count("Right:") == 2
        await you.pilot.press("escape")
        await you.sees(f"FAIL {lesson.part}: Xid 48")
        await you.pilot.press("4")
        await you.sees("OPEN")

    you.sits(exercise)


def test_an_early_wrong_answer_is_explained_and_cannot_be_changed():
    you = Trainee("nvlink-topology", 2)

    async def exercise():
        await you.pilot.press("d", "j", "enter")
        await you.sees("GPU 1. And the action")
        await you.pilot.press("escape")
        await you.sees("First, the part")
        await you.pilot.press("enter", "enter")
        assert (await you.sees("That is one end. GPU 2 lacks a link too")).count("Wrong:") == 2
        await you.pilot.press("enter")
        await you.sees("GPU 0 to GPU 2: 1 of 6 NVLinks down")
        await you.sees("The answer was: GPU 0 to GPU 2, reset-gpu")
        await you.pilot.press("d")
        await you.sees("nodevet drill nvlink-topology --seed 2")

    you.sits(exercise, (160, 50))


def test_the_raw_readings_follow_the_clock_and_the_rewind():
    you = Trainee("nvlink-topology", 3)

    async def exercise():
        await you.pilot.press("n", "pagedown")
        await you.sees("crc 840 (+0)")
        you.now += 24
        assert "…" not in await you.sees("crc 9259 (+4630)")
        await you.pilot.press("escape", "less_than_sign")
        await you.app.settled()
        await you.pilot.press("n", "pagedown")
        assert "GPU 3 link" not in await you.sees("crc 840 (+0)")

    you.sits(exercise)


def test_the_mouse_can_answer():
    you = Trainee("xid-fault", 2)

    async def exercise():
        column = next(row.find("d answer") for row in you.screen().splitlines() if "DRILL" in row)
        await you.pilot.click("#drill", offset=(column, 0))
        for question in ("First, the part", "And the action"):
            await you.sees(question)
            await you.pilot.click("OptionList", offset=(4, 0))
        await you.sees("Right: The part is GPU 0. Right: The action is restart-app.")

    you.sits(exercise)


@pytest.mark.system
@pytest.mark.parametrize("language", ["C.UTF-8", "C"])
def test_the_installed_command_in_a_real_terminal(tmp_path, language):
    def tmux(*words):
        command = ["tmux", "-u", "-f", os.devnull, "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def shown(words):
        def screen():
            return tmux("capture-pane", "-p")

        return eventually(lambda: words in (text := screen()) and text, screen)

    script = f"LC_ALL={language} {NODEVET} drill xid-fault --seed 2; echo exit $?; read line"
    tmux("new-session", "-d", "-x", "80", "-y", "24", script)
    try:
        for words, key in [
            ("1 Overview", "d"),
            ("First,", "Enter"),
            ("And the action", "Enter"),
            ("Right: The action", "q"),
        ]:
            assert shown(words).isascii() == (language == "C")
            tmux("send-keys", key)
        assert "nodevet drill xid-fault --seed 2" in shown("exit 0")
    finally:
        tmux("kill-server")
