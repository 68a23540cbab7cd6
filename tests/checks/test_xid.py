import pytest

from tests.rig.command import check

FELL_OFF = "pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
RELOAD = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.86.15"
NEEDS_RESET = "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
RECOVERED = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


def sxid(code, rest):
    return f"nvidia-nvswitch1: SXid (PCI:{{pci}}): {code}, {rest}"


@pytest.mark.parametrize(
    ("code", "severity", "action"),
    [
        (48, "fail", "reset-gpu"),
        (64, "fail", "service"),
        (79, "fail", "reboot"),
        (119, "fail", "reset-gpu"),
        (63, "warn", "reset-gpu"),
        (45, "warn", "watch"),
    ],
)
def test_a_hardware_xid_names_its_gpu(node, code, severity, action):
    result = node.xid(3, code).check()
    assert result.problems == [("xid.fault", severity, "GPU 3")]
    assert result.finding("xid.fault")["action"] == action


def test_application_xids_only_inform(node):
    result = node.xid(3, 13, repeat=20).xid(3, 31).xid(3, 43).xid(3, 45).check()
    assert (result.verdict, result.status("xid.fault")) == ("pass", "pass")
    assert result.finding("xid.application")["summary"].startswith("Xid 13")


def test_an_unknown_xid_is_shown(node):
    result = node.xid(3, 254, "something new").check()
    assert result.problems == [("xid.unknown", "warn", "GPU 3")]
    assert "something new" in result.finding("xid.unknown")["evidence"][0]["seen"]


def test_what_follows_an_xid_is_folded_into_it_but_still_tallied(node):
    node.xid(3, 48).xid(3, 63, ago=599).xid(3, 45, ago=590, repeat=40)
    result = node.xid(3, 154, NEEDS_RESET, ago=580).check()
    [finding] = result.findings
    assert finding["summary"].startswith("Xid 48")
    tally = {(e["code"], e["pci"]): e["count"] for e in result.json["events"] if e["kind"] == "xid"}
    assert tally == {
        (code, node.address(3)): n for code, n in {48: 1, 63: 1, 45: 40, 154: 1}.items()
    }


def test_a_harmless_first_line_does_not_hide_a_serious_one(node):
    finding = node.xid(3, 13).xid(3, 62, ago=598).check().finding("xid.fault")
    assert (finding["summary"][:6], finding["severity"]) == ("Xid 62", "fail")


def test_the_links_that_a_lost_gpu_takes_down_are_blamed_on_it(node):
    node.log("nvswitch 1", sxid(20034, "Fatal, Link 48 LTSSM Fault Up"), 601)
    node.xid(3, 79, FELL_OFF).xid(4, 74, ago=598).xid(5, 45, ago=597)
    node.xid(
        "*",
        154,
        "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
        ago=300,
    )
    assert node.check().problems == [("xid.fault", "fail", "GPU 3")]


def test_faults_hours_apart_on_two_gpus_are_two_findings(node):
    result = node.xid(3, 79, FELL_OFF, ago=9000).xid(4, 74).check()
    assert [device for _, _, device in result.problems] == ["GPU 3", "GPU 4"]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6)", "fail"),
        ("RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x1)", "pass"),
        ("pid=7, name=A, BCD Fatal x, RLW_RXPIPE Nonfatal XC0 i0 Link 03 (0x1)", "pass"),
    ],
)
def test_an_nvlink5_xid_is_judged_by_its_own_word(node, text, verdict):
    assert node.xid(3, 149, text).check().verdict == verdict


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (sxid(20034, "Fatal, Link 48 LTSSM Fault Up"), "fail"),
        (sxid(29999, "Fatal, something new"), "fail"),
        (sxid(12028, "Non-fatal, Link 32 egress non-posted PRIV error (First)"), "warn"),
        (sxid(11012, "Correctable, Link 2 single bit ECC"), "pass"),
    ],
)
def test_an_sxid_is_judged_by_its_own_word(node, line, verdict):
    result = node.log("nvswitch 1", line).check()
    assert result.verdict == verdict
    assert result.finding("sxid.fault")["device"].startswith("NVSwitch")


def test_falling_off_the_bus_with_no_xid_fails(node):
    result = node.log("gpu 3", "NVRM: GPU {pci}: GPU has fallen off the bus.").check()
    assert result.problems == [("xid.fault", "fail", "GPU 3")]


def test_a_failed_adapter_init_fails_unless_the_gpu_answers_now(node):
    node.log("gpu 3", "NVRM: GPU {pci}: RmInitAdapter failed! (0x25:0x65:1457)")
    assert node.check().problems == [("gpu.init-failed", "warn", "GPU 3")]
    result = node.change("gpu 3", unlist=True).check("--only", "gpu.init-failed")
    assert result.verdict == "fail"


