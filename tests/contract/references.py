"""Makes the pages under docs/reference/."""

import json
import re
from importlib import resources
from itertools import groupby

from nodevet.model.metrics import METRICS
from nodevet.report.as_metrics_dcgm import DCGM_NAMES
from nodevet.report.as_metrics_names import NAMES
from nodevet.rules.rule_docs import rule_docs
from tests.contract import schemas
from tests.contract.measurements import measurement_names
from tests.contract.metrics import served_metrics
from tests.contract.settings import config_keys
from tests.contract.surface import man_page

_NOTICE = "<!-- Made from the code by scripts/update-contract. Do not edit. -->"


def pages():
    """The text of each, by its path under docs/."""
    made = {
        "reference/commands.md": _commands(),
        "reference/rules.md": _rules(),
        "reference/metrics.md": _metrics(),
        "reference/measurements.md": _measurements(),
        "reference/config.md": _config(),
        "schemas/README.md": _schemas(),
    }
    return {path: "\n\n".join([_NOTICE, *blocks]) + "\n" for path, blocks in made.items()}


def _prose(text):
    """Keeps <pci>, gdr.* and the like from being taken for markup."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = (re.sub(r"([<*\\]|\b_|_\b)", r"\\\1", part) for part in parts[::2])
    return "`".join(parts)


def _table(headings, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (headings, *rows)]
    lines = [f"| {line} |" for line in lines]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _codes(names):
    return ", ".join(f"`{name}`" for name in names)


def _link(heading, text):
    anchor = re.sub(r"[^\w-]", "", heading.replace(" ", "-"))
    return f"[`{text}`](#{anchor})"


def _spelt_one_way(usage):
    """typer's versions bracket a required argument and a choice differently."""
    usage = re.sub(r"^\[(.*)\](\.\.\.)?$", r"\1\2", usage) if "OPTIONS" not in usage else usage
    return re.sub(r"\{(\S+)\}|[<[]([\w-]+\|[a-z\d|-]+)[>\]]", lambda m: m[1] or m[2], usage)


def _commands():
    helps = {each.command_path: man_page()["described"](each) for each in man_page()["commands"]()}
    yield "# Commands"
    yield "Each command prints the same with `--help` or `-h`."
    rows = [
        (_link(path, path.removeprefix("nodevet ")), _prose(told.paragraphs[0][0]))
        for path, told in helps.items()
    ]
    yield _table(("Command", "What it does"), rows[1:])
    for path, (usage, paragraphs, parameters) in helps.items():
        yield f"## {path}"
        yield f"```\n{path} {_spelt_one_way(usage)}\n```"
        for text, verbatim in paragraphs:
            yield f"```\n{text}\n```" if verbatim else _prose(text)
        if rows := [(f"`{_spelt_one_way(term)}`", _prose(meaning)) for term, meaning in parameters]:
            yield _table(("Option or argument", "Meaning"), rows)


def _rules():
    docs = rule_docs()
    yield "# Rules"
    yield (
        "`nodevet explain RULE` prints the same. The severity and the action are the usual ones, "
        "and `<pci>` and `<device>` stand for the part at fault. "
        "[How rules judge](../rules.md) covers what they share."
    )
    rows = [(_link(r, r), d.severity.value, _prose(d.title)) for r, d in docs.items()]
    yield _table(("Rule", "Severity", "About"), rows)
    for area, rules in groupby(docs, key=lambda rule: rule.partition(".")[0]):
        yield f"## {area}"
        for rule in rules:
            doc = docs[rule]
            yield f"### {rule}"
            yield f"**{_prose(doc.title)}** ({doc.severity.value}). {_prose(doc.meaning)}"
            facts = {
                "At fault": _prose(doc.blame),
                "Confirm": _codes(doc.confirm),
                f"Action, `{doc.action.value}`": _prose(doc.advice),
                "Clears": _prose(doc.clears),
            }
            yield "\n".join(f"- {name}: {text}" for name, text in facts.items() if text)


