"""Reads text as `nodevet check FILE` does, without starting the command."""

from io import BytesIO
from pathlib import Path

from nodevet.checks.engine import judge
from nodevet.evidence.merge import merge
from nodevet.evidence.stream import read_stream
from nodevet.model.findings import Severity
from nodevet.model.reading import Missing
from nodevet.rules.settings import Settings

SAMPLES = Path(__file__).with_name("samples")
MIB = 1 << 20


def sample(name):
    return (SAMPLES / name).read_text()


def edited(name, old, new):
    """The sample with the last `old` replaced, which is on its last device."""
    before, found, after = sample(name).rpartition(old)
    assert found, old
    return before + new + after


def snapshot(text):
    [only] = merge(read_stream(BytesIO(text.encode()), "saved", None))
    return only


def verdict(text):
    return judge(snapshot(text), Settings()).verdict.value


def problems(text):
    findings = judge(snapshot(text), Settings()).findings
    return [(f.rule, f.subject.device) for f in findings if f.severity is not Severity.INFO]


def told(part):
    """The readings that have a value."""
    names = set(part.__struct_fields__) - {"source", "cites"}
    readings = {name: getattr(part, name) for name in names}
    return {k: v for k, v in readings.items() if v is not None and not isinstance(v, Missing)}


def cited(text, part, field):
    """The line that a reading cites, with its spaces collapsed."""
    name, number = part.cite(field).split(":")
    assert name == "saved"
    return " ".join(text.split("\n")[int(number) - 1].split())
