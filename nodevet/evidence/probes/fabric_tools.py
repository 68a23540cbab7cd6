"""Saved output of nvbandwidth, p2pBandwidthLatencyTest, nccl-tests and perftest."""

from collections.abc import Iterable
from importlib import import_module

from nodevet.evidence.pieces import Format, Piece, Text


def _format(module: str, *marks: str) -> Format:
    def read(text: Text) -> Iterable[Piece]:  # The reader is imported only once a mark is seen.
        pieces: Iterable[Piece] = import_module(f"{__package__}.{module}").read(text)
        return pieces

    return Format(marks, read)


FORMATS: tuple[Format, ...] = (
    _format("nvbandwidth_text", "nvbandwidth Version", "GPU(column)"),
    _format("nvbandwidth_json", '"nvbandwidth"'),
    _format("p2p_sample", "P2P=", "P2P (Peer-to-Peer)"),
    _format("nccl_tests", "busbw", "nThread ", "Out of bounds values", "Test failure common.cu"),
    _format(
        "perftest",
        "#bytes",
        "Number of qps",
        "Infiniband/RoCE device",
        "init the socket connection",
    ),
)
