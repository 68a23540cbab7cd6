"""Each GPU's NVLinks and C2C links."""

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, PASS, Fault, Outcome
from nodevet.checks.phrases import commonest, counted, listed
from nodevet.checks.registry import gpu_rule
from nodevet.checks.windows import has_stood_still
from nodevet.model.findings import Action, Evidence, Severity
from nodevet.model.gpu import FarEnd, Gpu, LinkState, NvLink
from nodevet.model.metrics import Series, gpu_key
from nodevet.model.pci import Role
from nodevet.model.reading import Missing, Why, value_or
from nodevet.rules.gpu_models import GPUS_PER_SWITCHED_BOARD

_SLOW_SHARE = 0.9
RETRAINING_COUNTERS = ("recovery", "integrity")
_MOST_SHOWN = 6
_PEERS_IN_A_MESH = 3
_NVML_NOT_SUPPORTED = 3


def links_of(gpu: Gpu) -> tuple[NvLink, ...]:
    return value_or(gpu.nvlinks, ())


def uses_switches(node: Node) -> bool:
    return node.once(_uses_switches)


def _uses_switches(node: Node) -> bool:
    return bool(node.nvswitches) or any(
        link.far_end is FarEnd.SWITCH for gpu in node.all_gpus for link in links_of(gpu)
    )


def _links_up(gpu: Gpu) -> int:
    return sum(link.is_up for link in links_of(gpu))


def _most_links_up(gpus: list[Gpu]) -> int:
    return max(map(_links_up, gpus), default=0)


def _links_in_use(gpus: list[Gpu]) -> set[int]:
    return {link.index for gpu in gpus for link in links_of(gpu) if link.is_up}


def _no_links(gpu: Gpu) -> Outcome:
    """For a GPU that lists no link to judge."""
    if not isinstance(gpu.nvlinks, Missing):
        return NOT_APPLICABLE
    return NOT_APPLICABLE if gpu.nvlinks.why is Why.UNSUPPORTED else gpu.nvlinks


@gpu_rule("nvlink.down")
def link_down(gpu: Gpu, node: Node) -> Outcome:
    links, model = gpu.nvlinks, node.model(gpu)
    if gpu.mig_enabled is True:
        return NOT_APPLICABLE
    if isinstance(links, Missing) and links.why is not Why.UNSUPPORTED:
        return _stateless(gpu, links, node)
    expected, source, severity = _expected_links(gpu, node)
    up = _links_up(gpu)
    if up >= expected:
        return PASS if expected else NOT_APPLICABLE
    mig = gpu.mig_enabled
    if not up and isinstance(mig, Missing) and mig.why in (Why.DENIED, Why.FAILED):
        return mig
    if not uses_switches(node):
        withdrawn, unseen = _absent_peers(node)
        per_peer = expected // _PEERS_IN_A_MESH if model and model.nvlinks else expected
        if (expected - up) % max(per_peer, 1) == 0:
            if expected - up <= per_peer * withdrawn:
                return NOT_APPLICABLE
            if unseen and severity is Severity.FAIL and up >= max([0, *map(_links_up, node.gpus)]):
                severity = Severity.WARN
    unread = [link.state for link in links_of(gpu) if isinstance(link.state, Missing)]
    down = [link for link in links_of(gpu) if link.state in (LinkState.DOWN, LinkState.BLOCKED)]
    if unread and (up + len(unread) >= expected or not down):
        return unread[0]
    if isinstance(links, Missing) and not any(map(_links_up, node.like_gpus(gpu))):
        if severity is not Severity.FAIL or node.host.sees_all_gpus is False:
            return links
        severity = Severity.WARN  # No GPU reports any link, which may be the driver's doing.
    evidence = [Evidence("links up", str(up), f"{expected}, {source}", gpu.cite("nvlinks"))]
    if down and up:
        in_use = node.over_model(gpu, _links_in_use)
        indices = _newly_down([link.index for link in down], expected - up, in_use)
        evidence.append(Evidence("down", f"link {listed(indices)}"))
    summary = f"{expected - up} of {expected} NVLinks {'is' if expected - up == 1 else 'are'} down"
    if severity is Severity.FAIL:
        return Fault(node.gpu_subject(gpu), summary, evidence)
    advice = "nothing if this machine is built or given that way; otherwise reset the GPU"
    return Fault(node.gpu_subject(gpu), summary, evidence, severity, Action.WATCH, advice)


