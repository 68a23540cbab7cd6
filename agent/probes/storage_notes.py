"""What the storage probe saw, and what that means to someone who trains models."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nodevet.agent.probes.storage_files import IN_MEMORY
from nodevet.agent.probes.storage_link import Event, amount
from nodevet.model.probes import Unit, figure
from nodevet.model.storage import NETWORK_FILESYSTEMS

_CHECKPOINT_GB = 500
_MOSTLY_UNCACHED = 0.1
_MOSTLY_CACHED = 0.9
_BRIEF_S = 0.5
_OWN_CACHE = ("zfs", "fuse")  # Besides the page cache, and O_DIRECT need not get past it.


@dataclass
class Seen:
    path: str
    size: int
    streams: int
    filesystem: str = ""
    device: str = ""
    direct: bool | None = None  # None until the files are made.
    small_read: int = 0
    cached: float | None = None  # The share in the page cache before the first read.
    kept: float | None = None  # And before the re-read.
    passes: dict[str, Event] = field(default_factory=dict)

    def rate(self, name: str) -> float | None:
        done = self.passes.get(name)
        return None if done is None else done.bytes / done.seconds

    @property
    def is_remote(self) -> bool:
        return self.filesystem in NETWORK_FILESYSTEMS

    @property
    def served_by_cache(self) -> str:
        """Why the first read did not come from a disk, where that is sure."""
        if self.filesystem in IN_MEMORY:
            return f"{self.filesystem} keeps its files in memory"
        if self.cached is not None and self.cached > _MOSTLY_UNCACHED:
            return f"{self.cached:.0%} of the data could not be put out of the page cache"
        return ""


def notes_on(seen: Seen, gpus: int, virtual: bool) -> Iterator[str]:
    if "checkpoint_write" not in seen.passes:
        return
    how = "with O_DIRECT" if seen.direct else "through the page cache, as there is no O_DIRECT"
    how = "in memory" if seen.filesystem in IN_MEMORY else how
    streams = f"{seen.streams} stream{'s' * (seen.streams > 1)}"
    written = seen.passes["checkpoint_write"].bytes
    kind = f" ({seen.filesystem})" if seen.filesystem else ""
    yield f"{seen.path}{kind}: {amount(written)} in {streams}, {how}"
    yield from _meaning(seen, gpus)
    yield from _caveats(seen, virtual)


def _meaning(seen: Seen, gpus: int) -> Iterator[str]:
    if write := seen.rate("checkpoint_write"):
        yield f"a {_CHECKPOINT_GB} GB checkpoint stalls {_span(_CHECKPOINT_GB * 1e9 / write)}"
    if first := seen.rate("first_read"):
        count = gpus or 8
        fed = f"{count} GPUs at {figure(first / count)} each"
        fed = f"its GPU at {figure(first)}" if count == 1 else fed
        yield f"it {'feeds' if gpus else 'would feed'} {fed} in the first epoch"
    if first and (again := seen.rate("re_read")):
        if seen.kept is not None and seen.kept < _MOSTLY_CACHED:
            yield f"the page cache kept {seen.kept:.0%} of the data, so a re-read goes to storage"
        elif not seen.served_by_cache:
            yield f"later epochs read at {again / first:.1f} times that, if the data fits in memory"
    if small := seen.rate("random_read"):
        wait = figure(seen.streams * seen.small_read / small, Unit.SECONDS)
        yield (
            f"samples of {amount(seen.small_read)}, read at random, come at {figure(small)}, "
            f"and each takes {wait}"
        )


def _caveats(seen: Seen, virtual: bool) -> Iterator[str]:
    written = seen.passes["checkpoint_write"].bytes
    if written < seen.size:
        yield f"there was time for {amount(written)} of {amount(seen.size)}; raise --timeout"
    if (compared := seen.passes.get("compare")) and compared.bytes < written:
        yield f"there was time to compare only {amount(compared.bytes)} byte for byte"
    if seen.served_by_cache:
        yield f"the first read came from memory, not from a disk: {seen.served_by_cache}"
    elif seen.filesystem.startswith(_OWN_CACHE):
        yield (
            f"{seen.filesystem} may serve the first read from a cache of its own, and need not "
            "flush a file that has no name, so these figures may flatter it"
        )
    elif seen.is_remote or virtual:
        owner = "server" if seen.is_remote else "hypervisor"
        yield f"the data was newly written, so the {owner}'s cache may have served the first read"
    elif not seen.direct and seen.cached is None:
        yield "nothing shows whether the first read got past the page cache"
    timed = [
        seen.passes[name] for name in ("checkpoint_write", "first_read") if name in seen.passes
    ]
    briefest = min(each.seconds for each in timed)
    if briefest < _BRIEF_S and written == seen.size and not seen.served_by_cache:
        took = figure(briefest, Unit.SECONDS)
        yield f"a pass took only {took}: a larger --size shows what the storage sustains"


def _span(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"
