"""The names of the probes' figures. Most are put together from a tool's words as they are read."""

from functools import cache
from itertools import product

from nodevet.agent.probes.cuda_ledger import _NAMES as CUDA_NAMES
from nodevet.agent.probes.storage import _FIGURES as STORAGE_NAMES
from tests.evidence.saved import read_one

_COLLECTIVES = (
    *("all_reduce", "all_gather", "reduce_scatter", "alltoall", "alltoallv", "broadcast"),
    *("reduce", "sendrecv", "scatter", "gather", "hypercube"),
)
_MATRIX = ["     0      1", " 0 640.10  22.75", " 1  21.50 641.20", ""]


def _nccl():
    for name, busbw in product((*_COLLECTIVES, None), ("400.00", "0.00")):
        half = f"9000 400.00 {busbw} 0"
        yield [
            f"# Collective test starting: {name}_perf" if name else "#",
            "# nThread 1 nGpus 1 minBytes 8 maxBytes 2147483648 step: 2(factor)",
            "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
            *(f"  {size} {size // 4} float none -1 {half} {half}" for size in (8, 1 << 31)),
        ]


def _perftest():
    kinds = [(f"{way}BW", "BW average[Gb/sec]") for way in ("", "Bidirectional ")]
    kinds.append(("Latency", "t_typical[usec]"))
    verbs = ("RDMA_Write", "RDMA_Read", "Send", "Atomic FETCH_AND_ADD", None)
    for verb, (kind, heading), ports, gpu in product(verbs, kinds, ("OFF", "ON"), (False, True)):
        yield [
            *["initializing CUDA"] * gpu,
            *[f"   {verb} {kind} Test", f" Dual-port : {ports}\t\tDevice : mlx5_0"] * bool(verb),
            f" #bytes #iterations {heading}",
            " 65536 1000 392.25",
        ]


def _gdsio():
    operations = ("READ", "WRITE", "RANDREAD", "RANDWRITE", "RANDRW")
    for operation, way in product(operations, ("GPUD", "CPU_GPU", "CPUONLY", "UNHEARD_OF")):
        yield [f"IoType: {operation} XferType: {way} Threads: 8 Throughput: 12.5 GiB/sec"]


def _p2p_sample():
    titles = ("Unidirectional P2P={} Bandwidth", "Bidirectional P2P={} Bandwidth", "P2P={} Latency")
    for title, state in product(titles, ("Enabled", "Disabled")):
        yield [f"{title.format(state)} Matrix (GB/s)", f"   D\\D{_MATRIX[0]}", *_MATRIX[1:]]


def _nvbandwidth():
    """The cases that we rename. Every other keeps the tool's own name."""
    for case in ("host_to_device_memcpy", "device_to_host_memcpy", "device_to_device_memcpy_write"):
        title = "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)"
        yield ["nvbandwidth Version: v0.7", f"Running {case}_ce.", title, *_MATRIX]


def _read(outputs):
    names = []
    for lines in outputs:
        found = [each.name for run in read_one(lines).probes for each in run.measurements]
        assert found, f"no figure was read from {lines}"
        names += found
    return sorted(set(names))


@cache
def measurement_names():
    """By what measures them."""
    return {
        "probe storage": list(STORAGE_NAMES),
        "probe gpu": [name for names in CUDA_NAMES.values() for name in names],
        "nvbandwidth": _read(_nvbandwidth()),
        "p2pBandwidthLatencyTest": _read(_p2p_sample()),
        "nccl-tests": _read(_nccl()),
        "perftest": _read(_perftest()),
        "gdsio": _read(_gdsio()),
    }
