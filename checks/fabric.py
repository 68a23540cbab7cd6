"""The NVSwitches, and the service that sets them up."""

from collections.abc import Iterator

from nodevet.checks.absences import missing_nvswitch
from nodevet.checks.node import Node
from nodevet.checks.nvlink import links_of, uses_switches
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import commonest, listed
from nodevet.checks.registry import gpu_rule, rule
from nodevet.model.findings import Evidence, Severity, Subject
from nodevet.model.gpu import Fabric, FabricState, FarEnd, Gpu
from nodevet.model.reading import Missing, Why, value_or
from nodevet.rules.gpu_models import GPUS_PER_SWITCHED_BOARD, switches_per_board

_PASSING_PROBLEMS = {"route recovery in progress", "access timeout recovery"}
_NO_LINKS = "not supported"  # How the driver ends registration for a GPU that has found no link.


def _is_on_fabric(gpu: Gpu, node: Node) -> bool:
    if uses_switches(node):
        return True
    # From Blackwell on the switches are not on the PCI bus, and idle links name no far end.
    model = node.model(gpu)
    meshed = any(link.far_end is FarEnd.GPU for link in links_of(gpu))
    return model is not None and model.nvlinks > 0 and not meshed


def _could_join(gpu: Gpu, node: Node) -> bool:
    """Cards, a lone superchip and a guest's single GPU run jobs with no fabric."""
    if uses_switches(node) or any(
        isinstance(other.fabric, Fabric) and not other.fabric.error for other in node.like_gpus(gpu)
    ):
        return True
    return _is_on_fabric(gpu, node) and (len(node.all_gpus) > 1 or node.host.virtual is False)


@gpu_rule("nvlink.fabric")
def fabric(gpu: Gpu, node: Node) -> Outcome:
    state = gpu.fabric
    if isinstance(state, Missing):
        exists = gpu.architecture not in ("Pascal", "Volta", "Turing", "Ampere", "Ada")
        applies = exists and state.why is not Why.UNSUPPORTED and _is_on_fabric(gpu, node)
        siblings = [g for g in node.like_gpus(gpu) if isinstance(g.fabric, Fabric)]
        if (
            state.why is Why.UNSUPPORTED
            and siblings
            and uses_switches(node)
            and gpu.mig_enabled is not True
        ):
            wanted = f"a state, as {len(siblings)} like GPUs give"
            evidence = [Evidence("fabric registration", "none", wanted, gpu.cite("fabric"))]
            return Fault(
                node.gpu_subject(gpu), "the GPU reports no fabric state", evidence, Severity.WARN
            )
        switched = exists and isinstance(gpu.architecture, str) and uses_switches(node)
        return state if applies or switched else NOT_APPLICABLE
    subject, source = node.gpu_subject(gpu), gpu.cite("fabric")
    if state.state is not FabricState.COMPLETED:
        # An excerpt may not name the model, but only a GPU on a fabric gets as far as this.
        trying = state.state is FabricState.IN_PROGRESS and isinstance(gpu.name, Missing)
        if not (trying or _is_on_fabric(gpu, node)):
            return NOT_APPLICABLE
        just_booted = value_or(node.host.uptime_s, float("inf")) < node.thresholds.fabric_startup_s
        starting = just_booted and state.state is FabricState.IN_PROGRESS
        evidence = [Evidence("fabric registration", state.state.value, "completed", source)]
        summary = "the GPU has not joined the NVLink fabric, so CUDA cannot start"
        return Fault(subject, summary, evidence, Severity.WARN if starting else None)
    if state.error.lower() == _NO_LINKS and not _could_join(gpu, node):
        return NOT_APPLICABLE
    if state.error:
        evidence = [Evidence("fabric registration", state.error, "success", source)]
        return Fault(subject, "the GPU failed to join the NVLink fabric", evidence)
    if state.problems:
        evidence = [Evidence("fabric health", listed(state.problems), "no flag raised", source)]
        severity = Severity.WARN if set(state.problems) <= _PASSING_PROBLEMS else None
        return Fault(subject, "the NVLink fabric is unhealthy", evidence, severity)
    return PASS


def _has_hidden_switches(node: Node) -> bool:
    """From Blackwell on a board's are off the PCI bus, and only root sees what manages them."""
    models = [node.model(gpu) for gpu in node.all_gpus if gpu.architecture == "Blackwell"]
    on_a_board = any(model and model.form == "baseboard" for model in models)
    return on_a_board and node.host.virtual is False