def _stateless(gpu: Gpu, reason: Missing, node: Node) -> Outcome:
    """Links that never trained may have no state, but that does not prove them down."""
    expected, source, severity = _expected_links(gpu, node)
    firm = severity is Severity.FAIL and node.host.sees_all_gpus is not False
    should_have = expected and (firm or any(map(_links_up, node.like_gpus(gpu))))
    if reason.code != _NVML_NOT_SUPPORTED or not should_have:
        return reason
    evidence = [Evidence("link states", "none", f"{expected}, {source}", gpu.cite("nvlinks"))]
    summary = "the GPU reports no state for its NVLinks"
    return Fault(node.gpu_subject(gpu), summary, evidence, Severity.WARN)


def _newly_down(down: list[int], lacking: int, in_use: set[int]) -> list[int]:
    """Leaves out the links that the model never uses, as six of an H100 NVL's eighteen."""
    wanted = [index for index in down if index in in_use]
    return wanted if len(wanted) == lacking else down


def _absent_peers(node: Node) -> tuple[int, bool]:
    """How many GPUs have withdrawn from a mesh, taking both ends of their links down, and whether
    more may have that we cannot see.
    """
    in_mig = sum(gpu.mig_enabled is True for gpu in node.all_gpus)
    for_guests = len(node.pci.with_role(Role.GPU)) - len(node.gpus_on_bus)
    return in_mig + for_guests, node.host.sees_all_gpus is False


def _expected_links(gpu: Gpu, node: Node) -> tuple[int, str, Severity]:
    inferred = _inferred_links(gpu, node)
    if node.expect.nvlinks_per_gpu is None:
        return inferred
    source, severity = node.expectations.basis("nvlinks_per_gpu")
    if severity is Severity.WARN and inferred[0] > _links_up(gpu):
        return inferred
    return node.expect.nvlinks_per_gpu, f"from {source}", severity


def _inferred_links(gpu: Gpu, node: Node) -> tuple[int, str, Severity]:
    model, up = node.model(gpu), _links_up(gpu)
    siblings = node.like_gpus(gpu)
    best = max(up, node.over_model(gpu, _most_links_up))
    designed = model.nvlinks if model else 0
    switched = uses_switches(node)
    if not designed:
        linked_to = not (up or switched) and any(
            link.is_up and isinstance(gpu.pci, str) and link.far_pci == gpu.pci
            for other in siblings
            for link in links_of(other)
        )
        unbridged = up == 0 and not switched and not linked_to
        # A bridge carries four or six links, and a dead one is down on both of its cards.
        present = len(links_of(gpu))
        if model and model.nvlink_gbs and up == best < present and up % 4 and up % 6:
            whole = min(n for n in range(up, up + 4) if n % 4 == 0 or n % 6 == 0)
            return whole, "to fill its bridges", Severity.FAIL if up % 2 else Severity.WARN
        return (0 if unbridged else best), "as on its siblings", Severity.FAIL
    if best >= designed or (up < best and (switched or up == 0)):
        return best, "as on its siblings", Severity.FAIL
    # Every GPU falls short of the design, which is a fault only if the whole board is ours.
    assert model is not None
    whole_board = (
        len(siblings) + 1 >= GPUS_PER_SWITCHED_BOARD
        or (bool(node.nvswitches) and node.host.virtual is not True)
        or (node.host.virtual is False and bool(model.board_sizes))
    )
    severity = Severity.INFO if node.host.virtual is True else Severity.WARN
    return designed, f"by design on {model.name}", Severity.FAIL if whole_board else severity


