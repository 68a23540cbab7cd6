"""What to expect of a node: from the config, else a baseline, else its platform's profile."""

from fnmatch import fnmatchcase

from nodevet.model.findings import Severity
from nodevet.model.gpu import FarEnd
from nodevet.model.pci import INFINIBAND_CLASS, Role
from nodevet.model.rdma import INFINIBAND
from nodevet.model.reading import Reading, value_or
from nodevet.model.snapshot import Snapshot
from nodevet.rules.profile import Expect, Match, Profile
from nodevet.rules.profiles import NO_PROFILE, platforms_for
from nodevet.rules.settings import Settings

# Among the gpu_ids of a machine that is never built without GPUs, and so is known with none left.
_NO_GPU = 0x0000


class Expectations:
    def __init__(self, configured: Expect, profiles: list[Profile]) -> None:
        values = {}
        self._bases: dict[str, tuple[str, Severity]] = {}
        for key in Expect.__struct_fields__:
            giver = next((p for p in profiles if getattr(p.expect, key) is not None), None)
            if giver is None or getattr(configured, key) is not None:
                values[key] = getattr(configured, key)
                self._bases[key] = f"expect.{key}", Severity.FAIL
            else:
                values[key] = getattr(giver.expect, key)
                severity = Severity.WARN if key in giver.unverified else Severity.FAIL
                self._bases[key] = (
                    f"{'baseline' if giver.parts else 'profile'} {giver.name}",
                    severity,
                )
        self.values = Expect(**values)

    def basis(self, key: str) -> tuple[str, Severity]:
        """Where an expectation comes from, and the most that falling short of it can mean."""
        return self._bases[key]


def profiles_for(snapshot: Snapshot, settings: Settings) -> list[Profile]:
    """The one that counts most comes first."""
    chosen = settings.profile
    if chosen is not None and not chosen.parts:
        return [] if chosen == NO_PROFILE else [chosen]
    return [profile for profile in (chosen, recognise_platform(snapshot)) if profile]


def recognise_platform(snapshot: Snapshot) -> Profile | None:
    on_bus = [device.device for device in value_or(snapshot.pci, ()) if device.role is Role.GPU]
    listed = [gpu.device_id for gpu in value_or(snapshot.gpus, ())]
    ids = {each for each in (*on_bus, *listed) if isinstance(each, int)}
    if not ids and "pci" in snapshot.complete and value_or(snapshot.pci, ()):
        ids = {_NO_GPU}
    matching = [p for p in platforms_for(frozenset(ids)) if _matches(p.match, snapshot, ids)]
    # A profile that names the machine says more than one that names only its board.
    return max(matching, key=lambda profile: bool(profile.match.product), default=None)


def _matches(match: Match, snapshot: Snapshot, gpu_ids: set[int]) -> bool:
    ports = [port for nic in value_or(snapshot.nics, ()) for port in nic.ports]
    infiniband = any(port.link_layer == INFINIBAND for port in ports) or any(
        device.class_code == INFINIBAND_CLASS for device in value_or(snapshot.pci, ())
    )
    # A guest can be shown its host's product name. Saved evidence seldom says that it is no guest.
    virtual = value_or(snapshot.host.virtual, False if match.product else None)
    return (
        not gpu_ids.isdisjoint(match.gpu_ids)
        and _is_named(snapshot.host.product, match.product)
        and _is_named(snapshot.host.vendor, match.vendor)
        and match.virtual in (None, virtual)
        and match.infiniband in (None, infiniband)
        and match.nvlink_to in (None, _nvlinks_lead_to(snapshot))
    )


def _is_named(name: Reading[str], globs: tuple[str, ...]) -> bool:
    return not globs or any(fnmatchcase(value_or(name, "").lower(), g.lower()) for g in globs)


def _nvlinks_lead_to(snapshot: Snapshot) -> str | None:
    gpus = value_or(snapshot.gpus, ())
    ends = {link.far_end for gpu in gpus for link in value_or(gpu.nvlinks, ())}
    if FarEnd.SWITCH in ends or any(d.role is Role.NVSWITCH for d in value_or(snapshot.pci, ())):
        return "switch"
    return "gpu" if FarEnd.GPU in ends else None
