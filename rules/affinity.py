"""Affinity rules, which are data: each part of one kind needs parts of another kind nearby."""

from functools import cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from nodevet.model.findings import Action, Severity
from nodevet.rules.data import packaged
from nodevet.rules.profile import Amount, PathName
from nodevet.rules.rule_docs import RuleDoc

SITE = "site."


class AffinityRule(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    each: Literal["gpu", "nic", "drive", "socket"] = "gpu"
    needs: Literal["port", "nic", "gpu", "drive"] = "port"  # A port must be active.
    count: Annotated[int, Meta(ge=1)] = 1
    within: PathName = "SYS"
    rate_gbps: Amount | None = None
    link_layer: Literal["InfiniBand", "Ethernet"] | None = None
    bandwidth_gbs: Amount | None = None  # Of the narrowest PCIe hop on the way.
    balanced: bool = False  # As many for each GPU as the best-served socket has.
    # Applies only where the node has such parts, and only informs where all fall short alike.
    advisory: bool = False
    severity: Severity = Severity.WARN
    advice: str = ""

    @property
    def wanted(self) -> str:
        rate = f"{self.rate_gbps:g} Gb/s " if self.rate_gbps else ""
        layer = f"{self.link_layer} " if self.link_layer else ""
        noun = {"port": f"active {rate}{layer}port", "nic": "NIC", "gpu": "GPU", "drive": "drive"}
        reach = (
            "" if self.within == "SYS" or self.each == "socket" else f" at {self.within} or nearer"
        )
        bandwidth = f" over {self.bandwidth_gbs:g} GB/s" if self.bandwidth_gbs else ""
        return f"{self.count} {noun[self.needs]}{'s' * (self.count > 1)}{reach}{bandwidth}"

    @property
    def doc(self) -> RuleDoc:
        """The words of a site's own rule."""
        return RuleDoc(
            title=f"Each {self.each} has {self.wanted}",
            severity=self.severity,
            action=Action.CONFIGURE,
            meaning="This site's config asks for it.",
            blame="The way that the node is built or cabled.",
            confirm=("nodevet topo --matrix",),
            advice=self.advice or "compare the wiring (nodevet topo) with this site's design",
        )


@cache
def built_in_rules() -> dict[str, AffinityRule]:
    return msgspec.convert(packaged("affinity"), dict[str, AffinityRule])
