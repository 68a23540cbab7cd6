"""Each screen and key, as an operator uses them."""

from tests.tui.driving import dashboard, piloted
from tests.tui.nodes import Story, lost_gpu

LINK_CUT = {"part": "gpu 5 link 7", "remove": True}
NARROW = {"part": "gpu 2 pci", "set": {"width": 4}}
PORT_DOWN = {"part": "nic mlx5_6 port 1", "set": {"state": "Down", "physical_state": "Polling"}}


@piloted
async def test_a_small_terminal_shows_the_verdict_the_worst_finding_and_every_gpu():
    async with dashboard(lost_gpu()) as operator:
        assert operator.lines[0].startswith(" FAIL  sim-node (simulated): take this node out")
        assert operator.lines[1].startswith(" ✖ FAIL GPU 3: ")
        assert operator.row("GPU 3") == "GPU 3 ✖ FAIL LOST: GPU is lost"
        for index in (0, 1, 2, 4, 5, 6, 7):
            assert operator.row(f"GPU {index} ✔ ok 90% 10/80G {50 + index}C")
        assert "↓" not in operator.text
        assert "< GPU 1 >" in await operator.press("down", "j", "k", "enter")
        assert "< mlx5_7 >" in await operator.press("1", "end", "enter")
        assert "< GPU 0 >" in await operator.press("1", "home", "enter")


@piloted
async def test_failures_come_in_the_order_of_check_even_on_a_small_terminal():
    story = Story(changes=[LINK_CUT, NARROW])
    first, second = story.frame().report.findings
    assert first.action.rank < second.action.rank
    async with dashboard(story) as operator:
        assert operator.lines[1].startswith(f" ✖ FAIL {first.subject.device}: {first.summary}")
        assert operator.lines[1].endswith("+1 more")
        assert f"✖ FAIL {second.subject.device}: {second.summary}" in operator.text
        await operator.press("4")
        assert first.summary[:20] in operator.lines[5]


@piloted
async def test_the_parts_behind_a_narrow_switch_are_not_called_ok():
    async with dashboard(
        Story(changes=[{"part": "gpu 2 uplink", "set": {"width": 8}}])
    ) as operator:
        assert operator.row("GPU 2 → hit")
        assert operator.row("mlx5_2 → hit")
        assert operator.row("GPU 3 ✔ ok")


@piloted
async def test_tab_turns_help_closes_the_theme_changes_and_q_quits():
    async with dashboard(Story()) as operator:
        assert "[2 Topology]" in await operator.press("tab")
        assert "[6 Processes]" in await operator.press("shift+tab", "shift+tab")
        assert "Previous incident" in await operator.press("question_mark")
        assert "neither zero nor healthy" in await operator.press("pagedown")
        assert "Next screen" in await operator.press("pageup")
        assert "[6 Processes]" in await operator.press("escape")
        for key, dark in (("1", True), ("x", False), ("x", True)):
            await operator.press(key)
            await operator.pilot.pause()
            styles = [segment.style for segment in operator.strips[6] if segment.text.strip()]
            assert {sum(style.bgcolor.triplet) < 384 for style in styles} == {dark}
            assert all((sum(style.color.triplet) > 384) == dark for style in styles)
        await operator.pilot.press("q")
        assert operator.app.return_code == 0


@piloted
async def test_topology_marks_faulty_links_and_finds_the_narrowest_hop():
    async with dashboard(Story(changes=[NARROW, LINK_CUT, PORT_DOWN])) as operator:
        text = await operator.press("2")
        assert "├\u2573GPU 2 FAIL x4" in " ".join(text.split())
        assert "═\u2573 17/18" in text
        assert "─\u2573 DOWN" in text
        assert text.count("\u2573") == 3
        assert "second device" in await operator.press("enter")
        assert "GPU 2 → mlx5_2: PIX, one PCIe switch" in await operator.press("down")
        text = await operator.press("right", "up", "enter", "up")
        assert "GPU 2 → GPU 6: 18 NVLinks; over PCIe SYS" in text
        assert "narrowest PCIe hop: Gen5 x4, 16 of 63 GB/s, above GPU 2" in text
        assert "narrowest" not in await operator.press("escape")
        await operator.click("GPU 0", after=3)
        assert "GPU 0 → GPU 1" in await operator.click("GPU 1", after=3)


@piloted
async def test_fabric_maps_state_traffic_and_new_errors():
    worn = {"part": "gpu 1 link 2", "set": {"errors": {"crc": 42}}}
    cable = {"part": "nic mlx5_0 port 1", "set": {"errors": {"symbol_error": 7}}}
    async with dashboard(Story(changes=[LINK_CUT, worn, cable])) as operator:
        await operator.press("3")
        assert operator.row("GPU 5") == "GPU 5" + " up" * 7 + " DN" + " up" * 10
        assert operator.row("mlx5_0").endswith("7 +7 symbol_error 7 +7")
        assert "NVLink traffic" in await operator.press("m")
        assert operator.row("GPU 5") == "GPU 5" + " 6" * 7 + " DN" + " 6" * 10
        assert "NVLink errors" in await operator.press("m")
        assert operator.row("GPU 1") == "GPU 1 0 0 +42" + " 0" * 15


