"""One fault names its own part, and not the sound ones that feel it."""

import pytest

from tests.rig import command

DOWN = {"state": "Down", "physical_state": "Polling"}


def test_what_needs_the_driver_is_not_blamed_while_it_is_down(rig):
    node = rig("hgx-a100").set("driver", state="not-loaded")
    node.set("host", fabric_manager_running=False, modules=["mlx5_ib"], open_kernel_module=False)
    assert node.check().problems == [("driver.broken", "fail", "driver")]


def test_grace_is_known_without_the_driver(rig):
    result = rig("gh200").set("driver", state="mismatch").check()
    assert (result.status("gdr.iommu"), len(result.problems)) == ("pass", 1)


def test_errors_that_a_port_counts_name_the_card_in_it(rig):
    node = rig("desktop").set("gpu 1 slot", aer_correctable={"total": 5000})
    assert node.check().finding("pcie.aer-corrected")["summary"].endswith("on the link to GPU 1")


@pytest.mark.parametrize(("base", "verdict"), [("dgx-1-v100", "fail"), ("dell-xe8640", "warn")])
def test_a_machine_that_is_only_built_with_gpus_fails_with_none(rig, base, verdict):
    assert rig(base).change("gpu *", remove=True).check().verdict == verdict


def test_one_socket_of_two_is_told_from_interleaved_memory(rig):
    node = rig("dgx-1-v100", sockets=1)
    assert node.check().problems == [("host.sockets", "fail", "host")]
    (node.root / "sys/devices/system/cpu/cpu15/topology/physical_package_id").write_text("1\n")
    result = node.check()
    assert (result.problems, result.status("host.sockets")) == ([], "not-checked")


@pytest.mark.parametrize("part", ["gpu 1", "nic mlx5_0"])
def test_the_neighbours_of_a_part_that_a_baseline_misses_are_not_blamed(rig, part, tmp_path):
    node, baseline = rig("pcie-h100"), tmp_path / "good.toml"
    command.run("baseline", "save", baseline, "--root", node.root, env=node.environment())
    result = node.change(part, remove=True).check("--profile", baseline)
    assert [rule for rule, _, _ in result.problems] == ["baseline.missing"]


def test_a_port_that_the_config_counts_on_is_named(rig):
    node = rig("pcie-h100").set("nic mlx5_1 port 1", **DOWN)
    result = node.check(*node.config("[expect]\nactive_ports = 2"))
    assert result.problems == [("ib.port-down", "fail", "mlx5_1")]


def test_uncabled_adapters_beside_a_few_good_ones_are_spare_unless_a_cable_shows(rig):
    node = rig("pcie-h100", far_nics=2)
    assert node.check().problems == []
    assert node.set("nic mlx5_3 port 1", **DOWN).check().problems == [
        ("ib.port-down", "warn", "mlx5_3")
    ]


def test_a_superchips_power_limit_is_held_against_its_siblings_alone(rig):
    node = rig("gb200").set("gpu *", power_limit_w=800.0).set("gpu 1", power_limit_w=700.0)
    assert node.check().problems == []
    assert node.set("gpu 1", power_limit_w=500.0).check().problems == [
        ("gpu.power-limit", "warn", "GPU 1")
    ]


def test_a_home_share_is_not_blamed_for_the_data_drives_filesystem(rig):
    node = rig("desktop", data_drives=1, shares=["nfs"], gds=True)
    result = node.set("mount /raid", filesystem="btrfs").check("--only", "gds.filesystem")
    assert result.problems == [("gds.filesystem", "warn", "/raid")]


@pytest.mark.parametrize(
    ("part", "call", "verdict", "problems"),
    [
        ("", "nvmlDeviceGetCount_v2", "unknown", []),
        ("gpu 2", "nvmlDeviceGetHandleByIndex_v2", "unknown", []),
        (
            "",
            "nvmlDeviceGetNvLinkState",
            "warn",
            [("nvlink.down", "warn", f"GPU {n}") for n in range(8)],
        ),
        ("gpu 2", "nvmlDeviceGetNvLinkState", "warn", [("nvlink.down", "warn", "GPU 2")]),
    ],
)
def test_an_unsupported_call_neither_fails_nor_passes_the_links(rig, part, call, verdict, problems):
    result = rig("cube-mesh-v100").change(part, call=call, answer="NOT_SUPPORTED").check()
    assert (result.verdict, result.problems) == (verdict, problems)
    assert result.status("nvlink.errors") == "not-checked"


def test_an_odd_vbios_is_no_pass_for_want_of_a_part_number(rig):
    node = rig("pcie-t4").set("gpu 2", part_number={"missing": "denied"})
    assert node.check().status("gpu.vbios-mixed") == "pass"
    assert (
        node.set("gpu 2", vbios="90.04.38.00.03").check().status("gpu.vbios-mixed") == "not-checked"
    )


def test_a_b200_board_needs_the_fabric_manager_though_its_switches_are_hidden(rig):
    node = rig("hgx-b200").set("host", fabric_manager_running=False)
    node.set("gpu *", fabric={"state": "in progress"})
    assert node.check().problems == [("nvlink.fabric-manager", "fail", "fabric manager")]
    assert (
        node.set("host", virtual=True).check().status("nvlink.fabric-manager") == "not-applicable"
    )


def test_ports_that_are_slower_than_their_baseline_explain_the_count(rig, tmp_path):
    node, baseline = rig("dgx-b200"), tmp_path / "good.toml"
    command.run("baseline", "save", baseline, "--root", node.root, env=node.environment())
    result = node.set("nic * port 1", rate_gbps=200.0).check("--profile", baseline)
    assert {rule for rule, _, _ in result.problems} == {"baseline.degraded"}