@gpu_rule("nvlink.slow")
def link_slow(gpu: Gpu, node: Node) -> Outcome:
    awake = [link for link in links_of(gpu) if link.state is LinkState.UP]
    if not awake:
        return _no_links(gpu)
    speeds = _speeds(gpu)
    if not speeds:
        unread = awake[0].speed_mbps
        return unread if isinstance(unread, Missing) else Missing(Why.FAILED, "link speeds read 0")
    model = node.model(gpu)
    nominal = model.nvlink_gbs * 1000 if model else 0
    fastest, most_usual = node.over_model(gpu, _fastest_and_commonest)
    usual = fastest if nominal else most_usual
    by_siblings = any(speed < usual * _SLOW_SHARE for speed in speeds.values())
    expected = usual if by_siblings else nominal
    slow = {index: speed for index, speed in speeds.items() if speed < expected * _SLOW_SHARE}
    if not slow:
        return PASS
    wanted = f"{expected / 1000:g} GB/s, {'as on like links' if by_siblings else 'by design'}"
    evidence = [
        Evidence(f"link {index}", f"{speed / 1000:g} GB/s", wanted, gpu.cite("nvlinks"))
        for index, speed in list(slow.items())[:_MOST_SHOWN]
    ]
    summary = f"{counted(len(slow), 'NVLink')} trained below full speed"
    return Fault(node.gpu_subject(gpu), summary, evidence, None if by_siblings else Severity.WARN)


def _fastest_and_commonest(gpus: list[Gpu]) -> tuple[int, int]:
    speeds = sorted((speed for gpu in gpus for speed in _speeds(gpu).values()), reverse=True)
    return speeds[0], commonest(speeds)


def _speeds(gpu: Gpu) -> dict[int, int]:
    awake = (link for link in links_of(gpu) if link.state is LinkState.UP)
    return {link.index: speed for link in awake if (speed := value_or(link.speed_mbps, 0))}


@gpu_rule("nvlink.errors")
def link_errors(gpu: Gpu, node: Node) -> Outcome:
    links = [link for link in links_of(gpu) if link.is_up or not isinstance(link.errors, Missing)]
    if not links:
        return _no_links(gpu)
    limits = node.thresholds
    evidence = []
    for link in links:
        for name, count in value_or(link.errors, ()):
            retrained = name in RETRAINING_COUNTERS
            limit = limits.nvlink_recoveries if retrained else limits.nvlink_corrected_errors
            if count < limit:
                continue
            series = Series("nvlink.errors", gpu_key(gpu), f"{link.index}:{name}")
            if not has_stood_still(node, series, count):
                what, wanted = f"link {link.index} {name} errors", f"fewer than {limit:,}"
                evidence.append(Evidence(what, f"{count:,}", wanted, link.cite("errors")))
    if evidence:
        return Fault(node.gpu_subject(gpu), "NVLink errors were counted", evidence[:_MOST_SHOWN])
    return next((link.errors for link in links if isinstance(link.errors, Missing)), PASS)


@gpu_rule("nvlink.c2c-down")
def c2c_down(gpu: Gpu, node: Node) -> Outcome:
    links, model = gpu.c2c_links, node.model(gpu)
    superchip = model is not None and model.form == "superchip"
    if isinstance(links, Missing):
        return links if superchip else NOT_APPLICABLE
    down = [link.index for link in links if link.up is False]
    # The same die on an x86 board can list C2C links that are never brought up.
    if not links or (len(down) == len(links) and not superchip):
        return NOT_APPLICABLE
    if not down:
        return next((link.up for link in links if isinstance(link.up, Missing)), PASS)
    evidence = [Evidence("down", f"link {listed(down)}", "none", gpu.cite("c2c_links"))]
    return Fault(node.gpu_subject(gpu), f"{len(down)} of {len(links)} C2C links down", evidence)
