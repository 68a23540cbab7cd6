import re

import pytest

from nodevet.model.pci import Role
from nodevet.model.reading import UNTOLD
from tests.evidence.wiring import boards
from tests.evidence.wiring.reading import devices, pieces, problems, sample, snapshot

TREE = sample("lspci-tv.txt")
LINES = TREE.splitlines(keepends=True)


def parents(text):
    return {at: d.parent and d.parent.removeprefix("0000:") for at, d in devices(text).items()}


def test_reads_parents_and_roles():
    bus = devices(TREE)
    assert {at: d.role for at, d in bus.items() if d.role not in (Role.BRIDGE, Role.OTHER)} == {
        "02:00.0": Role.NVME,
        **dict.fromkeys(["19:00.0", "1b:00.0", "0001:81:00.0"], Role.GPU),
        **dict.fromkeys(["1a:00.0", "1a:00.1", "1a:00.2"], Role.NIC),
    }
    chain = ["1b:00.0", "18:08.0", "17:00.0", "16:02.0", None]
    assert [parents(TREE)[at] for at in chain[:-1]] == chain[1:]
    assert [at for at, d in bus.items() if d.virtual_function] == ["1a:00.2"]
    assert (bus["1b:00.0"].host_bridge, bus["1b:00.0"].source) == ("0000:16", "f:9")
    assert (bus["0001:81:00.0"].host_bridge, bus["0001:81:00.0"].device) == ("0001:80", 0x2235)
    assert snapshot(TREE).complete == {"pci"}


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: re.sub(r"(?m)^ +", "", text),
        lambda text: re.sub(r" +", " ", text),
        lambda text: text.replace("\\", ""),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("Audio Controller", "Audio\nController"),
    ],
)
def test_columns_do_not_matter(paste):
    assert parents(paste(TREE)) == parents(TREE)


def test_a_tree_without_names_gives_parents_and_proves_no_absence():
    bare = re.sub(r"(?m)(?<=\.\d)  .*", "", TREE)
    assert parents(bare) == parents(TREE)
    assert devices(bare)["19:00.0"].class_code == UNTOLD
    assert snapshot(bare).complete == set()


def test_a_port_with_two_buses_is_the_parent_on_both():
    text = "-[0000:00]---01.0-[01-02]--+-[0000:01]---00.0\n  \\-[0000:02]---10.0\n"
    assert parents(text) == {"00:01.0": None, "01:00.0": "00:01.0", "02:10.0": "00:01.0"}


@pytest.mark.parametrize("kept", ["NVIDIA", "Mellanox", "2235", "NVIDIA|Mellanox", "Samsung"])
def test_what_grep_leaves_is_never_put_in_the_wrong_place(kept):
    text = "".join(line for line in LINES if re.search(kept, line))
    found, truth = parents(text), parents(TREE)
    # The domain is on a line that grep has left out.
    truth |= {"81:00.0": None}
    assert found
    assert all(parent in (truth[at], None) for at, parent in found.items())
    assert snapshot(text).complete == set()


def test_a_cut_tree_is_incomplete():
    [(described, read)] = pieces("".join(LINES[:6]))
    assert "cut off" in described.incomplete
    assert read.complete == set()


def test_an_absent_gpu_fails():
    assert problems(boards.tree()) == set()
    assert ("gpu.count", "fail", "node") in problems(boards.tree(without=0x4C))


def test_one_branch_cut_out_by_hand_keeps_its_shape():
    branch = [LINES[3].replace("[0000:16]---", "").strip(), *LINES[4:9]]
    margin = LINES[3].index("--+-") - branch[0].index("--+-")
    found = parents("\n".join([branch[0], *(line[margin:] for line in branch[1:])]))
    inside = {at: parent for at, parent in parents(TREE).items() if "18" <= at[:2] <= "1b"}
    assert found == {"17:00.0": None, **inside}
