"""Keeps the names of network mounts out of a capture, unless a finding may need them."""

from msgspec.structs import replace

from nodevet.model.reading import Missing, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.model.storage import CuFile, Gds, Mount


def without_needless_names(snapshot: Snapshot) -> Snapshot:
    """They are the names of other people's homes and projects."""
    gds = value_or(snapshot.gds, Gds())
    uses_gds = value_or(gds.buffers_mapped, 0) or value_or(gds.config, CuFile()) != CuFile()
    if isinstance(snapshot.mounts, Missing) or uses_gds:
        return snapshot
    mounts = (
        _unnamed(mount, number) if _is_needless(mount) else mount
        for number, mount in enumerate(snapshot.mounts)
    )
    return replace(snapshot, mounts=tuple(mounts))


def _is_needless(mount: Mount) -> bool:
    at_fault = mount.answers is False or value_or(mount.lost_targets, ())
    return mount.is_network and mount.mount != "/" and not at_fault


def _unnamed(mount: Mount, number: int) -> Mount:
    return replace(mount, mount=f"/unnamed-{number}", device="unnamed")
