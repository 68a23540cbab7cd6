"""What happened under a load, and the state or the trend that shows the same, are one finding."""

from nodevet.checks.folding import Findings, absorb, having
from nodevet.model.findings import Finding, Severity

_SAME_MATTER = {
    "load.errors": (
        *("gpu.ecc-uncorrected", "gpu.ecc-growth", "gpu.remap-pending", "host.memory-corrected"),
        *("nvlink.errors", "nvlink.error-rate", "ib.errors", "ib.error-rate"),
        *("pcie.replays", "pcie.replay-rate", "pcie.aer", "pcie.aer-corrected"),
    ),
    "load.flapping": ("nvlink.down", "nvlink.flapping", "ib.port-down", "ib.flapping"),
    "load.throttling": (
        *("gpu.thermal-slowdown", "gpu.power-brake", "gpu.hw-slowdown", "gpu.temperature"),
        *("gpu.throttling", "load.odd-gpu"),
    ),
    "load.odd-gpu": ("gpu.hotter", "gpu.slower"),
}


def fold_load(findings: Findings) -> Findings:
    for seen in having(findings, *_SAME_MATTER):
        if any(seen is finding for finding in findings):
            alike = having(findings, *_SAME_MATTER[seen.rule])
            group = [seen, *(each for each in alike if _is_same_trouble(seen, each))]
            # A failing state has the more exact remedy. Among warnings, what just happened leads.
            failing = [each for each in group[1:] if each.severity is Severity.FAIL]
            findings = absorb(findings, next(iter(failing), seen), group)
    return findings


def _is_same_trouble(seen: Finding, other: Finding) -> bool:
    return other.severity is not Severity.INFO and other.subject.device == seen.subject.device
