"""Is every GPU there, and does it answer?"""

from collections.abc import Iterator

from nodevet.checks.absences import missing_gpu
from nodevet.checks.logged import gpu_answers, gpu_was_reset, judge_events, quote
from nodevet.checks.node import Node
from nodevet.checks.nvlink import uses_switches
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import counted, listed
from nodevet.checks.registry import gpu_rule, rule
from nodevet.model.events import Event, Grade, Kind
from nodevet.model.findings import Action, Evidence, Severity, Subject
from nodevet.model.gpu import Gpu
from nodevet.model.pci import PciDevice, Role
from nodevet.model.reading import UNTOLD, Missing, Why, value_or
from nodevet.rules.gpu_models import GPUS_PER_SWITCHED_BOARD, switches_per_board

_NODE = Subject("node")
_VGA = 0x0300
_CORE_READINGS = ("temperature_c", "power_w", "memory_total_bytes", "utilization_percent")
_ERRORS_OF_A_LOST_GPU = 5
_PARTIAL_VIEW = Missing(
    Why.DENIED,
    "only some of the node's GPUs may be in view",
    "check on the host, outside any container or job",
)
_CURES = {  # By NVML's error code.
    8: ("is short of power", Action.CHECK_POWER, "drain the node and check the GPU's power cables"),
    16: ("needs a reset", Action.RESET_GPU, "reset the GPU (nvidia-smi -r -i <pci>), or reboot"),
}


@rule("gpu.none")
def none_found(node: Node) -> Iterator[Outcome]:
    for_guests = len(node.pci.with_role(Role.GPU))
    if not node.has_no_gpu:
        yield PASS if node.all_gpus or node.gpus_on_bus else NOT_APPLICABLE
    elif node.expect.gpus == 0 or (node.expect.gpus or bool(node.nvswitches)) > for_guests:
        yield NOT_APPLICABLE  # gpu.count judges that.
    else:
        seen = f"{counted(for_guests, 'GPU')}, all for virtual machines" if for_guests else "none"
        evidence = [Evidence("NVIDIA GPUs on the PCI bus", seen)] if node.pci.devices else []
        if error := node.snapshot.driver.error:
            evidence.append(Evidence("starting NVML", error))
        yield Fault(_NODE, "no NVIDIA GPU was found", evidence)


@gpu_rule("gpu.lost")
def lost(gpu: Gpu, node: Node) -> Outcome:
    if gpu.trouble is None:
        return _erring_readings(gpu, node)
    if gpu.trouble.why is not Why.LOST:
        return gpu.trouble
    state, action, advice = _CURES.get(gpu.trouble.code or 0, ("no longer answers", None, None))
    evidence = [Evidence("the driver says", gpu.trouble.detail, source=gpu.cite("trouble"))]
    return Fault(node.gpu_subject(gpu), f"the GPU {state}", evidence, action=action, advice=advice)


def _erring_readings(gpu: Gpu, node: Node) -> Outcome:
    """A dying GPU can give errors for some readings while it still gives others."""
    errors = {
        name: reading
        for name in gpu.__struct_fields__
        if isinstance(reading := getattr(gpu, name), Missing) and reading.why is Why.FAILED
    }
    core = [name for name in _CORE_READINGS if name in errors]
    if not core:
        return PASS
    evidence = [Evidence("errors for", listed(errors), source=gpu.cite(core[0]))]
    evidence.append(Evidence("the driver says", errors[core[0]].detail))
    if len(errors) >= _ERRORS_OF_A_LOST_GPU:
        return Fault(node.gpu_subject(gpu), "the GPU gives errors for many readings", evidence)
    advice = "look again; reset the GPU or reboot if the errors stay"
    summary = "the GPU gives an error for a core reading"
    return Fault(node.gpu_subject(gpu), summary, evidence, Severity.WARN, Action.WATCH, advice)


@rule("gpu.not-in-driver")
def not_in_driver(node: Node) -> Iterator[Outcome]:
    gpus, pci = node.snapshot.gpus, node.snapshot.pci
    unlisted = [device for device in node.gpus_on_bus if not node.gpu_at(device.address)]
    if node.has_no_gpu:
        yield NOT_APPLICABLE
    elif isinstance(gpus, Missing) or isinstance(pci, Missing):
        yield next(reading for reading in (gpus, pci) if isinstance(reading, Missing))
    elif len(unlisted) <= sum(isinstance(gpu.pci, Missing) for gpu in gpus):
        yield PASS
    elif not node.is_complete("gpus"):
        yield _PARTIAL_VIEW
    else:
        yield from (_unlisted(device, node) for device in unlisted)


