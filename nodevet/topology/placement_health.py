"""What a check's report means for each part that a job might use."""

from nodevet.model.findings import Finding, Report, Severity
from nodevet.model.gpu import Gpu
from nodevet.model.pci import card_of
from nodevet.model.reading import Missing, value_or
from nodevet.topology.graph import Graph, Part

# A display server holds a few megabytes on every GPU, and a CUDA context some hundreds.
_WORKING_PROCESS_BYTES = 200 << 20
_WORKING_GPU_BYTES = 2 << 30  # Older drivers count their own reserve as used.
_WORKING_PERCENT = 10


def is_busy(gpu: Gpu) -> bool:
    """Memory and load also betray the processes that a container cannot see."""
    sizes = (process.memory_bytes for process in value_or(gpu.processes, ()))
    return (
        any(isinstance(size, Missing) or size >= _WORKING_PROCESS_BYTES for size in sizes)
        or value_or(gpu.memory_used_bytes, 0) >= _WORKING_GPU_BYTES
        or value_or(gpu.utilization_percent, 0) >= _WORKING_PERCENT
    )


class Health:
    def __init__(self, graph: Graph, report: Report) -> None:
        self._graph = graph
        self._report = report
        # A finding that was folded into its cause still tells against its own part.
        unfolded = (each for finding in report.findings for each in (finding, *finding.related))
        self._findings = [each for each in unfolded if each.severity is not Severity.INFO]

    def _about(self, part: Part, port: str = "") -> list[Finding]:
        """Those on the part itself, or on a bridge above it."""
        above = self._graph.pci.ancestors(part.pci or "")

        def concerns(finding: Finding) -> bool:
            device, address = finding.subject.device, finding.subject.pci
            if device in (part.label, port) or address in above:
                return True
            if self._graph.part(device.partition(":")[0]):  # Another port, or another function.
                return False
            return bool(address and part.pci and card_of(address) == card_of(part.pci))

        return [finding for finding in self._findings if concerns(finding)]

    def failure(self, part: Part, port: str = "") -> str | None:
        failed = (each for each in self._about(part, port) if each.severity is Severity.FAIL)
        return next((f"fails the checks: {each.summary} ({each.rule})" for each in failed), None)

    def is_warned(self, part: Part) -> bool:
        return bool(self._about(part))

    def is_ignored(self, *labels: str) -> bool:
        return any(label in self._report.ignored for label in labels)

    def objection(self, part: Part, gpu: Gpu) -> str | None:
        """Why the GPU cannot be vouched for."""
        if failure := self.failure(part):
            return failure
        if gpu.trouble is not None:
            return f"could not be read: {gpu.trouble.detail}"
        if isinstance(gpu.uuid, Missing):
            return f"does not give its UUID: {gpu.uuid.detail}"
        if self.is_ignored(part.label):
            return "is not checked, as the config ignores it"
        for gap in self._report.not_checked:
            if gap.blinding and part.label in gap.devices:
                return f"could not be checked: {gap.reason}"
        if gpu.mig_enabled is True:
            return "is in MIG mode, so a program cannot have all of it"
        return None

    def node_notes(self) -> list[str]:
        """Trouble that no choice of GPUs or ports avoids."""
        parts = (*self._graph.gpus, *self._graph.nics)
        avoidable = [finding for part in parts for finding in self._about(part)]
        notes = [
            f"the node fails the checks: {each.subject.device}: {each.summary} ({each.rule})"
            for each in self._report.findings
            if each.severity is Severity.FAIL
            and each not in avoidable
            and not self._graph.part(each.subject.device.partition(":")[0])
        ]
        blind = (gap for gap in self._report.not_checked if gap.blinding and not gap.devices)
        reasons = dict.fromkeys(gap.reason for gap in blind)
        return [*notes, *(f"the node was not fully checked: {reason}" for reason in reasons)]