@piloted
async def test_incidents_are_filtered_opened_copied_and_acknowledged():
    feed = Story(changes=[LINK_CUT, PORT_DOWN])
    number = next(n for n, each in feed.incidents.items() if each.finding.rule == "nvlink.down")
    async with dashboard(feed, (100, 40)) as operator:
        assert "3 of 3: everything" in await operator.press("4")
        assert "Only an incident can be" in await operator.press("end", "a")
        assert "2 of 3: incidents and findings" in await operator.press("m")
        await operator.press("slash")
        assert "Nothing matches" in await operator.enter("gpu 6")
        assert "2 of 3" in await operator.press("escape")
        await operator.press("slash")
        assert "1 of 3" in await operator.enter("GPU 5 open")
        text = await operator.press("enter")
        assert operator.row("opened") == f"opened 2026-01-01 11:57:00 UTC, as incident {number}"
        assert operator.row("running") == "running job 77, ada"
        assert operator.row("action")
        assert "NVLinks up  last 17  17 to 18" in text
        await operator.press("c")
        assert operator.app.clipboard.startswith("FAIL[nvlink.down]: GPU 5: ")
        assert "\nnode: sim-node (simulated)\n" in operator.app.clipboard
        await operator.press("a", "q", "escape")  # Here q is a letter, and nothing is sent.
        await operator.press("a")
        assert "is acknowledged" in await operator.enter("ticket 9")
        assert feed.acknowledged == [(number, "ticket 9")]
        assert "REWOUND  11:57:00" in await operator.press("r")
        assert "1 of 3" in await operator.press("escape")


@piloted
async def test_device_opens_on_the_sick_part_and_its_line_ends_where_it_was_lost():
    async with dashboard(lost_gpu()) as operator:
        text = await operator.press("5")
        assert "< GPU 3 >" in text
        assert "Utilisation (%)  last ?  50 to 77" in text
        assert "┊ 11:57:00 incident 1" in text
        top = next(line for line in operator.lines if line.startswith(" 100┤"))
        assert "·" in top.partition("┊")[2]  # Its siblings work on.
        assert "Utilisation (%)  last 90  50 to 90" in await operator.press("right")
        assert "last 90  70 to 90" in await operator.press("minus")
        assert "[1h]" in await operator.press("plus", "plus")
        assert "NVLink traffic sent (GB/s)  last 90  90 to 90" in await operator.press("down", "m")
        assert "< GPU 3 >" in await operator.press("left")


@piloted
async def test_processes_show_their_job_and_which_one_is_misplaced():
    async with dashboard(lost_gpu()) as operator:
        await operator.press("6")
        assert operator.row("GPU 5") == "GPU 5 105 ada 77 train 9.0G 16-31 ✔ on node 1"
        assert operator.row("GPU 6").endswith("▲ WRONG: on 0, not 1")
        assert operator.row("? GPU 3") == "? GPU 3: GPU is lost"
        assert "< GPU 4 >" in await operator.press("down", "down", "down", "enter")


@piloted
async def test_rewind_shows_every_screen_as_the_node_was():
    async with dashboard(lost_gpu()) as operator:
        assert "REWOUND  12:00:00" in await operator.press("space")
        assert "REWOUND  11:57:00" in await operator.press("left_square_bracket")
        assert operator.lines[0].startswith(" FAIL")
        assert "Xid 79" not in await operator.press("comma")
        assert operator.lines[0].startswith(" PASS")
        assert operator.row("GPU 3 ✔ ok 77%")
        assert "FAIL" not in await operator.press("2")
        assert "LOST" not in await operator.press("3")
        assert "1 later incident" in await operator.press("4")
        assert "OPEN" not in operator.text
        assert "last 77" in await operator.press("5")
        await operator.press("6")
        assert operator.row("GPU 3 103 ada")
        assert "no earlier incident" in await operator.press("left_square_bracket")
        assert "REWOUND  11:55:59" in await operator.press("less_than_sign")
        assert "REWOUND  11:56:00" in await operator.press("full_stop")
        assert "REWOUND  11:57:00" in await operator.press("right_square_bracket")
        assert "REWOUND  11:58:00" in await operator.press("greater_than_sign")
        for typed, seen in (("8m", "11:52:00"), ("3d", "11:50:00"), ("soon", "not a time")):
            await operator.press("t")
            assert seen in await operator.enter(typed)
        assert "Nothing earlier" in await operator.press("comma")
        assert "REWOUND  11:57:00" in await operator.click("✖", after=2)
        assert "REWOUND" not in await operator.press("l")
        assert "REWOUND" not in await operator.press("space", "space")


@piloted
async def test_the_mouse_and_the_palette():
    async with dashboard(lost_gpu()) as operator:
        assert "[3 Fabric]" in await operator.click("3 Fabric")
        assert "as incident 1" in await operator.click("GPU 3")
        assert "Previous incident" in await operator.click("help")
        await operator.click("1 Overview")
        await operator.click("GPU 5")
        assert "< GPU 5 >" in await operator.click("GPU 5")
        await operator.pilot.press("ctrl+p", *"topo")
        await operator.app.workers.wait_for_complete()
        await operator.pilot.press("enter")
        await operator.sees("[2 Topology]")
