"""Saved output of nvbandwidth, p2pBandwidthLatencyTest, nccl-tests and perftest."""

import re
from collections.abc import Iterable
from importlib import import_module

from nodevet.evidence.pieces import Format, Line, Piece, Text

# What kubectl logs --timestamps and CI systems put before each line.
_STAMP = r"^\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-][\d:]{4,5}) "
# Open MPI's and MPICH's launchers tag each write, and a row of nccl-tests takes three.
_RANK = r"\[[\w.@-]{1,100},\d+\]<std(?:out|err)>:|(?:^|(?<=[\dA]))\[\d{1,7}\](?= )"


def _untagged(text: Text) -> Text:
    tag = re.compile(f"{_STAMP}|{_RANK}")
    return Text(text.name, [Line(number, tag.sub("", words)) for number, words in text.lines])


def _format(module: str, *marks: str) -> Format:
    def read(text: Text) -> Iterable[Piece]:  # The reader is imported only once a mark is seen.
        pieces: Iterable[Piece] = import_module(f"{__package__}.{module}").read(_untagged(text))
        return pieces

    return Format(marks, read)


FORMATS: tuple[Format, ...] = (
    _format("nvbandwidth_text", "nvbandwidth Version", "GPU(column)"),
    _format("nvbandwidth_json", '"nvbandwidth"'),
    _format("p2p_sample", "P2P=", "P2P (Peer-to-Peer)"),
    _format("nccl_tests", "busbw", "nThread ", "Out of bounds values", "Test failure common.cu"),
    _format("nccl_json", '"nccl_version"'),
    _format("perftest_json", "Number_of_qps"),
    _format(
        "perftest",
        "#bytes",
        "Number of qps",
        "Infiniband/RoCE device",
        "init the socket connection",
        "Couldn't allocate MR",
    ),
)
