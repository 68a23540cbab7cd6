"""What one PCIe link carries, and could carry."""

from msgspec import Struct

from nodevet.model.gpu import Gpu
from nodevet.model.pci import PciDevice
from nodevet.model.reading import Reading, Why, is_missing, value_or

# One way, after line coding.
_GBS_PER_LANE = {1: 0.25, 2: 0.5, 3: 0.9846, 4: 1.9692, 5: 3.9385, 6: 7.5625, 7: 15.125}
_WIDTHS = (1, 2, 4, 8, 12, 16, 32)
_FASTEST_WHEN_IDLE = 2
_BUSY_PERCENT = 30


class Link(Struct, frozen=True, kw_only=True):
    """Where the evidence gives only the negotiated figures, or only the possible, both agree."""

    address: str  # Of the device or upstream port below the link.
    generation: int
    width: int
    possible_generation: int  # The lower of what the two ends can do.
    possible_width: int
    idle: bool = False  # A GPU has slowed the link to save power; `generation` is the waking one.

    @property
    def gbs(self) -> float:
        return round(_GBS_PER_LANE[self.generation] * self.width, 2)

    @property
    def possible_gbs(self) -> float:
        return round(_GBS_PER_LANE[self.possible_generation] * self.possible_width, 2)


def pcie_link(
    address: str, device: PciDevice | None, port: PciDevice | None, gpu: Gpu | None
) -> Link | None:
    """From the device, the port above it, and NVML where the device is a GPU."""
    device, port = device or PciDevice(address=address), port or PciDevice(address=address)
    nvml = gpu or Gpu()
    if device.responds is False or is_missing(nvml.trouble, Why.LOST):  # What it reads is noise.
        return None
    width = next(iter(_widths(nvml.pcie_width, device.width)), None)
    generation = next(iter(_generations(nvml.pcie_generation, device.generation)), None)
    own_widths = _widths(device.max_width) or _widths(nvml.pcie_max_width)
    own_generations = _generations(nvml.pcie_max_generation, device.max_generation)
    top_width = min(own_widths + _widths(port.max_width)) if own_widths else None
    top_generation = (
        min(own_generations + _generations(port.max_generation)) if own_generations else None
    )
    if width and port.address != address:  # The bus is read last, so it may know of a retrain.
        width = min([width, *_widths(device.width)])
    width, generation = width or top_width, generation or top_generation
    if width is None or generation is None:
        return None
    resting = gpu is not None and value_or(gpu.utilization_percent, 0) < _BUSY_PERCENT
    slowed = resting and generation <= _FASTEST_WHEN_IDLE
    if slowed and top_generation is None:
        return None
    top_generation = max(top_generation or 0, generation)
    idle = slowed and generation < top_generation
    return Link(
        address=address,
        generation=top_generation if idle else generation,
        width=width,
        possible_generation=top_generation,
        possible_width=max(top_width or 0, width),
        idle=idle,
    )


def _widths(*readings: Reading[int]) -> list[int]:
    return [width for width in readings if isinstance(width, int) and width in _WIDTHS]


def _generations(*readings: Reading[int]) -> list[int]:
    return [each for each in readings if isinstance(each, int) and each in _GBS_PER_LANE]
