"""GPU memory: errors, repairs, and memory that nobody owns."""

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import counted
from nodevet.checks.registry import gpu_rule
from nodevet.model.findings import Evidence
from nodevet.model.gpu import Gpu
from nodevet.model.reading import Missing, Why, is_missing, value_or

_MIB = 1 << 20
_REMAPPING = ("Ampere", "Ada", "Hopper", "Blackwell", "Rubin")


def _flags_told(gpus: list[Gpu]) -> set[str]:
    return {f for gpu in gpus for f in gpu.__struct_fields__ if isinstance(getattr(gpu, f), bool)}


def _flag(gpu: Gpu, node: Node, field: str, what: str, summary: str, *more: Evidence) -> Outcome:
    """A repair flag. Each exists on some generations only, so unsupported means not applicable."""
    raised = getattr(gpu, field)
    if isinstance(raised, Missing):
        # MIG, a vGPU or a sandbox hides the remapper of a GPU that has one.
        remaps = node.model(gpu) is not None and gpu.architecture in _REMAPPING
        hidden = field.startswith("remap") and (gpu.mig_enabled is True or remaps)
        hidden |= field in node.over_model(gpu, _flags_told)
        return NOT_APPLICABLE if raised.why is Why.UNSUPPORTED and not hidden else raised
    if not raised:
        return PASS
    evidence = [Evidence(what, "yes", "no", gpu.cite(field)), *more]
    return Fault(node.gpu_subject(gpu), summary, evidence)


def _remapped_rows(gpu: Gpu) -> list[Evidence]:
    rows = (gpu.rows_remapped_correctable, gpu.rows_remapped_uncorrectable)
    if not all(isinstance(count, int) for count in rows):
        return []
    seen = f"{rows[0]} after correctable errors, {rows[1]} after uncorrectable ones"
    return [Evidence("rows remapped", seen, source=gpu.cite("rows_remapped_correctable"))]


@gpu_rule("gpu.ecc-uncorrected")
def ecc_uncorrected(gpu: Gpu, node: Node) -> Outcome:
    errors = gpu.ecc_uncorrected
    if isinstance(errors, Missing):
        has_ecc = value_or(gpu.ecc_enabled, node.model(gpu) is not None)
        return NOT_APPLICABLE if errors.why is Why.UNSUPPORTED and not has_ecc else errors
    if not errors:
        return PASS
    evidence = [
        Evidence("uncorrected since reset", f"{errors:,}", "0", gpu.cite("ecc_uncorrected"))
    ]
    if isinstance(lifetime := gpu.ecc_uncorrected_lifetime, int):
        source = gpu.cite("ecc_uncorrected_lifetime")
        evidence.append(Evidence("over the GPU's life", f"{lifetime:,}", source=source))
    summary = f"{counted(errors, 'uncorrected ECC error')} since the last reset"
    return Fault(node.gpu_subject(gpu), summary, evidence)


@gpu_rule("gpu.sram-threshold")
def sram_threshold(gpu: Gpu, node: Node) -> Outcome:
    summary = "SRAM errors have passed the threshold for replacement"
    return _flag(gpu, node, "sram_threshold_exceeded", "SRAM threshold exceeded", summary)


@gpu_rule("gpu.remap-pending")
def remap_pending(gpu: Gpu, node: Node) -> Outcome:
    summary = "a faulty memory row stays in use until the GPU is reset"
    return _flag(gpu, node, "remap_pending", "remap pending", summary, *_remapped_rows(gpu))


@gpu_rule("gpu.remap-failed")
def remap_failed(gpu: Gpu, node: Node) -> Outcome:
    summary = "a faulty memory row could not be remapped"
    return _flag(gpu, node, "remap_failed", "remap failure", summary, *_remapped_rows(gpu))


@gpu_rule("gpu.retirement-pending")
def retirement_pending(gpu: Gpu, node: Node) -> Outcome:
    summary = "a faulty memory page stays in use until the GPU is reset"
    return _flag(gpu, node, "retirement_pending", "retirement pending", summary)


@gpu_rule("gpu.repair-pending")
def repair_pending(gpu: Gpu, node: Node) -> Outcome:
    summary = "a faulty memory channel or compute unit stays in use until the GPU is reset"
    return _flag(gpu, node, "repair_pending", "repair pending", summary)


@gpu_rule("gpu.unrepairable")
def unrepairable(gpu: Gpu, node: Node) -> Outcome:
    summary = "the GPU has memory that cannot be repaired"
    return _flag(gpu, node, "memory_unrepairable", "unrepairable memory", summary)


@gpu_rule("gpu.retired-pages")
def retired_pages(gpu: Gpu, node: Node) -> Outcome:
    single, double = gpu.pages_retired_single_bit, gpu.pages_retired_double_bit
    if isinstance(single, Missing):
        return NOT_APPLICABLE if single.why is Why.UNSUPPORTED else single
    if isinstance(double, Missing):
        return double
    limit = node.thresholds.retired_pages
    if single + double < limit:
        return PASS
    seen = f"{single} single-bit and {double} double-bit"
    source = gpu.cite("pages_retired_single_bit")
    evidence = [Evidence("retired pages", seen, f"fewer than {limit} in all", source)]
    return Fault(node.gpu_subject(gpu), f"{single + double} memory pages are retired", evidence)


@gpu_rule("gpu.memory-held")
def memory_held(gpu: Gpu, node: Node) -> Outcome:
    used, model = gpu.memory_used_bytes, node.model(gpu)
    # A superchip's memory is a NUMA node, where the kernel may keep its own page cache.
    if is_missing(used, Why.UNSUPPORTED) or (model and model.form == "superchip"):
        return NOT_APPLICABLE
    if isinstance(used, Missing):
        return used
    if used <= node.thresholds.memory_held_mib * _MIB:
        return PASS
    if isinstance(gpu.processes, Missing):
        return gpu.processes
    if gpu.processes:
        return PASS
    if node.host.sees_all_processes is not True or gpu.mig_enabled is True:
        return Missing(Why.DENIED, "the GPU's processes may be hidden", "check as root on the host")
    evidence = [
        Evidence("memory in use", f"{used // _MIB:,} MiB", source=gpu.cite("memory_used_bytes")),
        Evidence("processes", "none", source=gpu.cite("processes")),
    ]
    return Fault(node.gpu_subject(gpu), f"{used // _MIB:,} MiB is held with no process", evidence)
