import pytest

from nodevet.evidence.merge import merge
from nodevet.evidence.stream import read_stream
from nodevet.model.pci import Role
from tests.corpus import cases
from tests.evidence.inside import check
from tests.evidence.wiring import boards
from tests.evidence.wiring.reading import SAMPLES


@pytest.mark.parametrize(
    ("name", "gpus"),
    [("topo.txt", 4), ("lspci-vv.txt", 1), ("lspci-tv.txt", 3), ("hwloc.xml", 2), ("nccl.xml", 2)],
)
def test_check_reads_each_format(name, gpus):
    result = check(SAMPLES / name)
    assert (result.exit_code, result.json["inventory"]["gpus"]) == (0, gpus)


def test_a_finding_cites_its_line(tmp_path):
    path = tmp_path / "bus.txt"
    path.write_text(text := boards.listing(narrow=0x4C))
    line = text[: text.index("x4 (downgraded)")].count("\n") + 1
    finding = check(path).finding("pcie.width")
    assert (finding["severity"], finding["pci"]) == ("fail", "0000:4c:00.0")
    assert f"bus.txt:{line}" in str(finding["evidence"])


@pytest.mark.parametrize("case", cases("state/bug-report-*"))
def test_a_bug_reports_listings_join_into_one_bus(case):
    with case.input.open("rb") as stream:
        [node] = merge(read_stream(stream, "report", None))
    gpus = [device for device in node.pci if device.role is Role.GPU]
    assert len(gpus) == case.expected["gpus"]
    assert all(gpu.parent and gpu.driver == "nvidia" and gpu.device > 0 for gpu in gpus)
    assert "pci" in node.complete
