"""What forums, mail and ticket systems do to a paste."""

import pytest

from tests.evidence.saved import codes, read, read_one
from tests.evidence.state.saved import edited, problems, sample
from tests.evidence.wiring.reading import SAMPLES


@pytest.mark.parametrize(
    "line",
    [
        "[  812.500000] NVRM: **Xid** (PCI:0000:3b:00): **48**, pid=1, DBE",
        "**[  812.500000] NVRM: Xid (PCI:0000:3b:00): 48, pid=1, DBE**",
        r"\[  812.500000\] NVRM: Xid \(PCI:0000:3b:00\): 48, pid=1, DBE",
        "[&nbsp; 812.500000] NVRM:&nbsp;Xid (PCI:0000:3b:00): 48, name=&lt;unknown&gt;<br>",
    ],
)
def test_markup_does_not_hide_an_xid(line):
    [event] = read_one([line]).log.events
    assert (event.code, event.pci, event.first.uptime_s) == (48, "0000:3b:00.0", 812.5)


def test_html_entities_do_not_hide_a_reading():
    text = edited("nvlink-status.txt", "25.781 GB/s", "<inactive>")
    escaped = text.replace("<", "&lt;").replace(">", "&gt;").replace("\t", "&nbsp; &nbsp;")
    assert problems(escaped) == problems(text) != []


def test_xml_keeps_its_own_escapes():
    text = sample("query.xml").replace("</product_name>", " &lt;x&gt;</product_name>")
    assert read_one(text).gpus[0].name.endswith(" <x>")


def test_a_run_of_backticks_is_no_trap():
    assert codes(read_one(["NVRM: Xid (PCI:0000:3b:00): 48, DBE", f"a{'`' * 400_000}a"])) == [48]


def test_sruns_labels_keep_tasks_apart_and_line_numbers_do_not():
    lines = (SAMPLES / "topo.txt").read_text().splitlines()
    tasks = read([f"{task}: {line}" for line in lines for task in (0, 1)])
    assert {each.hostname: len(each.gpus) for each in tasks} == {"task-0": 4, "task-1": 4}
    numbered = [f"{n}: [    5.000000] NVRM: Xid (PCI:0000:3b:00): 48, DBE" for n in (0, 1, 2)]
    assert read_one(numbered).hostname is None


@pytest.mark.parametrize("gpu", ["GPU 000:BA:80.0", "GPU xxxx:xx:00.0", "******"])
def test_a_redacted_address_still_shows_a_lost_gpu(gpu):
    line = f"Unable to determine the device handle for {gpu}: Unknown Error\n"
    assert problems(line) == [("gpu.lost", "GPU")]


def test_ipmitools_output_is_read():
    line = "PS2 Status       | C9h | ok  | 10.2 | Presence detected, Failure detected\n"
    assert [rule for rule, _ in problems(line)] == ["chassis.supply"]