@rule("nvlink.fabric-manager")
def fabric_manager(node: Node) -> Iterator[Outcome]:
    switches = [s for s in node.nvswitches if value_or(s.driver, "nvidia").startswith("nvidia")]
    managers = [nic for nic in value_or(node.snapshot.nics, ()) if nic.manages_nvswitches]
    running = node.host.fabric_manager_running
    needed = switches or managers or _has_hidden_switches(node)
    if not needed or not (node.all_gpus or node.gpus_on_bus):
        yield NOT_APPLICABLE
    elif isinstance(running, Missing):
        yield running
    elif running:
        yield PASS
    else:
        states = [gpu.fabric for gpu in node.all_gpus if isinstance(gpu.fabric, Fabric)]
        joined = bool(states) and all(each.state is FabricState.COMPLETED for each in states)
        a_share = node.host.virtual is True and len(node.all_gpus) < GPUS_PER_SWITCHED_BOARD
        yield Fault(
            Subject("fabric manager"),
            "the service that the NVSwitches need is not running",
            [Evidence("nv-fabricmanager process", "none", "one", node.host.source)],
            Severity.WARN if joined or a_share else None,
            note="the GPUs joined the fabric before it stopped" if joined else "",
        )


@rule("nvlink.switch-count")
def switch_count(node: Node) -> Iterator[Outcome]:
    switches = node.nvswitches
    expected = node.expect.nvswitches
    source, severity = node.expectations.basis("nvswitches")
    per_board = switches_per_board(value_or(switches[0].device, None)) if switches else None
    gpus = max(len(node.gpus_on_bus), len(node.all_gpus))
    model = node.model(node.all_gpus[0]) if node.all_gpus else None
    # More than four of these GPUs need switches, and with no link up there may be none left.
    dark = not any(link.is_up for gpu in node.all_gpus for link in links_of(gpu))
    if per_board is None and model and gpus > 4 and dark and node.host.virtual is False:
        per_board = model.nvswitches
    if (
        (expected is None or severity is Severity.WARN)
        and per_board
        and not (node.host.virtual is True and gpus < 7)
    ):
        boards = max(-(-len(switches) // per_board), gpus // GPUS_PER_SWITCHED_BOARD)
        expected, source, severity = boards * per_board, "this baseboard's design", Severity.FAIL
    if expected is None:
        yield NOT_APPLICABLE
    elif len(switches) >= expected:
        yield PASS
    elif not node.is_complete("pci"):
        yield Missing(Why.ABSENT, "the evidence does not list the whole PCI bus")
    else:
        evidence = [Evidence("on the PCI bus", str(len(switches)), str(expected), source)]
        evidence += [Evidence("present", listed(s.address for s in switches))] if switches else []
        summary = f"only {len(switches)} of {expected} NVSwitches are present"
        yield Fault(missing_nvswitch(node), summary, evidence, severity)


@gpu_rule("nvlink.clique")
def clique(gpu: Gpu, node: Node) -> Outcome:
    def domain(each: Gpu) -> str | None:
        if not isinstance(each.fabric, Fabric) or each.fabric.clique is None or each.fabric.error:
            return None
        return f"clique {each.fabric.clique} of cluster {each.fabric.cluster}"

    own, model = domain(gpu), node.model(gpu)
    # On a board with switches of its own, cliques are partitions that the operator has made.
    if own is None or model is None or model.form != "superchip":
        return NOT_APPLICABLE
    usual = commonest(filter(None, map(domain, node.gpus)))
    if own == usual:
        return PASS
    evidence = [Evidence("NVLink domain", own, usual, gpu.cite("fabric"))]
    return Fault(node.gpu_subject(gpu), "the GPU is not in its siblings' NVLink clique", evidence)


@rule("nvlink.imex")
def imex(node: Node) -> Iterator[Outcome]:
    running = node.host.imex_running
    if not node.expect.imex:
        yield NOT_APPLICABLE
    elif isinstance(running, Missing) or running:
        yield running if isinstance(running, Missing) else PASS
    else:
        source, severity = node.expectations.basis("imex")
        evidence = [Evidence("nvidia-imex process", "none", "one", source)]
        summary = "the service that shares GPU memory between nodes is not running"
        yield Fault(Subject("IMEX"), summary, evidence, severity)
