"""A kernel log that is longer than what is parsed or packed at a time."""

import pytest

from nodevet.agent.collectors.kernel_log import parse_ring


@pytest.mark.parametrize("ending", ["\n", ""])
def test_each_notable_record_is_kept_once_and_in_order(ending):
    lines = (
        f"4,{n},{n}000000,-;" + (f"NVRM: Xid (PCI:0000:01:00): 13, pid={n}" if n % 3 else "usb")
        for n in range(1, 9002)
    )
    ring = parse_ring("\n".join(lines) + ending)
    notable = [n for n in range(1, 9002) if n % 3]
    assert [(each.sequence, each.text.partition("=")[2]) for each in ring.records] == [
        (n, str(n)) for n in notable
    ]
    assert [each.sequence for each in reversed(ring.records)] == notable[::-1]
    assert (ring.starts_at_s, ring.gap) == (1, "")
