"""GPUDirect Storage. Most nodes do not use it, and on those these rules say nothing."""

from collections.abc import Callable, Iterator

from nodevet.checks.node import Node
from nodevet.checks.outcome import NOT_APPLICABLE, Outcome
from nodevet.checks.registry import rule
from nodevet.model.reading import Missing, value_or
from nodevet.model.storage import CuFile, Gds


def _is_asked(node: Node) -> bool:
    """Saved output of gdsio comes without the node that it ran on."""
    probed = any(run.probe == "gds" for run in node.snapshot.probes)
    return probed and isinstance(node.snapshot.gds, Gds)


def _is_relied_on(node: Node) -> bool:
    """That nvidia_fs is loaded, or cufile.json exists, shows only that CUDA was installed."""
    if any(rule_id.startswith("gds.") for rule_id in node.settings.severity):
        return True
    gds = node.snapshot.gds
    if isinstance(gds, Missing):
        return False
    config = value_or(gds.config, CuFile())
    strict = gds.nvidia_fs is True and not config.allow_compat_mode
    return config.p2pdma or strict or value_or(gds.buffers_mapped, 0) > 0


def _register(name: str, applies: Callable[[Node], bool]) -> None:
    @rule(f"gds.{name}")
    def check(node: Node) -> Iterator[Outcome]:
        gds, mounts = node.snapshot.gds, node.snapshot.mounts
        if not applies(node) or node.has_no_gpu:
            yield NOT_APPLICABLE
        elif isinstance(gds, Missing):
            yield gds
        elif isinstance(mounts, Missing):
            yield mounts
        else:
            from nodevet.checks.gds_readiness import JUDGES  # Few nodes need to load it.

            yield from JUDGES[name](gds, node)


for _name in ("driver", "config", "filesystem", "acs", "iommu"):
    _register(_name, lambda node: _is_asked(node) or _is_relied_on(node))
_register("path", _is_asked)
