import pytest


@pytest.mark.parametrize("base", ["hgx-h100", "hgx-a100", "hgx-b200", "vm-h100", "gb200"])
def test_one_link_down_fails_that_gpu(rig, base):
    result = rig(base).set("gpu 3 link 7", state="down").check()
    assert result.problems == [("nvlink.down", "fail", "GPU 3")]
    assert "link 7" in str(result.finding("nvlink.down")["evidence"])


def test_a_link_closed_to_traffic_is_down(node):
    assert node.set("gpu 3 link 0", state="blocked").check().verdict == "fail"


def test_every_link_of_one_gpu_down(node):
    result = node.set("gpu 3 link *", state="down").check()
    assert result.finding("nvlink.down")["summary"] == "18 of 18 NVLinks are down"


def test_all_gpus_short_of_their_design_fail(rig):
    assert rig("hgx-b200").set("gpu * link 4", state="down").check().verdict == "fail"


def test_sleeping_links_are_up(node):
    assert node.set("gpu 3 link *", state="asleep").check().status("nvlink.down") == "pass"


def test_links_that_mig_turns_off_pass(rig):
    node = rig("hgx-a100").set("gpu 3", mig_enabled=True).set("gpu 3 link *", state="down")
    assert node.check().verdict == "pass"


def test_the_peers_of_a_mig_gpu_in_a_mesh_pass(rig):
    node = rig("hgx-h100-4").set("gpu 3", mig_enabled=True).set("gpu 3 link *", state="down")
    assert node.set("gpu [012] link 1[2-7]", state="down").check().verdict == "pass"


def test_cards_without_bridges_pass(rig):
    result = rig("pcie-h100", wiring="none").check()
    assert (result.verdict, result.status("nvlink.down")) == ("pass", "not-applicable")


def test_a_third_card_beside_a_bridged_pair_passes(rig):
    assert rig("pcie-h100", gpus=3, nics=0).check().verdict == "pass"


def test_a_bridged_pair_with_fewer_links_than_the_other_fails(rig):
    result = rig("pcie-h100").set("gpu [23] link [0-3]", state="down").check()
    assert result.verdict == "fail"
    assert all("GPU 0" not in device for _, _, device in result.problems)


def test_a_guest_with_half_a_cube_mesh_passes(rig):
    assert rig("cube-mesh-v100", gpus=4, nics=0, virtual=True).check().verdict == "pass"


def test_an_unreadable_link_is_not_checked(node):
    result = node.set("gpu 3 link 7", state={"missing": "failed"}).check()
    assert (result.verdict, result.status("nvlink.down")) == ("pass", "not-checked")


def test_the_config_can_say_how_many_links_to_expect(rig):
    node = rig("pcie-h100", wiring="none")
    assert node.check(*node.config("[expect]\nnvlinks_per_gpu = 12")).verdict == "fail"


def test_a_slow_link_fails(node):
    result = node.set("gpu 3 link 2", speed_mbps=13281).check()
    assert result.problems == [("nvlink.slow", "fail", "GPU 3")]


def test_nominal_speed_beside_raw_speed_passes(node):
    assert node.set("gpu 3 link 2", speed_mbps=25000).check().status("nvlink.slow") == "pass"


@pytest.mark.parametrize(
    ("base", "counter"),
    [
        ("hgx-h100", "crc"),
        ("hgx-a100", "replay"),
        ("cube-mesh-p100", "data-crc"),
        ("hgx-b200", "symbol"),
    ],
)
def test_many_link_errors_warn_and_a_few_pass(rig, base, counter):
    node = rig(base).set("gpu 3 link 1", errors={counter: 999})
    assert node.check().status("nvlink.errors") == "pass"
    node.set("gpu 3 link 1", errors={counter: 5_000_000_000})
    result = node.check()
    assert result.problems == [("nvlink.errors", "warn", "GPU 3")]
    assert result.finding("nvlink.errors")["evidence"][0]["seen"] == "5,000,000,000"


def test_one_retraining_warns(node):
    assert node.set("gpu 3 link 1", errors={"recovery": 1}).check().verdict == "warn"


@pytest.mark.parametrize(
    "fabric",
    [
        {"state": "not started"},
        {"state": "in progress"},
        {"state": "completed", "error": "failed"},
        {"state": "completed", "problems": ["degraded bandwidth"]},
        {"state": "completed", "problems": ["unhealthy"]},
    ],
)
def test_a_gpu_that_is_not_well_on_the_fabric_fails(rig, fabric):
    result = rig("hgx-b200").set("gpu 3", fabric=fabric).check()
    assert result.problems == [("nvlink.fabric", "fail", "GPU 3")]


def test_fabric_health_is_read_from_a_driver_that_lacks_the_newest_struct(node):
    node.table[-1, "no-fabric-v3"] = "1"
    node.set("gpu 3", fabric={"state": "completed", "problems": ["route unhealthy"]})
    assert node.check().problems == [("nvlink.fabric", "fail", "GPU 3")]


