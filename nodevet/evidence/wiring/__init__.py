"""Readers of saved topology. Each is imported only once a text bears its marks."""

from collections.abc import Callable, Iterable
from importlib import import_module

from nodevet.evidence.pieces import Format, Piece, Text


def _reader(module: str) -> Callable[[Text], Iterable[Piece]]:
    def read(text: Text) -> Iterable[Piece]:
        pieces: Iterable[Piece] = import_module(f"{__name__}.{module}").read(text)
        return pieces

    return read


_LISTING_MARKS = ("ontroller: ", "ontroller [0", "ridge: ", "ridge [06", "LnkSta:")
_NUMERIC_MARKS = (" 10de:", " 15b3:", "[10de:", "[15b3:")

# The listing states the classes that the tree can only infer from names, so it comes first.
FORMATS: tuple[Format, ...] = (
    Format(("GPU0", "CPU Affinity"), _reader("smi_topo")),
    Format((*_LISTING_MARKS, *_NUMERIC_MARKS), _reader("lspci_listing")),
    Format(("]-+-", "]--+-", "]---"), _reader("lspci_tree")),
    Format(("<topology",), _reader("hwloc_xml")),
    Format(("<system", "numaid="), _reader("nccl_xml")),
)
