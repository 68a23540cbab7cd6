"""ipmitool's words for the states of the IPMI specification, and what each means for a part."""

import re

from nodevet.model.chassis import Condition, Watches
from nodevet.model.chassis_names import words_of

# By offset, for the lists that print a sensor's state as bits.
SUPPLY_STATES = (
    *("Presence detected", "Failure detected", "Predictive failure", "Power Supply AC lost"),
    *("AC lost or out-of-range", "AC out-of-range, but present", "Config Error"),
)
REDUNDANCY_STATES = (
    *("Fully Redundant", "Redundancy Lost", "Redundancy Degraded"),
    *("Non-Redundant: Sufficient from Redundant", "Non-Redundant: Sufficient from Insufficient"),
    "Non-Redundant: Insufficient Resources",
    *("Redundancy Degraded from Fully Redundant", "Redundancy Degraded from Non-Redundant"),
)

_MEANINGS = {
    Condition.INSUFFICIENT: r"non-redundant: ?insufficient",
    Condition.NO_INPUT: r"(?:power supply )?ac lost",
    Condition.FAILED: r"failure detected",
    Condition.CRITICAL: r"transition to (?:critical|non-recoverable)"
    r"|lower (?:critical|non-recoverable) going low|upper (?:critical|non-recoverable) going high",
    Condition.BAD_INPUT: r"ac out-of-range",
    Condition.MISMATCHED: r"config(?:uration)? error|install error",
    Condition.FAILING: r"predictive failure(?! deasserted)",
    Condition.DEGRADED: r"transition to (?:non-critical|degraded)|performance lags|limit exceeded"
    r"|lower non-critical going low|upper non-critical going high",
    Condition.ASSERTED: r"state asserted",
    Condition.NOT_REDUNDANT: r"redundancy (?:lost|degraded)|non-redundant",
    Condition.GOOD: r"presence detected|device present|fully redundant|state deasserted"
    r"|transition to (?:ok|running|on line)|predictive failure deasserted|performance met"
    r"|limit not exceeded|lower \S+ going high|upper \S+ going low",
    Condition.EMPTY: r"device absent|transition to off line",
}
_PATTERNS = {condition: re.compile(text, re.I) for condition, text in _MEANINGS.items()}
_BAD_NEWS = {"fail", "failed", "failure", "fault", "flt", "err", "error", "lost", "alert"}
_GOOD_NEWS = {"ok", "good", "no", "pres", "present", "presence", "prsnt", "cable", "en", "enable"}


def condition_of(state: str, label: str, watches: Watches) -> Condition | None:
    found = next((each for each, pattern in _PATTERNS.items() if pattern.match(state)), None)
    if found is not Condition.ASSERTED:
        return found
    # Only the name tells PSU1_PWRGD, where asserted is well, from PS1 PG FAIL.
    words = set(words_of(label))
    is_bad = words & _BAD_NEWS or (watches is Watches.LEAK and not words & _GOOD_NEWS)
    return found if is_bad else Condition.GOOD


def states_in(bits: int, names: tuple[str, ...]) -> str:
    return ", ".join(name for offset, name in enumerate(names) if bits >> offset & 1)