def test_registration_just_after_boot_only_warns(node):
    node.set("gpu *", fabric={"state": "in progress"}).set("host", uptime_s=60)
    assert node.check().verdict == "warn"


def test_a_mesh_needs_no_fabric(rig):
    assert rig("hgx-h100-4").set("gpu *", fabric={"state": "not started"}).check().verdict == "pass"


def test_no_fabric_manager_fails_an_a100_board(rig):
    result = rig("hgx-a100").set("host", fabric_manager_running=False).check()
    assert result.problems == [("nvlink.fabric-manager", "fail", "fabric manager")]


def test_a_fabric_manager_that_stopped_after_the_gpus_joined_warns(node):
    assert node.set("host", fabric_manager_running=False).check().verdict == "warn"


def test_a_fabric_manager_hidden_by_a_container_is_not_checked(rig):
    node = rig("hgx-a100")
    node.set("host", fabric_manager_running=False, sees_all_processes=False, sees_all_gpus=False)
    result = node.check()
    assert (result.verdict, result.status("nvlink.fabric-manager")) == ("pass", "not-checked")


def test_three_nvswitches_of_four_fail(node):
    assert node.check().status("nvlink.switch-count") == "pass"
    result = node.change("nvswitch 1", remove=True).check()
    assert result.finding("nvlink.switch-count")["severity"] == "fail"


def test_a_c2c_link_down_fails(rig):
    node = rig("gb200")
    assert node.check().status("nvlink.c2c-down") == "pass"
    assert node.set("gpu 1 c2c 4", up=False).check().problems == [
        ("nvlink.c2c-down", "fail", "GPU 1")
    ]


def test_a_mig_gpu_excuses_only_its_own_links(rig):
    node = rig("hgx-h100-4").set("gpu 3", mig_enabled=True).set("gpu 3 link *", state="down")
    node.set("gpu [012] link 1[2-7]", state="down").change("gpu 0 link 0", remove=True)
    assert node.check().verdict == "fail"


def test_one_dead_link_on_the_only_bridged_pair_fails(rig):
    result = rig("pcie-h100", gpus=2).change("gpu 0 link 5", remove=True).check()
    assert result.problems == [("nvlink.down", "fail", "GPU 0 to GPU 1")]


def test_an_nvl_card_leaves_six_of_its_eighteen_links_unused(rig):
    node = rig("pcie-h100", nvlinks=18)
    for link in (4, 5, 10, 11, 16, 17):
        node.set(f"gpu * link {link}", state="down")
    assert node.check().verdict == "pass"
    finding = node.set("gpu [23] link 7", state="down").check().finding("nvlink.down")
    assert finding["device"] == "GPU 2 to GPU 3"
    assert finding["summary"] == "1 of 12 NVLinks is down between them"
    assert finding["evidence"][1]["seen"] == "link 7"


def test_a_driver_that_reports_no_link_on_any_gpu_only_warns(node):
    assert node.set("gpu * link *", state={"missing": "unsupported"}).check().verdict == "warn"


def test_all_nvswitches_gone_is_one_finding(node):
    for _ in range(4):
        node.change("nvswitch 0", remove=True)
    assert node.check().problems == [("nvlink.switch-count", "fail", "NVSwitch")]


def test_a_link_that_one_batch_calls_unsupported_is_asked_again(node):
    node.table[3, "NVLINK_GET_STATE:7"] = "!3"
    assert node.check().status("nvlink.down") == "pass"


def test_a_recovery_that_is_under_way_only_warns(rig):
    fabric = {"state": "completed", "problems": ["access timeout recovery"]}
    result = rig("gb200").set("gpu 3", fabric=fabric).check()
    assert ("nvlink.fabric", "warn", "GPU 3") in result.problems
    assert result.verdict == "warn"


@pytest.mark.parametrize(("persistence", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_gpu_that_we_woke_gets_a_moment_to_register(node, persistence, verdict):
    node.set("gpu 3", persistence=persistence)
    node.table[3, "Fabric"] = "2 0 0 0 0|3 0 0 0 0"
    assert node.check().verdict == verdict


@pytest.mark.parametrize(
    ("base", "shape", "verdict"),
    [
        ("gh200", {}, "pass"),
        ("vm-h100", {"gpus": 1, "nics": 0, "wiring": "none"}, "pass"),
        ("vm-h100", {}, "fail"),
    ],
)
def test_registration_that_finds_no_link_fails_only_on_a_fabric(rig, base, shape, verdict):
    node = rig(base, **shape)
    node.table[0, "Fabric"] = "3 3 0 0 0"  # Completed, with the status "not supported".
    assert node.check().verdict == verdict


def test_mig_does_not_excuse_a_stopped_fabric_manager(rig):
    node = rig("hgx-a100").set("gpu *", mig_enabled=True).set("gpu * link *", state="down")
    result = node.set("host", fabric_manager_running=False).check()
    assert result.problems == [("nvlink.fabric-manager", "fail", "fabric manager")]
