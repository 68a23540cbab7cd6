"""Runs a command on saved evidence in this process, which spares each case its start-up."""

import time
from subprocess import CompletedProcess
from types import SimpleNamespace

from typer.testing import CliRunner

from nodevet.cli.app import build_app
from tests.rig.command import Checked


def run(*arguments):
    words, context = list(map(str, arguments)), SimpleNamespace(started=time.monotonic())
    result = CliRunner().invoke(build_app(words), words, obj=context, catch_exceptions=False)
    return CompletedProcess(words, result.exit_code, result.stdout, result.output)


def check(evidence, *arguments):
    return Checked(run("check", "--json", evidence, *arguments))
