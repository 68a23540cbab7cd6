import re
import textwrap

import pytest

from nodevet.model.reading import UNTOLD
from tests.evidence.wiring.reading import pieces, sample, snapshot

MATRIX = sample("topo.txt")
PATHS = {
    ("GPU 0", "GPU 1", "NV12"),
    ("GPU 2", "GPU 3", "NV12"),
    ("GPU 0", "mlx5_1", "PIX"),
    ("GPU 1", "mlx5_1", "NODE"),
    ("GPU 2", "mlx5_10", "PXB"),
    ("GPU 3", "mlx5_10", "PHB"),
}


def near_paths(read):
    return {path for path in read.wiring.paths if path[2] != "SYS"}


def one_gpu(cells):
    return snapshot(f"\tGPU0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\nGPU0\t X \t{cells}\n$")


def test_reads_paths_names_and_numa_nodes():
    [(described, read)] = pieces("$ nvidia-smi topo -m\n" + MATRIX)
    assert near_paths(read) == PATHS
    assert len(read.wiring.paths) == 15
    assert [(gpu.index, gpu.numa_node) for gpu in read.gpus] == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert [(nic.name, nic.cite("name")) for nic in read.nics] == [
        ("mlx5_1", "f:22"),
        ("mlx5_10", "f:23"),
    ]
    assert read.numa_nodes[1].cpus == (*range(16, 32), *range(48, 64))
    assert read.gpus[2].source == "f:5"
    assert (described.lines, described.incomplete, read.complete) == ((2, 23), "", set())


def wrapped(text):
    rows = text.expandtabs().splitlines()
    return "\n".join(part for row in rows for part in textwrap.wrap(row, 44))


def as_markdown(text):
    head, *rows = [f"| {' | '.join(row.split(chr(9)))} |" for row in text.splitlines()[:7]]
    return "\n".join([head, "|---|---|", *rows, *text.splitlines()[7:]])


PASTES = {
    "tabs expanded": str.expandtabs,
    "one space": lambda text: re.sub(r"[ \t]+", " ", text),
    "no leading tab": str.lstrip,
    "indented": lambda text: textwrap.indent(text, "      "),
    "underline left": lambda text: text.replace("GPU0", "[4mGPU0", 1).replace("ID", "ID[0m", 1),
    "fused header": lambda text: text.replace("GPU0\tGPU1\tGPU2\tGPU3\t", "GPU0GPU1GPU2GPU3"),
    "fused cells": lambda text: text.replace("SYS\tPIX\tSYS\t", "SYSPIX\tSYS"),
    "no header": lambda text: text.partition("\n")[2],
    "title in the header": lambda text: "GPU Topology: " + text,
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "wrapped": wrapped,
    "markdown": as_markdown,
    "old name for SYS": lambda text: text.replace("SYS", "SOC"),
    "among prose": lambda text: f"GPU0 is slow, see:\n{text}\nThanks, GPU1 is fine.",
}


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
def test_pastes_read_alike(paste):
    [(described, read)] = pieces(paste(MATRIX))
    assert read.wiring.paths == snapshot(MATRIX).wiring.paths
    assert [gpu.numa_node for gpu in read.gpus] == [0, 0, 1, 1]
    assert described.incomplete == ""


def test_pcie_only_matrix_says_nothing_of_nvlink():
    pcie = MATRIX.replace("NV12", "NODE")
    assert snapshot(pcie).wiring.shows_nvlink
    assert not snapshot(re.sub(".*NV#.*", "", pcie)).wiring.shows_nvlink
    assert not snapshot("# nvidia-smi topo -mp\n" + pcie.split("Legend")[0]).wiring.shows_nvlink


def test_cells_that_disagree_are_both_kept():
    read = snapshot(MATRIX.replace("GPU1\tNV12", "GPU1\tNV10"))
    assert near_paths(read) - PATHS == {("GPU 1", "GPU 0", "NV10")}


def test_a_cut_does_not_turn_twelve_links_into_one():
    [(described, read)] = pieces(MATRIX[: MATRIX.index("NV12\tSYS\tPXB") + 3])
    assert not [path for path in read.wiring.paths if path[:2] == ("GPU 2", "GPU 3")]
    assert (len(read.gpus), read.wiring.shows_nvlink) == (4, False)
    assert described.incomplete == "only 2 of the matrix's 6 rows are whole"


def test_a_row_that_lost_a_cell_is_taken_from_its_column():
    read = snapshot(MATRIX.replace("SYS\tPIX\t", "PIX\t"))
    assert {(*sorted(path[:2]), path[2]) for path in near_paths(read)} == PATHS


def test_without_the_legend_adapters_keep_their_column_names():
    [(described, read)] = pieces(MATRIX.split("Legend")[0])
    assert [nic.name for nic in read.nics] == ["NIC0", "NIC1"]
    assert "NIC legend" in described.incomplete


@pytest.mark.parametrize(
    ("cells", "nearest", "nodes"),
    [
        ("0-3\t1\t\tN/A", 1, {1: (0, 1, 2, 3)}),
        ("\t1\t\tN/A", 1, {1: UNTOLD}),
        ("0,2,4,6,8,10\t0\t\tN/A", 0, {0: UNTOLD}),
        ("0-3\t0-1\t\tN/A", UNTOLD, {0: UNTOLD, 1: UNTOLD}),
        ("0-3\t0,5-11\t\t4", 0, {0: (0, 1, 2, 3), 4: ()}),
        ("0-3\t0,3-9,11-17\t\tN/A", 0, {0: (0, 1, 2, 3)}),
        ("0-63\t\t\tN/A", UNTOLD, {}),
        ("\t\t\tN/A", UNTOLD, {}),
    ],
)
def test_affinity_columns(cells, nearest, nodes):
    read = one_gpu(cells)
    assert read.gpus[0].numa_node == nearest
    assert {n.number: n.cpus for n in (read.numa_nodes if nodes else ())} == nodes
    assert bool(nodes) == (read.numa_nodes != UNTOLD)


def test_other_matrices_are_not_taken_for_paths():
    assert pieces("\tGPU0\tGPU1\n GPU0\tX\tOK\n GPU1\tOK\tX\n") == []
    assert pieces("\tNVMe0\tNVMe1\nGPU0\tPIX\tSYS\nGPU1\tSYS\tPIX\n") == []


def test_two_matrices_are_two_pieces():
    assert [piece.input.lines for piece in pieces(MATRIX * 2)] == [(1, 22), (23, 44)]
