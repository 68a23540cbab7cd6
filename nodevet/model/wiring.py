"""Paths that a tool has stated outright, as `nvidia-smi topo -m` does."""

from nodevet.model.reading import Sourced


class StatedWiring(Sourced, frozen=True, kw_only=True, tag=True):
    """Devices are named by their labels, such as GPU 0 and mlx5_2."""

    paths: tuple[tuple[str, str, str], ...] = ()  # Two devices, and PIX, NODE, NV12 and so on.
    shows_nvlink: bool = True  # `topo -mp` leaves NVLink out.
