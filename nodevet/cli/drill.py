"""nodevet drill"""

import io
import select
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from nodevet.cli import console
from nodevet.model.errors import InputError

if TYPE_CHECKING:
    from nodevet.sim.drill import Drill
    from nodevet.tui.drills_quiz import Answer
    from nodevet.tui.drills_run import DrillFeed

T = TypeVar("T")
_RANDOM_SEEDS = 10_000
_LONGEST_ANSWER = 1000
_UNDELIVERED = 1
_SIGNAL_WAIT_S = 0.2


def drill(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="A built-in drill, or a drill file of your own."),
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="List the built-in drills.")] = False,
    seed: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, max=2**32, help="Picks the fault and the part. Random by default."
        ),
    ] = None,
    text: Annotated[
        bool, typer.Option("--text", help="Print the evidence, as happens without a terminal.")
    ] = False,
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="CONFIG",
            help="Send the incidents to this config's webhook and command, marked simulated.",
        ),
    ] = None,
) -> None:
    """Practise on a simulated node: a fault unfolds, and you name the part and the action.

    It reads nothing of this machine, and opens no database. Without a terminal, it reads the
    part and the action as two lines of standard input.

    Exits 0 whatever the answer, 1 if a notice was not delivered, and 2 on wrong usage.
    """
    if listing and name is not None:
        raise InputError("give NAME or --list, not both")
    if name is None:
        if seed is not None or notify is not None:
            raise InputError("name the drill to run", help="nodevet drill --list shows them")
        _list()
        return
    from random import randrange

    from nodevet.sim.drill import load_drill

    if seed is None:  # A test of alerts needs a fault that fails the node, as the first does.
        seed = randrange(_RANDOM_SEEDS) if notify is None else 0
    on_screen = not text and _has_terminal()
    _run(load_drill(name, seed), on_screen, notify)


def _has_terminal() -> bool:
    from nodevet.tui.launch import require_terminal

    try:
        require_terminal()
    except InputError:
        return False
    return True


def _list() -> None:
    from nodevet.sim.drill import drill_names, load_drill

    page, width = console.new_page(), max(map(len, drill_names())) + 2
    for name in drill_names():
        each = load_drill(name, 0)
        page.line(f"{each.title} ({each.variants} faults)", name.ljust(width), style="heading")
    page.gap()
    page.line("Each runs on a simulated node. Start one with: nodevet drill NAME")
    console.show(page)


def _run(chosen: "Drill", on_screen: bool, notify: str | None) -> None:
    from nodevet.tui.drills_run import DrillFeed

    # In print the fault has already unfolded, so that no notice is dated in the future.
    feed = DrillFeed(chosen, started_s_ago=0 if on_screen else chosen.unfolded_s)
    play = _on_screen if on_screen else _in_text
    if notify is None:
        play(feed)
        return
    from nodevet.tui.drills_alerts import Alerts

    alerts = Alerts(notify, chosen.scenario.node.hostname)
    feed.replay.on_change = alerts.take
    for stop in (signal.SIGTERM, signal.SIGHUP):  # The incident must be closed even so.
        signal.signal(stop, signal.default_int_handler)
    try:
        play(feed)
    finally:
        feed.close()
        for outcome in alerts.finish():
            console.tell(outcome)
    raise typer.Exit(_UNDELIVERED if alerts.undelivered else 0)


def _on_screen(feed: "DrillFeed") -> None:
    from nodevet.cli.times import parse_time
    from nodevet.tui.drills_app import DrillApp
    from nodevet.tui.drills_quiz import again
    from nodevet.tui.launch import run

    run(DrillApp(feed, parse_time=lambda text, now: parse_time(text, now, "go to")))
    console.show(f"That node was simulated. To meet the same fault again:\n  {again(feed.drill)}")


def _in_text(feed: "DrillFeed") -> None:
    from msgspec.structs import replace

    from nodevet.report.as_text import write_report
    from nodevet.report.page import name_range
    from nodevet.tui.drills_evidence import write_evidence
    from nodevet.tui.drills_quiz import again, debrief

    chosen, page = feed.drill, console.new_page()
    feed.reveal()
    report = feed.frame().report
    page.line(chosen.title, f"Drill {chosen.name} (simulated): ", "  ", "heading")
    page.gap()
    page.line(chosen.lesson.alert, "Alert: ", style="warn")
    write_evidence(page, feed.replay.node, chosen.unfolded_s)
    page.gap()
    page.line(chosen.question, "Question: ", style="heading")
    page.line(name_range(chosen.parts, len(chosen.parts)), "  parts:   ")
    page.line(", ".join(action.value for action in chosen.actions), "  actions: ")
    console.show(f"{page}\n")

    page = console.new_page()
    for remark in debrief(chosen, _read_answer(chosen)):
        page.line(remark.text, f"{remark.label + ':':8}", style=remark.style)
    page.gap()
    page.line("", "What nodevet check says of this node:", style="heading")
    write_report(page, replace(report, not_checked=()))
    page.gap()
    page.unwrapped(again(chosen), "To meet the same fault again: ")
    console.show(page)


def _read_answer(chosen: "Drill") -> "Answer | None":
    from nodevet.tui.drills_quiz import Answer, understand_action, understand_part

    part = _ask("part", lambda words: understand_part(chosen, words))
    if part is None:
        return None
    action = _ask("action", lambda words: understand_action(chosen, words))
    if action is None:
        raise InputError("the part was given, but no action", help="give it on a second line")
    return Answer(part, action)


def _ask(what: str, understand: Callable[[str], T]) -> T | None:
    """None at the end of the input. A person is asked again, and a script gets an error."""
    while sys.stdin is not None:
        if person := sys.stdin.isatty():
            print(f"{what}? ", end="", file=sys.stderr, flush=True)
        if not (line := _next_line(sys.stdin.fileno())):
            break
        try:
            if words := line.decode("utf-8-sig", "replace").strip():
                return understand(words)
        except InputError as error:
            if not person:
                raise
            console.tell(f"{error}; {error.help}")
    return None


def _next_line(descriptor: int) -> bytes:
    # A signal that lands on another thread, or just before a read, does not end that read.
    while not select.select([descriptor], [], [], _SIGNAL_WAIT_S)[0]:
        pass
    # Unbuffered, so that the next line stays where select can see it.
    with io.FileIO(descriptor, closefd=False) as stream:
        return stream.readline(_LONGEST_ANSWER)
