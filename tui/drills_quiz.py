"""Understands an answer, marks it and explains it."""

import re
from typing import NamedTuple

from nodevet.model.errors import InputError, nearest_spelling
from nodevet.model.findings import Action
from nodevet.model.pci import pci_address
from nodevet.sim.drill import Drill


class Answer(NamedTuple):
    part: str
    action: Action


class Remark(NamedTuple):
    label: str
    text: str
    style: str  # As in nodevet.report.page.


def _plain(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.lower())


def understand_part(drill: Drill, text: str) -> str:
    """GPU 3 may be gpu3, 3 or its PCI address, and a link between two GPUs may be 2-1."""
    words = text.strip().lower()
    if address := pci_address(words.removeprefix("nvswitch")):
        words = next((part for part, pci in drill.parts.items() if pci == address), words)
    elif re.fullmatch(r"(?:gpus?|to|and|[0-9]{1,3}\b|[0-9]{1,3}(?=[a-z])|[\s,-])+", words[:40]):
        words = " to ".join(f"GPU {n}" for n in sorted(map(int, re.findall("[0-9]+", words[:40]))))
    if match := [part for part in drill.parts if _plain(part) == _plain(words)]:
        return match[0]
    raise InputError(
        f"{text.strip()[:60]!r} is not one of the parts", help="name one of those listed"
    )


def understand_action(drill: Drill, text: str) -> Action:
    """The start of a name will do, if only one starts so."""
    words = _plain(text)
    matches = [each for each in drill.actions if words and _plain(each.value).startswith(words)]
    if len(matches) == 1:
        return matches[0]
    names = [each.value for each in matches or drill.actions]
    hint = f"say which: {', '.join(names)}" if matches else nearest_spelling(text[:60], names)
    raise InputError(f"{text.strip()[:60]!r} is not one of the actions", help=hint)


def debrief(drill: Drill, answer: Answer | None) -> list[Remark]:
    lesson = drill.lesson
    why = Remark("Why", lesson.explanation, "heading")
    if answer is None:
        return [Remark("Answer", f"{lesson.part}, {lesson.action.value}.", "heading"), why]

    def marked(what: str, given: str, right: str, otherwise: str = "") -> Remark:
        if given == right:
            return Remark("Right", f"The {what} is {right}.", "pass")
        reason = lesson.wrong.get(given, otherwise)
        return Remark("Wrong", f"The {what} is {right}, not {given}. {reason}".rstrip(), "fail")

    return [
        marked("part", answer.part, lesson.part),
        marked("action", answer.action.value, lesson.action.value, drill.actions[answer.action]),
        why,
    ]


def again(drill: Drill) -> str:
    from shlex import quote

    return f"nodevet drill {quote(drill.name)} --seed {drill.seed}"
