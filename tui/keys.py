"""Every key. The bindings, the footer, the help and the palette are all made from this."""

from typing import NamedTuple

from nodevet.tui.ink import Command

SCREENS = ("Overview", "Topology", "Fabric", "Incidents", "Device", "Processes")
_FAR = 10**6


class Key(NamedTuple):
    names: str  # As Textual knows them.
    shown: str
    command: Command
    help: str


GROUPS = {
    "Screens": (
        *(
            Key(str(n + 1), str(n + 1), Command("screen", n), name)
            for n, name in enumerate(SCREENS)
        ),
        Key("tab", "tab", Command("turn", 1), "Next screen"),
        Key("shift+tab", "shift+tab", Command("turn", -1), "Previous screen"),
        Key("x", "x", Command("theme"), "Light or dark"),
        Key("question_mark", "?", Command("help"), "Help"),
        Key("q", "q", Command("quit"), "Quit"),
    ),
    "Rewind": (
        Key("space", "space", Command("pause"), "Pause, or return to now"),
        Key("comma", ",", Command("step", -1), "Back a second"),
        Key("full_stop", ".", Command("step", 1), "Forward a second"),
        Key("less_than_sign", "<", Command("step", -60), "Back a minute"),
        Key("greater_than_sign", ">", Command("step", 60), "Forward a minute"),
        Key("left_square_bracket", "[", Command("jump", -1), "Previous incident"),
        Key("right_square_bracket", "]", Command("jump", 1), "Next incident"),
        Key("t", "t", Command("ask-time"), "Go to a time"),
        Key("l", "l", Command("live"), "Return to now"),
    ),
    "Moving": (
        Key("up,k", "↑", Command("move", -1), "Up"),
        Key("down,j", "↓", Command("move", 1), "Down"),
        Key("left", "←", Command("side", -1), "Previous device or column"),
        Key("right", "→", Command("side", 1), "Next device or column"),
        Key("pageup", "pgup", Command("page", -1), "Up a page"),
        Key("pagedown", "pgdn", Command("page", 1), "Down a page"),
        Key("home", "home", Command("move", -_FAR), "To the top"),
        Key("end", "end", Command("move", _FAR), "To the bottom"),
        Key("enter", "enter", Command("choose"), "Open, or pick"),
        Key("escape", "esc", Command("back"), "Back, or clear"),
    ),
    "On some screens": (
        Key("slash", "/", Command("filter"), "Filter the incidents"),
        Key("a", "a", Command("ack"), "Acknowledge the incident"),
        Key("c", "c", Command("copy"), "Copy it for a ticket"),
        Key("r", "r", Command("revisit"), "Rewind to it"),
        Key("m", "m", Command("mode"), "Next map, kinds or charts"),
        Key("plus,equals_sign", "+", Command("range", 1), "Chart a longer range"),
        Key("minus", "-", Command("range", -1), "Chart a shorter range"),
    ),
}
KEYS = tuple(key for group in GROUPS.values() for key in group)


def keys_for(command: str) -> list[Key]:
    return [key for key in KEYS if key.command.name == command][:2]
