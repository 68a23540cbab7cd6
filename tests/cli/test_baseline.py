import json

import pytest

from tests.rig.command import run


@pytest.fixture
def saved(node, tmp_path):
    path = tmp_path / "good.toml"
    assert baseline(node, "save", path).returncode == 0
    return path


def baseline(node, *arguments):
    return run("baseline", *arguments, "--root", node.root, env=node.environment())


def test_an_unchanged_node_matches_even_when_idle_links_have_slowed(node, saved):
    result = baseline(
        node.set("gpu * pci", generation=1).set("gpu *", temperature_c=60), "diff", saved
    )
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, f"sim-node matches {saved}")
    assert node.check("--profile", saved).status("baseline.degraded") == "pass"


def test_drift_and_a_swapped_gpu_are_reported(node, saved):
    node.set("gpu 3", serial="9990000000777").set("nic *", firmware="28.43.1014")
    result = baseline(node, "diff", saved)
    assert result.returncode == 1
    assert "serial 9990000000004 -> 9990000000777" in result.stdout
    assert result.stdout.count("firmware 28.41.1000 -> 28.43.1014") == 8
    checked = node.check("--profile", saved)
    assert checked.verdict == "warn"
    assert checked.finding("baseline.swapped")["device"] == "GPU 3"


def test_another_node_of_the_same_build_has_no_swapped_parts(rig, saved):
    twin = rig(hostname="gpu018").set("gpu *", serial="1234567").set("host", serial="OTHER")
    assert twin.check("--profile", saved).verdict == "pass"


def test_what_all_siblings_lost_together_fails_against_the_baseline(node, saved):
    node.set("nic * port 1", rate_gbps=200)
    assert node.check().verdict == "pass"
    assert ("baseline.degraded", "fail", "mlx5_0") in node.check("--profile", saved).problems


def test_a_missing_gpu_is_named_with_its_serial(node, saved):
    address = node.address(3)
    [finding] = node.change("gpu 3", remove=True).check("--profile", saved).findings
    assert (finding["rule"], finding["pci"], finding["severity"]) == (
        "baseline.missing",
        address,
        "fail",
    )
    assert "9990000000004" in finding["part"]


def test_diff_speaks_json_too(node, saved):
    document = json.loads(baseline(node.set("host", bios="2.0"), "diff", saved, "--json").stdout)
    assert [finding["rule"] for finding in document["findings"]] == ["baseline.drift"]


def test_a_failing_node_is_not_saved_unless_forced(node, tmp_path):
    node.set("gpu 3", remap_failed=True)
    assert baseline(node, "save", tmp_path / "bad.toml").returncode == 1
    assert not (tmp_path / "bad.toml").exists()
    assert baseline(node, "save", tmp_path / "bad.toml", "--force").returncode == 0


def test_only_a_baseline_is_overwritten(node, saved, tmp_path):
    assert baseline(node, "save", saved).returncode == 0
    (tmp_path / "notes.txt").write_text("precious")
    assert baseline(node, "save", tmp_path / "notes.txt").returncode == 2
    assert (tmp_path / "notes.txt").read_text() == "precious"


def test_a_baseline_from_a_newer_release_is_refused(node, saved):
    saved.write_text(saved.read_text().replace("version = 1", "version = 2"))
    result = baseline(node, "diff", saved)
    assert result.returncode == 2
    assert "upgrade nodevet" in result.stderr


def test_a_gpu_that_the_driver_no_longer_lists_differs(node, saved):
    result = baseline(node.change("gpu 3", unlist=True), "diff", saved)
    assert result.returncode == 1
    assert "no longer lists it" in " ".join(result.stdout.split())


def test_an_idle_gpus_slower_link_does_not_fail_against_the_baseline(node, saved):
    assert node.set("gpu 3 pci", generation=3).check("--profile", saved).verdict == "warn"


def test_a_match_says_what_was_compared(node, saved):
    listed = baseline(node, "diff", saved).stdout
    for words in ("8 GPUs: pcie_width", "nic_path", "port1_gbps", "8 PCIe switches: pcie_width"):
        assert words in listed
    assert "serial" not in listed
    assert "in the baseline matches" in node.run("check", "--profile", saved).stdout
    assert "in the baseline matches" not in node.run("check").stdout
    node.set("nic *", firmware="28.43.1014")
    assert "in the baseline matches" not in node.run("check", "--profile", saved).stdout


def test_saving_tells_of_a_warning_that_becomes_the_norm(node, tmp_path):
    assert baseline(node, "save", tmp_path / "good.toml").stderr == ""
    result = baseline(node.set("gpu 7", power_limit_w=500.0), "save", tmp_path / "good.toml")
    assert result.returncode == 0
    assert "GPU 7: the power limit is lowered" in result.stderr


def test_one_odd_version_is_one_finding(node, saved):
    node.set("gpu 6", vbios="96.00.61.00.01").set("nic mlx5_3", firmware="28.39.1002")
    assert node.check("--profile", saved).problems == [
        ("gpu.vbios-mixed", "warn", "GPU 6"),
        ("ib.firmware-mixed", "warn", "mlx5_3"),
    ]