def _metrics():
    served = served_metrics()
    ours = {name: each for name, each in served.items() if name.startswith("nodevet_")}
    theirs = {name: each for name, each in served.items() if name not in ours}
    yield "# Metrics"
    yield "## Prometheus"
    yield (
        "[The agent serves these](../prometheus.md) at `/metrics`. A reading that could not be "
        "taken has no series, and a label with no value is left out. Those of a simulated node "
        'also have the label `simulated="true"`.'
    )
    rows = [(f"`{n}`", m.kind, _codes(m.labels), _prose(m.meaning)) for n, m in ours.items()]
    yield _table(("Metric", "Type", "Labels", "Meaning"), rows)
    yield "## dcgm-exporter's names"
    shared = set.intersection(*(set(each.labels) for each in theirs.values()))
    yield f"With `dcgm_names = true`. Each has the labels {_codes(sorted(shared))}."
    rows = [
        (f"`{n}`", m.kind, _codes(sorted(set(m.labels) - shared)), _prose(m.meaning))
        for n, m in theirs.items()
    ]
    yield _table(("Metric", "Type", "More labels", "Meaning"), rows)
    yield "## Recorded metrics"
    yield "`nodevet history` and [the database](../database.md) use these names and units."
    rows = [
        (f"`{name}`", metric.kind, metric.unit, _prose(metric.meaning), _codes(_served_as(name)))
        for name, metric in METRICS.items()
    ]
    yield _table(("Metric", "Type", "Unit", "Meaning", "Served as"), rows)


def _served_as(metric):
    if metric in NAMES:
        yield f"nodevet_{NAMES[metric].name}"
    if metric in DCGM_NAMES:
        yield f"DCGM_FI_DEV_{DCGM_NAMES[metric]}"


def _measurements():
    yield "# Measurements"
    yield (
        "The names of the figures that [probes](../probes.md) give, as keys of `measurements` in "
        "the JSON and as `name` in the database. One with `latency` in it is in seconds, the "
        "storage probe's `random_read` is in reads a second, and the rest are in bytes a second. "
        "nvbandwidth's other test cases keep that tool's own names."
    )
    rows = [(tool, _codes(names)) for tool, names in measurement_names().items()]
    yield _table(("Measured by", "Names"), rows)


def _threshold_comments():
    """A comment explains the keys from it to the next comment."""
    text = resources.files("nodevet.rules").joinpath("thresholds.toml").read_text()
    for comment, lines in re.findall(r"((?:^#.*\n)+)((?:^\w.*\n)+)", text, re.MULTILINE):
        names = re.findall(r"^\w+", lines, re.MULTILINE)
        yield names, " ".join(line.lstrip("# ") for line in comment.splitlines())


def _config():
    def default(key):
        return "" if key.default in (None, "", ()) else f"`{json.dumps(key.default)}`"

    def takes(key):
        return ", ".join(f"`{word}`" if word.startswith('"') else word for word in key.takes)

    keys = {key.path: key for key in config_keys()}
    yield "# Config keys"
    yield (
        "[Configuration](../config.md) says what the keys mean, or names the page that does. "
        "`*` stands for a rule id, a code or a name of your own."
    )
    others = [key for path, key in keys.items() if not path.startswith("thresholds.")]
    yield _table(
        ("Key", "Takes", "Default"), [(f"`{k.path}`", takes(k), default(k)) for k in others]
    )
    yield "## Thresholds"
    yield "Each goes under `[thresholds]`."
    rows = [
        (_codes(names), ", ".join(default(keys[f"thresholds.{n}"]) for n in names), _prose(comment))
        for names, comment in _threshold_comments()
    ]
    yield _table(("Key", "Default", "Meaning"), rows)


def _schemas():
    yield "# JSON Schemas"
    yield (
        "One for each JSON document that nodevet prints with `--json`, or sends. Each is in draft "
        "2020-12, describes every key, and needs no other file. "
        "[Compatibility](../compatibility.md) says how they may grow."
    )
    rows = [
        (f"[{name}.json]({name}.json)", shape["_printed_by"], _prose(shape["_about"]))
        for name, shape in schemas.documents().items()
    ]
    yield _table(("Schema", "From", "Holds"), rows)
