import pytest

FATAL = {"total": 1, "causes": {"SDES": 1}}


@pytest.mark.parametrize(("part", "device"), [("gpu 3", "GPU 3"), ("nic mlx5_2", "mlx5_2")])
@pytest.mark.parametrize("base", ["hgx-h100", "vm-h100"])
def test_a_narrow_link_among_like_siblings_fails(rig, base, part, device):
    result = rig(base).set(f"{part} pci", width=8).check()
    assert result.problems == [("pcie.width", "fail", device)]
    assert "x8 of x16" in result.finding("pcie.width")["summary"]


def test_a_narrow_switch_uplink_is_blamed_on_the_switch(node):
    result = node.set("gpu 3 uplink", width=4).check()
    [(rule, severity, device)] = result.problems
    assert (rule, severity) == ("pcie.width", "fail")
    assert device.startswith("PCIe switch")
    assert "GPU 3, mlx5_3" in str(result.finding("pcie.width")["evidence"])


def test_a_narrow_link_alone_only_warns(rig):
    result = rig("pcie-h100", gpus=1, nics=0).set("gpu 0 pci", width=8).check()
    assert result.problems == [("pcie.width", "warn", "GPU 0")]


def test_a_narrower_slot_is_a_design_and_only_warns(rig):
    node = rig("pcie-h100").set("gpu 3 pci", width=8).set("gpu 3 slot", max_width=8)
    assert node.check().problems == [("pcie.width", "warn", "GPU 3")]


def test_a_t4_at_x8_beside_others_at_x16_at_most_warns(rig):
    node = rig("pcie-t4").set("gpu [012] pci", width=16)
    assert node.check().problems == [("pcie.width", "warn", "GPU 3")]
    assert node.set("gpu 3 slot", max_width=8).check().status("pcie.width") == "pass"


def test_a_baseboard_gpu_capped_below_its_siblings_fails(node):
    node.set("gpu 3", pcie_max_generation=3).set("gpu 3 pci", generation=3, max_generation=3)
    assert node.check().problems == [("pcie.speed", "fail", "GPU 3")]


def test_a_t4_at_x2_fails(rig):
    assert rig("pcie-t4").set("gpu 1 pci", width=2).check().verdict == "fail"


def test_two_desktop_cards_that_split_their_lanes_do_not_fail(rig):
    assert rig("desktop").set("gpu 1 pci", width=8).check().verdict == "warn"


def test_a_narrow_drive_only_warns(rig):
    result = rig(nvme=4).set("nvme nvme2 pci", width=1).check()
    assert result.problems == [("pcie.width", "warn", "nvme2")]


def test_an_idle_gpu_at_gen1_passes_and_a_busy_one_fails(node):
    idle = node.set("gpu 3 pci", generation=1).check()
    assert (idle.verdict, idle.gaps("pcie.speed")[0]["devices"]) == ("pass", ["GPU 3"])
    busy = node.set("gpu *", utilization_percent=100).check()
    assert busy.problems == [("pcie.speed", "fail", "GPU 3")]


def test_a_slow_adapter_fails_even_when_idle(node):
    result = node.set("nic mlx5_2 pci", generation=3).check()
    assert result.problems == [("pcie.speed", "fail", "mlx5_2")]


def test_a_gen5_adapter_in_a_gen4_slot_passes(node):
    node.set("nic mlx5_2 pci", generation=4).set("nic mlx5_2 slot", max_generation=4)
    result = node.check()
    assert (result.status("pcie.speed"), result.exit_code) == ("pass", 0)


@pytest.mark.parametrize("part", ["gpu 3 pci", "gpu 3 root-port"])
@pytest.mark.parametrize("counter", ["aer_fatal", "aer_nonfatal"])
def test_uncorrected_aer_on_a_gpus_path_fails(node, part, counter):
    assert node.set(part, **{counter: FATAL}).check().finding("pcie.aer")["severity"] == "fail"


def test_unsupported_requests_only_warn(node):
    node.set("gpu 3 pci", aer_nonfatal={"total": 2, "causes": {"UnsupReq": 2}})
    assert node.check().problems == [("pcie.aer", "warn", "GPU 3")]


def test_corrected_errors_warn_only_when_there_are_many(node):
    result = node.set("gpu 3 pci", aer_correctable={"total": 999}).check()
    assert (result.status("pcie.aer-corrected"), result.status("pcie.aer")) == ("pass", "pass")
    result = node.set("gpu 3 pci", aer_correctable={"total": 1000}).check()
    assert result.problems == [("pcie.aer-corrected", "warn", "GPU 3")]


@pytest.mark.parametrize(
    ("severity", "verdict"),
    [
        ("Uncorrected (Fatal)", "fail"),
        ("Uncorrectable (Non-Fatal)", "fail"),
        ("Corrected", "pass"),
        ("Correctable", "pass"),
    ],
)
def test_logged_aer_errors(node, severity, verdict):
    node.log("gpu 3 slot", f"pcieport {{pci}}: AER: PCIe Bus Error: severity={severity}, type=x")
    assert node.check().verdict == verdict


def test_absent_aer_counters_are_not_a_pass(node):
    assert (
        node.set("gpu * pci", aer_fatal={"missing": "absent"}).check().status("pcie.aer")
        == "not-checked"
    )


def test_an_adapter_whose_config_space_is_all_ones_fails(node):
    assert node.check().status("pcie.unresponsive") == "pass"
    result = node.set("nic mlx5_2 pci", responds=False).check()
    assert result.problems == [("pcie.unresponsive", "fail", "mlx5_2")]


def test_a_desktop_card_that_only_draws_the_screen_may_rest_at_gen1(rig):
    node = rig("desktop").set("gpu 0 pci", generation=1)
    node.set("gpu 0", utilization_percent=38, memory_clock_mhz=405)
    assert node.check().verdict == "pass"
    assert node.set("gpu 0", memory_clock_mhz=10251).check().verdict == "warn"


@pytest.mark.parametrize(("slot", "severities"), [(4, []), (3, ["info"]), (2, ["warn"])])
def test_a_slot_far_behind_its_gpu_is_told(rig, slot, severities):
    node = rig("pcie-h100", gpus=1, nics=0, wiring="none", pcie_generation=slot)
    node.set("gpu 0 pci", max_generation={"missing": "absent"}).set("gpu 0", pcie_own_generation=5)
    found = [each for each in node.check().findings if each["rule"] == "pcie.speed"]
    assert [each["severity"] for each in found] == severities
