"""What a check can say. A pass is always stated, never implied by silence."""

from enum import Enum
from typing import TypeAlias

from msgspec import Struct

from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.reading import Missing


class Clear(Enum):
    PASS = "pass"
    NOT_APPLICABLE = "not applicable"


PASS = Clear.PASS
NOT_APPLICABLE = Clear.NOT_APPLICABLE


class Fault(Struct, frozen=True):
    """A finding in the making. What it leaves as None comes from the rule's catalogue entry."""

    subject: Subject
    summary: str
    evidence: tuple[Evidence, ...] | list[Evidence]
    severity: Severity | None = None
    action: Action | None = None
    advice: str | None = None
    note: str = ""


class Unread(Struct, frozen=True):
    """A reading that the check needed for one device, or for the node."""

    missing: Missing
    device: str = ""
    blinding: bool = False


Outcome: TypeAlias = Clear | Fault | Missing | Unread
