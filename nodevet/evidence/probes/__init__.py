"""Saved output of benchmarks. A `_tools` module holds only marks, and loads its readers on use."""

from nodevet.evidence.pieces import Format
from nodevet.evidence.probes import fabric_tools, gpu_tools, storage_tools

FORMATS: tuple[Format, ...] = (*fabric_tools.FORMATS, *gpu_tools.FORMATS, *storage_tools.FORMATS)