def _unlisted(device: PciDevice, node: Node) -> Fault:
    evidence = [
        Evidence("listed by NVML", counted(len(node.all_gpus), "GPU"), str(len(node.gpus_on_bus))),
        Evidence("kernel driver", value_or(device.driver, "none"), "nvidia", device.cite("driver")),
    ]
    unlike_the_rest = all(gpu.device_id != device.device for gpu in node.all_gpus)
    for_display = device.class_code == _VGA and bool(node.all_gpus) and unlike_the_rest
    for_display = for_display and node.model_on_bus(device) is None
    return Fault(
        node.subject_at(device.address, "GPU"),
        "the GPU is on the PCI bus, but the driver does not list it",
        evidence,
        Severity.WARN if for_display else None,
    )


@rule("gpu.count")
def count(node: Node) -> Iterator[Outcome]:
    on_bus = node.pci.with_role(Role.GPU)
    found = max(len(on_bus), len(node.all_gpus))
    expected, source, severity = _expected_gpus(node, found, on_bus)
    if expected is None:
        yield NOT_APPLICABLE
    elif found >= expected:
        yield PASS
    elif node.is_complete("pci") or node.is_complete("gpus") or node.has_no_gpu:
        addresses = [device.address for device in on_bus] or [
            gpu.pci for gpu in node.all_gpus if isinstance(gpu.pci, str)
        ]
        evidence = [Evidence("GPUs", str(found), str(expected), source)]
        evidence += [Evidence("present", listed(addresses, 16))] if addresses else []
        summary = f"only {found} of {expected} GPUs are present"
        yield Fault(missing_gpu(node, expected, found), summary, evidence, severity)
    elif node.snapshot.inputs and found == expected - 1 >= GPUS_PER_SWITCHED_BOARD - 1:
        evidence = [Evidence("GPUs", str(found), str(expected), source)]
        summary = f"the evidence shows only {found} of {expected} GPUs"
        advice = "run nodevet check on the node itself, outside any container"
        yield Fault(_NODE, summary, evidence, Severity.WARN, Action.WATCH, advice)
    elif node.expect.gpus is not None:
        yield UNTOLD if node.snapshot.gpus == UNTOLD else _PARTIAL_VIEW


def _expected_gpus(
    node: Node, found: int, on_bus: list[PciDevice]
) -> tuple[int | None, str, Severity]:
    stated = (node.expect.gpus, *node.expectations.basis("gpus"))
    by_design = _gpus_by_design(node, found, on_bus)
    if stated[0] is None or (stated[2] is Severity.WARN and (by_design[0] or 0) > found):
        return by_design
    return stated


def _gpus_by_design(
    node: Node, found: int, on_bus: list[PciDevice]
) -> tuple[int | None, str, Severity]:
    switches = node.nvswitches
    per_board = switches_per_board(value_or(switches[0].device, None)) if switches else None
    # A guest may be given a share of a board: one GPU, two or four.
    a_share = node.host.virtual is True and found in (1, 2, 4)
    if per_board and not a_share:
        boards = -(-len(switches) // per_board)
        source = f"a board with {len(switches)} NVSwitches"
        return boards * GPUS_PER_SWITCHED_BOARD, source, Severity.FAIL
    models = [node.model(gpu) for gpu in node.all_gpus]
    models += [node.model_on_bus(device) for device in on_bus]
    board = next((model for model in models if model and model.form == "baseboard"), None)
    if board and (found + 1) % GPUS_PER_SWITCHED_BOARD == 0:  # No board of any age holds seven.
        return found + 1, f"{board.name} boards", Severity.FAIL
    model = next((model for model in models if model and model.board_sizes), None)
    size = next((n for n in model.board_sizes if n >= found), None) if model else None
    if model is None or size is None or a_share or (found < 3 and node.host.virtual is not False):
        return None, "", Severity.FAIL
    # The switches give a guest one, two, four or eight GPUs, so any other number has lost some.
    sure = node.host.virtual is not True or uses_switches(node)
    return size, f"{model.name} boards", Severity.FAIL if sure and found > 2 else Severity.WARN


@rule("gpu.init-failed")
def init_failed(node: Node) -> Iterator[Outcome]:
    def describe(events: list[Event]) -> Fault:
        lines = [event for event in events if event.grade is not Grade.DETAIL] or events
        answers = gpu_answers(events[-1], node)
        if all(event.grade is Grade.NONFATAL for event in events):
            # The line names no device, which may be only an old display card.
            advice = "see whether nvidia-smi lists every GPU; the lines before this one say why not"
            summary = "the driver could not take on every GPU"
            return Fault(
                Subject("driver"), summary, [quote(lines)], Severity.WARN, Action.WATCH, advice
            )
        if any("None of the" in event.text for event in events) and not answers:
            advice = "install a driver that supports these GPUs; the lines before this one say why"
            summary = "the driver could not initialise any GPU"
            return Fault(
                Subject("driver"), summary, [quote(lines)], None, Action.RELOAD_DRIVER, advice
            )
        return Fault(
            node.subject_at(events[0].pci, "GPU"),
            "the driver could not initialise the GPU",
            [quote(lines)],
            Severity.WARN if answers else None,
            note="the GPU answers now, so the failure comes and goes" if answers else "",
        )

    return judge_events(node, node.events(Kind.INIT_FAILED), describe, gpu_was_reset)
