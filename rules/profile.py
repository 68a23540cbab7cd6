"""A profile says what a kind of machine, or one known-good machine, has."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Amount = Annotated[float, Meta(ge=0)]
PathName = Literal["PIX", "PXB", "PHB", "NODE", "SYS"]
Fact = str | int | float | bool


class Expect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None leaves the expectation to the hardware's own design and its siblings."""

    gpus: Count | None = None
    nvlinks_per_gpu: Count | None = None
    nvlink_wiring: Literal["switch", "mesh", "cube-mesh", "pairs"] | None = None
    nvswitches: Count | None = None
    rail_adapters: Count | None = None
    active_ports: Count | None = None
    port_rate_gbps: Amount | None = None
    pcie_width: Count | None = None
    pcie_generation: Count | None = None
    sockets: Count | None = None
    power_limit_watts: Amount | None = None
    ecc: bool | None = None
    imex: bool | None = None


class Match(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that is given must hold. No key is a count: a missing part must not change the match."""

    gpu_ids: tuple[int, ...] = ()
    product: tuple[str, ...] = ()  # Globs for DMI's product name.
    vendor: tuple[str, ...] = ()
    virtual: bool | None = None
    nvlink_to: Literal["switch", "gpu"] | None = None
    infiniband: bool | None = None


class KnownPart(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["host", "gpu", "nic", "nvswitch", "switch", "nvme"]
    name: str
    pci: str | None = None
    facts: dict[str, Fact] = {}


class Profile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    title: str = ""
    source: str = ""
    match: Match = Match()
    expect: Expect = Expect()
    unverified: tuple[str, ...] = ()  # Keys of `expect` that may warn, but never fail a node.
    parts: tuple[KnownPart, ...] = ()  # Only a baseline lists them.