def test_a_logged_mismatch_is_history_once_nvml_starts(node):
    result = node.log("", "NVRM: API mismatch: the client has the version 550.127.08, but").check()
    assert (result.verdict, result.finding("driver.mismatch")["severity"]) == ("pass", "info")


def test_a_fault_does_not_clear_by_growing_old(node):
    assert node.xid(3, 119, ago=2.5 * 86400).check().verdict == "fail"


def test_since_leaves_older_lines_out(node):
    node.xid(3, 119, ago=7200)
    assert node.check("--since", "1h").verdict == "pass"
    assert node.check("--since", "3h").verdict == "fail"


def test_a_later_driver_load_clears_a_fault_only_if_the_gpu_answers(node):
    result = node.xid(3, 119).log("", RELOAD, 300).check()
    assert (result.verdict, result.finding("xid.fault")["severity"]) == ("pass", "info")
    node.change("gpu 3", call="*", answer="GPU_IS_LOST")
    assert node.check("--only", "xid.*").verdict == "fail"


def test_the_same_fault_after_the_reload_stands(node):
    assert node.xid(3, 119).log("", RELOAD, 590).xid(3, 119, ago=580).check().verdict == "fail"


def test_xid_154_changing_to_none_clears_that_gpu_alone(node):
    node.xid(3, 48, ago=9000).xid(5, 48, ago=5000).xid(3, 154, RECOVERED)
    assert node.check().problems == [("xid.fault", "fail", "GPU 5")]


def test_a_fault_that_needs_service_clears_only_with_a_new_gpu(node):
    node.log("gpu 3", "NVRM: GPU at PCI:{card}: GPU-51b00000-0000-4000-8000-000000000004")
    node.log("gpu 3", "NVRM: GPU Board Serial Number: 9990000000004")
    node.xid(3, 64).log("", RELOAD, 300)
    assert node.check().verdict == "fail"
    assert node.set("gpu 3", serial="9990000000777").check().verdict == "pass"


def test_the_config_can_change_an_xids_severity(node):
    node.xid(3, 63).xid(5, 31)
    result = node.check(*node.config('[xid]\n63 = "fail"\n31 = "warn"'))
    assert result.problems == [("xid.fault", "fail", "GPU 3"), ("xid.application", "warn", "GPU 5")]


def test_a_line_that_a_program_wrote_is_not_held_against_the_node(node):
    with open(node.write() / "dev/kmsg", "a") as log:
        log.write(f"12,9,99000000,-;NVRM: Xid (PCI:{node.address(3)[:-2]}): 79, {FELL_OFF}\n")
    result = node.check()
    assert (result.verdict, result.finding("log.injected")["severity"]) == ("pass", "info")


def test_a_log_that_has_wrapped_or_is_absent_says_so(node):
    assert node.check().status("log.coverage") == "pass"
    (node.root / "dev/kmsg").write_text("6,5000,99000000,-;eth0: link up\n")
    assert "overwritten" in node.check().gaps("log.coverage")[0]["reason"]
    (node.root / "dev/kmsg").unlink()
    assert node.check().status("xid.fault") == "not-checked"


def test_a_job_that_dies_on_one_gpu_explains_the_clean_up_on_its_others(node):
    assert node.xid(3, 13).xid("[0-2]", 45, ago=599).check().verdict == "pass"


def test_a_follow_on_line_without_its_cause_says_so(node):
    finding = node.xid(3, 45, "Ch 00000008 caused by previous Xid 149").check().finding("xid.fault")
    assert "earlier Xid" in finding["summary"]


@pytest.mark.parametrize(("boots", "verdict"), [(1, "pass"), (2, "warn")])
def test_a_fault_of_earlier_boots_warns_only_if_it_came_back(boots, verdict):
    start = "[    0.000000] Linux version 6.8.0\n"
    fault = f"[ 9000.000000] NVRM: Xid (PCI:0000:01:00): 79, {FELL_OFF}\n"
    assert check("-", input=(start + fault) * boots + start).verdict == verdict


def test_a_probe_that_failed_for_some_gpus_warns_and_for_all_fails():
    some = "[   22.1] NVRM: The NVIDIA probe routine failed for 1 device(s).\n"
    every = "[   22.2] NVRM: None of the NVIDIA devices were initialized.\n"
    assert [check("-", input=text).verdict for text in (some, some + every)] == ["warn", "fail"]
