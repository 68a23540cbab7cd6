"""Prints nodevet(1), made from the command line's own help. It runs in nodevet's Python."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from nodevet import __version__
from nodevet.cli.app import build_app

_FILES = {
    "/etc/nodevet/config.toml": "The config. nodevet needs none.",
    "/var/lib/nodevet/": "The agent's database of readings and incidents.",
    "/usr/share/nodevet/": "Files for Slurm, NHC, Prometheus, Grafana and node-problem-detector.",
    "/usr/share/doc/nodevet/": "The full manual, in Markdown.",
}


def manual() -> Iterator[str]:
    top = typer.main.get_command(build_app())
    context = top.context_class(top, info_name="nodevet")
    yield f'.TH NODEVET 1 "" "nodevet {__version__}" "User Commands"\n.nh\n.ad l'
    yield ".SH NAME\nnodevet \\- tell whether a GPU server is fit for the next job"
    yield ".SH SYNOPSIS"
    yield from _body(context)
    yield ".SH COMMANDS"
    yield from _commands(context)
    yield ".SH FILES"
    for path, meaning in _FILES.items():
        yield _entry(path, meaning)
    yield ".SH SEE ALSO\n.BR nvidia\\-smi (1),\n.BR systemctl (1)"


def _commands(parent: Any) -> Iterator[str]:
    for name, command in getattr(parent.command, "commands", {}).items():
        if not command.hidden:
            context = command.context_class(command, info_name=name, parent=parent)
            yield f'.SS "{_escaped(context.command_path)}"'
            yield from _body(context)
            yield from _commands(context)


def _body(context: Any) -> Iterator[str]:
    command = context.command
    usage = " ".join(command.collect_usage_pieces(context))
    yield f"\\fB{_escaped(context.command_path)}\\fR {_escaped(usage)}"
    for paragraph in inspect.cleandoc(command.help or "").partition("\f")[0].split("\n\n"):
        if paragraph.startswith("\b"):  # The help's mark for lines that must not be wrapped.
            yield f".PP\n.nf\n{_escaped(paragraph[2:])}\n.fi"
        else:
            yield f".PP\n{_escaped(' '.join(paragraph.split()))}"
    for parameter in command.params:
        if record := parameter.get_help_record(context):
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
