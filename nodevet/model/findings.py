"""What the checks conclude."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from nodevet.model.load import Load
from nodevet.model.probes import ProbeRun
from nodevet.model.snapshot import Input


class Severity(Enum):
    INFO = "info"
    WARN = "warn"
    FAIL = "fail"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class Verdict(Enum):
    """From best to worst."""

    PASS = "pass"
    WARN = "warn"
    UNKNOWN = "unknown"
    FAIL = "fail"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Action(Enum):
    """From least to most drastic."""

    NONE = "none"
    WATCH = "watch"
    RESTART_APP = "restart-app"
    CONFIGURE = "configure"
    FREE_DISK = "free-disk"
    RESTART_SERVICE = "restart-service"
    RESET_GPU = "reset-gpu"
    RELOAD_DRIVER = "reload-driver"
    REBOOT = "reboot"
    CHECK_FABRIC = "check-fabric"
    CHECK_CABLE = "check-cable"
    CHECK_COOLING = "check-cooling"
    CHECK_POWER = "check-power"
    RESEAT = "reseat"
    SERVICE = "service"
    REPLACE_GPU = "replace-gpu"

    @property
    def rank(self) -> int:
        return list(Action).index(self)

    @property
    def needs_technician(self) -> bool:
        """Whether the fault outlives a reset or a reboot."""
        return self.rank > Action.REBOOT.rank


class Status(Enum):
    PASS = "pass"
    FINDING = "finding"
    NOT_APPLICABLE = "not-applicable"
    NOT_CHECKED = "not-checked"


class Evidence(Struct, frozen=True):
    what: str
    seen: str
    expected: str | None = None
    source: str = ""


class Subject(Struct, frozen=True):
    """The part that a finding blames."""

    device: str
    pci: str | None = None
    detail: str = ""  # Model, serial number and slot, as far as they are known.


class Finding(Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    subject: Subject
    summary: str
    evidence: tuple[Evidence, ...]
    action: Action
    advice: str
    note: str = ""
    host: str | None = None
    related: "tuple[Finding, ...]" = ()  # What this fault caused, or else shares its part with.


class NotChecked(Struct, frozen=True, kw_only=True):
    rule: str
    reason: str
    remedy: str = ""
    devices: tuple[str, ...] = ()  # Empty when the rule could not run at all.
    blinding: bool = False  # So much is hidden that the node cannot be called fit.
    host: str | None = None  # Set only in a report on several hosts.


class EventTally(Struct, frozen=True):
    kind: str
    code: int | None
    pci: str | None
    count: int
    host: str | None


class Inventory(Struct, frozen=True, kw_only=True):
    gpus: int
    gpu_models: dict[str, int]
    driver: str | None
    nvlinks_up: int | None
    nvswitches: int | None
    nics: int
    ib_ports: int
    ib_ports_active: int


class Report(Struct, frozen=True, kw_only=True):
    host: str | None
    time: float | None
    simulated: bool
    verdict: Verdict
    inventory: Inventory
    findings: tuple[Finding, ...]
    not_checked: tuple[NotChecked, ...]
    events: tuple[EventTally, ...]
    statuses: dict[str, Status]
    ignored: tuple[str, ...] = ()
    profile: str | None = None
    inputs: tuple[Input, ...] = ()
    hosts: tuple[tuple[str | None, Verdict], ...] = ()  # Only where there are several.
    probes: tuple[ProbeRun, ...] = ()
    load: Load | None = None
    # What should be alike on like nodes: by aspect, then by part.
    configuration: dict[str, dict[str, str]] = {}


class Round(NamedTuple):
    """One pass of the probes in a burn-in."""

    ended: float
    verdict: Verdict
    findings: tuple[Finding, ...]  # Those above info.
    probes: tuple[ProbeRun, ...]
