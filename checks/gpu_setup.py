"""A GPU's settings and firmware, and what the driver asks for it."""

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import commonest
from nodevet.checks.registry import gpu_rule
from nodevet.model.findings import Action, Evidence
from nodevet.model.gpu import Gpu
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.rules.xids import recovery_action, usual_advice

_SUPERCHIP_PERCENT = 75  # Of its siblings' limits, which move with the load on their CPUs.


@gpu_rule("gpu.power-limit")
def power_limit(gpu: Gpu, node: Node) -> Outcome:
    limit, source = gpu.power_limit_w, "expect.power_limit_watts"
    if isinstance(limit, Missing):
        return limit
    expected, percent = node.expect.power_limit_watts, node.thresholds.power_limit_percent
    if expected is None:
        others = [value_or(other.power_limit_w, 0) for other in node.like_gpus(gpu)]
        default, model = gpu.default_power_limit_w, node.model(gpu)
        # A superchip shares its power budget with the CPU, so its default is only a ceiling.
        if model and model.form == "superchip":
            if not any(others):
                return NOT_APPLICABLE
            default, percent = UNTOLD, min(percent, _SUPERCHIP_PERCENT)
        # Desktop cards of one name have different defaults, by maker.
        if isinstance(default, Missing) and not (model and any(others)):
            return default
        expected = value_or(default, max(others, default=0))
        source = "like GPUs" if isinstance(default, Missing) else "the board's default"
    if limit * 100 >= expected * percent:
        return PASS
    wanted = f"{expected:.0f} W, from {source}"
    evidence = [Evidence("power limit", f"{limit:.0f} W", wanted, gpu.cite("power_limit_w"))]
    summary = f"the power limit is lowered to {limit:.0f} of {expected:.0f} W"
    return Fault(node.gpu_subject(gpu), summary, evidence)


@gpu_rule("gpu.recovery-action")
def recovery(gpu: Gpu, node: Node) -> Outcome:
    value = gpu.recovery_action
    if isinstance(value, Missing):
        old_driver = Missing(Why.ABSENT, "the driver lacks the call", "upgrade the NVIDIA driver")
        return old_driver if value.why is Why.UNSUPPORTED else value
    if not value:
        return PASS
    demand = recovery_action(value)
    return Fault(
        node.gpu_subject(gpu),
        f"the driver asks for {demand.meaning}",
        [Evidence("recovery action", str(value), "0", gpu.cite("recovery_action"))],
        demand.severity,
        demand.action,
        usual_advice("xid", demand.action),
    )


@gpu_rule("gpu.inforom")
def inforom(gpu: Gpu, node: Node) -> Outcome:
    if isinstance(gpu.inforom_valid, Missing):
        return NOT_APPLICABLE if gpu.inforom_valid.why is Why.UNSUPPORTED else gpu.inforom_valid
    if gpu.inforom_valid:
        return PASS
    evidence = [Evidence("InfoROM", "corrupt", "valid", gpu.cite("inforom_valid"))]
    return Fault(node.gpu_subject(gpu), "the InfoROM is corrupt", evidence)


@gpu_rule("gpu.ecc-off")
def ecc_off(gpu: Gpu, node: Node) -> Outcome:
    enabled, wanted = gpu.ecc_enabled, node.expect.ecc
    if wanted is False:
        return NOT_APPLICABLE
    if isinstance(enabled, Missing):
        return NOT_APPLICABLE if enabled.why is Why.UNSUPPORTED and not wanted else enabled
    if enabled:
        return PASS
    if not (wanted or node.model(gpu) or any(g.ecc_enabled is True for g in node.like_gpus(gpu))):
        return NOT_APPLICABLE  # Desktop and workstation cards ship with it off.
    evidence = [Evidence("ECC", "off", "on", gpu.cite("ecc_enabled"))]
    if gpu.ecc_enabled_after_reset is True:
        advice = "reset the GPU (nvidia-smi -r -i <pci>), which switches it on"
        return Fault(node.gpu_subject(gpu), "ECC is off", evidence, None, Action.RESET_GPU, advice)
    return Fault(node.gpu_subject(gpu), "ECC is off", evidence)


def _vbios_versions(gpus: list[Gpu]) -> set[object]:
    return {gpu.vbios for gpu in gpus}


@gpu_rule("gpu.vbios-mixed")
def vbios_mixed(gpu: Gpu, node: Node) -> Outcome:
    like = node.like_gpus(gpu)
    if not like:
        return NOT_APPLICABLE
    if isinstance(gpu.vbios, Missing):
        return gpu.vbios
    if len(node.over_model(gpu, _vbios_versions)) == 1:
        return PASS
    # Cards of one model from different makers each have their own firmware.
    same_part = [g for g in like if value_or(g.part_number, "") == value_or(gpu.part_number, "")]
    unique = all(gpu.vbios != other.vbios for other in like)
    if unique and not same_part and isinstance(gpu.part_number, Missing):
        return gpu.part_number
    versions = [g.vbios for g in (gpu, *same_part) if isinstance(g.vbios, str)]
    usual = commonest(sorted(versions, reverse=True))
    if gpu.vbios == usual:
        return PASS
    expected = f"{usual}, as on {versions.count(usual)} of {len(versions)} like GPUs"
    evidence = [Evidence("VBIOS", gpu.vbios, expected, gpu.cite("vbios"))]
    return Fault(node.gpu_subject(gpu), "the VBIOS differs from its siblings'", evidence)
