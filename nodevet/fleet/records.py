"""What is kept of each report. Nodes share like values, which keeps a large fleet small."""

from enum import Enum

from msgspec import Struct

from nodevet.model.findings import Severity, Verdict

Parts = tuple[tuple[str, str], ...]  # One aspect's value on each part.


class Found(Struct, frozen=True, gc=False):
    """A finding, less its evidence."""

    rule: str
    severity: Severity
    device: str
    summary: str
    action: str
    advice: str


class Quantity(Struct, frozen=True, gc=False):
    """Figures can be compared only if all of this agrees."""

    probe: str
    tool: str
    name: str
    unit: str
    setup: Parts = ()


class Figure(Struct, frozen=True, gc=False):
    value: float
    device: str


class NodeReport(Struct, frozen=True, kw_only=True):
    node: str
    source: str
    verdict: Verdict
    host: str | None = None  # What the node calls itself.
    schema: int = 1
    time: float | None = None
    simulated: bool = False
    findings: tuple[Found, ...] = ()
    gaps: Parts = ()  # Each rule that was not checked, and why.
    why_unknown: str = ""
    rules: frozenset[str] | None = None  # Those that ran, if the report tells.
    probes: frozenset[str] = frozenset()
    product: str | None = None
    gpu_model: str | None = None
    configuration: dict[str, Parts] = {}
    configured: bool = False  # Otherwise the configuration is only what the inventory tells.
    figures: dict[Quantity, Figure] = {}  # The node's worst of each.


class Lapse(Enum):
    """Why a node or a file gave no verdict."""

    UNREACHABLE = "unreachable"
    TIMED_OUT = "timed-out"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    UNJUDGED = "unjudged"
    OLD = "old"


class Failure(Struct, frozen=True, kw_only=True):
    node: str
    source: str
    lapse: Lapse
    reason: str
    guessed: bool = False  # The name is only the file's, and may be no node's.
    aside: bool = False  # A command's error stream, which matters only if there is no report.


class Remark(Struct, frozen=True):
    """Worth listing, but no reason to doubt a verdict."""

    kind: str
    text: str
    name: str  # Of a node, or of a file.


Entry = NodeReport | Failure | Remark
