"""All that a program may rely on, one line each, as the code has it now."""

import runpy
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import nodevet
from nodevet.agent.store.schema import VIEWS, migrate
from nodevet.agent.tell.notice import Notice, as_fields
from nodevet.cli.exits import Format, exit_code, usage_exit_code
from nodevet.model.findings import Verdict
from nodevet.model.metrics import METRICS
from nodevet.report.as_history import _COLUMNS as CSV_COLUMNS
from nodevet.rules.data import packaged_names
from nodevet.rules.rule_docs import rule_docs
from tests.agent.tell.tools import incident
from tests.contract import schemas
from tests.contract.measurements import measurement_names
from tests.contract.metrics import served_metrics
from tests.contract.settings import baseline_keys, config_keys

PROJECT = Path(__file__).parents[2]
FROZEN = Path(__file__).with_name("frozen.txt")
HEADING = "# What programs may rely on. scripts/update-contract adds lines. Never remove one.\n"


@cache
def man_page():
    """The man page's walk over the commands. packaging/ cannot be imported by name."""
    return runpy.run_path(str(PROJECT / "packaging/native/manual.py"))


def frozen():
    lines = FROZEN.read_text().splitlines() if FROZEN.exists() else ()
    return {line for line in lines if line and not line.startswith("#")}


def current():
    parts = (_command_line, _exit_codes, _settings, _json, _metrics, _views, _names)
    return {line for part in parts for line in part()}


def _command_line():
    for context in man_page()["commands"]():
        path = context.command_path
        yield f"command: {path}"
        arguments = [each for each in context.command.params if each.param_type_name == "argument"]
        for number, each in enumerate(arguments, 1):
            yield f"argument: {path} {number}"
            yield from [f"argument: {path} {number} may be repeated"] * (each.nargs == -1)
            yield from [f"argument: {path} {number} may be left out"] * (not each.required)
        for each in context.command.get_params(context):
            if each in arguments:
                continue
            for flag in (*each.opts, *each.secondary_opts):
                yield f"flag: {path} {flag}{'' if each.is_flag or each.count else ' VALUE'}"
                yield from [f"flag: {path} {flag} may be repeated"] * each.multiple
                for choice in getattr(each.type, "choices", ()):
                    yield f"flag value: {path} {flag} {getattr(choice, 'value', choice)}"


def _exit_codes():
    for output in Format:
        yield f"exit code: {output.value} usage {usage_exit_code(output.value)}"
        for verdict in Verdict:
            yield f"exit code: {output.value} {verdict.value} {exit_code(verdict, output)}"
        yield f"exit code: {output.value} strict warn {exit_code(Verdict.WARN, output, True)}"


def _settings():
    for file, keys in (("config", config_keys()), ("baseline", baseline_keys())):
        yield from (f"{file} key: {key.path} = {each}" for key in keys for each in key.takes)


def _json():
    for name in schemas.documents():
        yield from (f"json key: {name} {path}" for path in schemas.key_paths(name))
    for name, values in schemas.GROWING.items():
        yield from (f"json value: {name} {value}" for value in values)
    for name, values in schemas.CLOSED.items():  # On one line, so that they cannot grow either.
        yield f"json values: {name} {' '.join(sorted(values))}"
    yield f"json version: {schemas.SCHEMA}"


def _metrics():
    for name, served in served_metrics().items():
        yield f"metric: {name} {served.kind}"
        yield from (f"metric label: {name} {label}" for label in served.labels)
    for name, metric in METRICS.items():
        yield f"recorded metric: {name} {metric.kind} {metric.unit}".rstrip()


def _views():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        migrate(connection)
        for view in VIEWS:
            columns = connection.execute(f"select * from {view}").description
            yield from (f"view column: {view}.{column[0]}" for column in columns)


def _names():
    notice = Notice(id="", time=0, event="opened", incident=incident(), host=None, simulated=True)
    yield from (f"hook variable: {name}" for name in as_fields(notice))
    yield from (f"csv column: {number} {name}" for number, name in enumerate(CSV_COLUMNS, 1))
    yield from (f"rule: {rule}" for rule in rule_docs())
    yield from (f"platform: {name}" for name in packaged_names("platforms"))
    yield from (f"measurement: {n}" for names in measurement_names().values() for n in names)
    yield from (f"python: nodevet.{name}" for name in nodevet.__all__ if hasattr(nodevet, name))
