"""Prints nodevet(1), made from the command line's own help. It runs in nodevet's Python.

The command reference and the frozen list of flags are made with `commands` and `described` too.
"""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import typer

from nodevet import __version__
from nodevet.cli.app import build_app

_FILES = {
    "/etc/nodevet/config.toml": "The config. nodevet needs none.",
    "/var/lib/nodevet/": "The agent's database of readings and incidents.",
    "/usr/share/nodevet/": "Files for Slurm, NHC, Prometheus, Grafana and node-problem-detector.",
    "/usr/share/doc/nodevet/": "The full manual, in Markdown.",
}


class Help(NamedTuple):
    usage: str  # What follows the command's name.
    paragraphs: list[tuple[str, bool]]  # Each with whether its lines must stay as they are.
    parameters: list[tuple[str, str]]


def commands() -> Iterator[Any]:
    """The context of nodevet itself, then of each command, in the order of the help."""
    top = typer.main.get_command(build_app())
    return _from(top.context_class(top, info_name="nodevet", **top.context_settings))


def _from(parent: Any) -> Iterator[Any]:
    yield parent
    for name, command in getattr(parent.command, "commands", {}).items():
        if not command.hidden:
            yield from _from(command.context_class(command, info_name=name, parent=parent))


def described(context: Any) -> Help:
    command = context.command
    paragraphs = inspect.cleandoc(command.help or "").partition("\f")[0].split("\n\n")
    records = (parameter.get_help_record(context) for parameter in command.params)
    return Help(
        " ".join(command.collect_usage_pieces(context)),
        # \b is the help's mark for lines that must not be wrapped.
        [(p[2:], True) if p.startswith("\b") else (" ".join(p.split()), False) for p in paragraphs],
        [record for record in records if record],
    )


def manual() -> Iterator[str]:
    top, *others = commands()
    yield f'.TH NODEVET 1 "" "nodevet {__version__}" "User Commands"\n.nh\n.ad l'
    yield ".SH NAME\nnodevet \\- tell whether a GPU server is fit for the next job"
    yield ".SH SYNOPSIS"
    yield from _body(top)
    yield ".SH COMMANDS"
    for context in others:
        yield f'.SS "{_escaped(context.command_path)}"'
        yield from _body(context)
    yield ".SH FILES"
    for path, meaning in _FILES.items():
        yield _entry(path, meaning)
    yield ".SH SEE ALSO\n.BR nvidia\\-smi (1),\n.BR systemctl (1)"


def _body(context: Any) -> Iterator[str]:
    usage, paragraphs, parameters = described(context)
    yield f"\\fB{_escaped(context.command_path)}\\fR {_escaped(usage)}"
    for text, verbatim in paragraphs:
        yield f".PP\n.nf\n{_escaped(text)}\n.fi" if verbatim else f".PP\n{_escaped(text)}"
    for record in parameters:
        yield _entry(*record)


def _entry(term: str, meaning: str) -> str:
    return f".TP\n\\fB{_escaped(term)}\\fR\n{_escaped(' '.join(meaning.split()))}"


def _escaped(text: str) -> str:
    for plain, roff in (
        ("\\", "\\e"),
        ("-", "\\-"),
        ("'", "\\(aq"),
        ("~", "\\(ti"),
        ('"', "\\(dq"),
    ):
        text = text.replace(plain, roff)
    text = "".join(each if each.isascii() else f"\\[u{ord(each):04X}]" for each in text)
    return "\n".join(f"\\&{line}" for line in text.split("\n"))  # A leading dot is no request.


if __name__ == "__main__":
    print("\n".join(manual()))
