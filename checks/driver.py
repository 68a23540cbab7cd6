"""The NVIDIA driver as a whole."""

from collections.abc import Iterator

from nodevet.checks.logged import judge_events, quote, rebooted_since
from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome, Unread
from nodevet.checks.phrases import counted
from nodevet.checks.registry import rule
from nodevet.model.events import Event, Kind
from nodevet.model.findings import Evidence, Subject
from nodevet.model.gpu import DriverState
from nodevet.model.reading import UNTOLD, Missing, Why, value_or

DRIVER = Subject("driver")


@rule("driver.broken")
def broken(node: Node) -> Iterator[Outcome]:
    driver = node.snapshot.driver
    evidence = [Evidence("starting NVML", driver.error, "success", driver.cite("state"))]
    if node.gpus_on_bus:
        evidence.append(Evidence("on the PCI bus", counted(len(node.gpus_on_bus), "GPU")))
    if node.has_no_gpu:
        yield NOT_APPLICABLE
    elif isinstance(driver.state, Missing):
        yield Unread(driver.state, blinding=driver.state != UNTOLD)
    elif driver.state in (DriverState.BROKEN, DriverState.NOT_LOADED) and _is_shut_out(node):
        remedy = "check on the host, outside any container or job"
        yield Unread(Missing(Why.DENIED, "the driver is withheld from us", remedy), blinding=True)
    elif driver.state is DriverState.BROKEN:
        yield Fault(DRIVER, "the NVIDIA driver fails to start", evidence)
    elif driver.state is DriverState.NO_LIBRARY:
        yield _without_library(node, evidence)
    elif driver.state is DriverState.NOT_LOADED:
        yield Fault(DRIVER, "the NVIDIA kernel module is not loaded", evidence)
    else:
        yield PASS


def _is_shut_out(node: Node) -> bool:
    """Without its device files NVML fails just as it does with no driver."""
    bound = any(gpu.driver == "nvidia" for gpu in node.gpus_on_bus)
    modules = value_or(node.host.modules, ())
    sees_nothing = not modules and not node.pci.devices  # As in gVisor.
    return node.host.sees_all_gpus is False and (bound or "nvidia" in modules or sees_nothing)


def _without_library(node: Node, evidence: list[Evidence]) -> Outcome:
    modules = node.host.modules
    bound = any(gpu.driver == "nvidia" for gpu in node.gpus_on_bus)
    if bound or isinstance(modules, Missing) or "nvidia" in modules:
        # The host may be fine, with only this container or this path lacking the library.
        reason = node.snapshot.gpus
        unseen = reason if isinstance(reason, Missing) else Missing(Why.ABSENT, "NVML is absent")
        return Unread(unseen, blinding=True)
    return Fault(DRIVER, "the NVIDIA driver is not installed", evidence)


@rule("driver.mismatch")
def mismatch(node: Node) -> Iterator[Outcome]:
    driver = node.snapshot.driver
    summary = "the NVIDIA libraries and the loaded kernel module differ in version"
    logged = node.events(Kind.API_MISMATCH)
    if node.has_no_gpu and node.is_complete("pci"):
        yield NOT_APPLICABLE
    elif driver.state is DriverState.MISMATCH:
        evidence = [Evidence("starting NVML", driver.error, "success", driver.cite("state"))]
        if module := value_or(node.host.nvidia_module_version, ""):
            evidence.append(Evidence("loaded module", module, source="sysfs"))
        yield Fault(DRIVER, summary, evidence + ([quote(logged)] if logged else []))
    elif logged:
        yield from judge_events(node, logged, lambda e: Fault(DRIVER, summary, [quote(e)]), _mended)
    elif node.has_no_gpu:
        yield NOT_APPLICABLE
    elif driver.state is DriverState.READY:
        yield PASS
    else:
        yield next(r for r in (driver.state, node.snapshot.gpus, UNTOLD) if isinstance(r, Missing))


def _mended(event: Event, node: Node) -> str | None:
    if node.snapshot.driver.state is DriverState.READY:
        return "NVML starts now, so the versions that it sees agree"
    reloaded = any(load.last.order > event.last.order for load in node.events(Kind.DRIVER_LOAD))
    return rebooted_since(event, node) or (
        "the module has been reloaded since" if reloaded else None
    )
