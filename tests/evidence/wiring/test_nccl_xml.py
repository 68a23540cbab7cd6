from collections import Counter

from nodevet.model.gpu import FarEnd
from nodevet.model.pci import Role
from nodevet.model.reading import UNTOLD, Missing
from tests.evidence.wiring.reading import devices, pieces, problems, sample, snapshot

DUMP = sample("nccl.xml")
HINT = """<system version="1"><cpu numaid="0">
<pci busid="ffff:ff:01.0" class="0x060400" vendor="0xffff" link_speed="8 GT/s" link_width="16">
<pci busid="0001:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>
</pci></cpu></system>"""


def mesh(counts, sm=70, device="0x1db5"):
    """A dump of directly linked GPUs, from each one's link counts by peer."""
    gpus = (
        f'<pci busid="0000:1{index}:00.0" class="0x030200" vendor="0x10de" device="{device}">'
        f'<gpu dev="{index}" sm="{sm}">'
        + "".join(
            f'<nvlink target="0000:1{peer}:00.0" count="{count}" tclass="0x030200"/>'
            for peer, count in peers.items()
        )
        + "</gpu></pci>"
        for index, peers in enumerate(counts)
    )
    return f'<system version="1"><cpu numaid="0">{"".join(gpus)}</cpu></system>'


def failures(text):
    return {(rule, device) for rule, severity, device in problems(text) if severity == "fail"}


def test_reads_a_dump():
    [(described, read)] = pieces(f"My dump:\n{DUMP}Is it right?")
    assert (described.format, described.lines, described.incomplete) == ("NCCL XML", (3, 29), "")
    assert [(gpu.index, gpu.pci, gpu.device_id) for gpu in read.gpus] == [
        (2, "0000:a3:00.0", 0x2330),
        (5, "0000:23:00.0", 0x2330),
    ]
    ends = [Counter((k.far_end, k.far_pci) for k in gpu.nvlinks if k.is_up) for gpu in read.gpus]
    assert ends == [
        {(FarEnd.SWITCH, UNTOLD): 18},
        {(FarEnd.SWITCH, "0000:05:00.0"): 8, (FarEnd.SWITCH, "0000:06:00.0"): 10},
    ]
    assert read.gpus[1].nvlinks[8].source == "f:9"
    assert {nic.name: nic.pci for nic in read.nics} == {
        "mlx5_3": "0000:24:00.0",
        "mlx5_4": "0000:24:00.0",
        "eth0": UNTOLD,
    }
    assert set(read.wiring.paths) == {("GPU 2", "eth0", "PHB"), ("GPU 5", "eth0", "SYS")}
    assert [node.cpus for node in read.numa_nodes] == [(0, 1, 2, 3), (4, 5, 6, 7, 32)]
    assert (read.complete, failures(DUMP)) == (set(), set())


def test_link_figures_are_what_a_link_can_do():
    bus = devices(DUMP)
    nic = bus["24:00.0"]
    assert (nic.max_generation, nic.max_width, nic.width) == (4, 8, UNTOLD)
    assert (nic.parent, bus["21:00.0"].whole_switch) == ("0000:21:00.0", True)
    assert nic.host_bridge == bus["23:00.0"].host_bridge != bus["a3:00.0"].host_bridge
    assert (bus["a3:00.0"].max_width, bus["a3:00.0"].numa_node) == (UNTOLD, 1)


def test_a_hint_files_figures_are_no_readings():
    read = snapshot(HINT)
    switch, gpu = read.pci
    assert (gpu.role, gpu.max_width, switch.vendor) == (Role.GPU, UNTOLD, UNTOLD)
    assert (read.host.virtual, read.gpus) == (True, UNTOLD)


def test_links_lost_to_a_switch_fail():
    assert ("nvlink.down", "GPU 5") in failures(DUMP.replace('count="10"', 'count="9"'))


def test_part_of_a_mesh_is_not_broken_but_a_whole_board_can_be():
    assert problems(mesh([{1: 2, 2: 1}, {0: 2}, {0: 1}])) == set()
    board = [{peer: 4 for peer in range(4) if peer != index} for index in range(4)]
    assert failures(mesh(board, 80, "0x20b0")) == set()
    board[0][1] = board[1][0] = 3
    assert failures(mesh(board, 80, "0x20b0"))


def test_links_to_the_gpu_itself_are_unread():
    text = mesh([{0: 12}, {1: 12}], 80, "0x20b5")
    assert all(isinstance(gpu.nvlinks, Missing) for gpu in snapshot(text).gpus)
    assert problems(text) == set()


def test_each_host_of_a_fabric_is_its_own_piece():
    text = DUMP.replace('numaid="0"', 'host_hash="0xa" numaid="0"')
    text = text.replace('numaid="1"', 'host_hash="0xb" numaid="0"')
    hosts = {p.snapshot.hostname: [gpu.index for gpu in p.snapshot.gpus] for p in pieces(text)}
    assert hosts == {"0xa": [5], "0xb": [2]}


def test_a_gpu_repeated_for_two_ranks_counts_once():
    text = DUMP.replace("</gpu>", '</gpu><gpu dev="5" sm="90" rank="2"/>', 1)
    assert [gpu.index for gpu in snapshot(text).gpus] == [2, 5]


def test_an_excerpt_is_read_and_marked():
    [(described, read)] = pieces(DUMP[DUMP.index('<cpu numaid="1"') :])
    assert [gpu.index for gpu in read.gpus] == [2]
    assert described.incomplete == "the start of the XML is left out"


def test_links_that_were_snipped_are_not_down():
    text = DUMP.replace('<nvlink target="0000:06:00.0" count="10" tclass="0x068000"/>', "...")
    assert "line 8" in pieces(text)[0].input.incomplete
    assert isinstance(pieces(text)[0].snapshot.gpus[0].nvlinks, Missing)


def test_entities_are_not_expanded():
    doctype = '<!DOCTYPE system [<!ENTITY name "mlx5_9">]>\n'
    [(described, read)] = pieces(doctype + DUMP.replace("eth0", "&name;"))
    assert "undefined entity" in described.incomplete
    assert [nic.name for nic in read.nics] == ["mlx5_3", "mlx5_4"]


def test_depth_is_limited():
    text = '<system version="1"><cpu numaid="0">' + '<pci busid="0000:01:00.0">' * 5000
    assert "more than 64 deep" in pieces(text)[0].input.incomplete
