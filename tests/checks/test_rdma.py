import pytest

DOWN = {"state": "Down", "physical_state": "Polling", "rate_gbps": 10}


@pytest.mark.parametrize(
    "spec",
    [
        {"base": "hgx-h100"},
        {"base": "hgx-a100"},
        {"base": "cube-mesh-v100"},
        {"base": "vm-h100"},
        {"base": "gb200"},
        {"base": "hgx-h100", "link_layer": "Ethernet"},
    ],
    ids=str,
)
def test_one_rail_down_fails(rig, spec):
    result = rig(**spec).set("nic mlx5_2 port 1", **DOWN).check()
    assert result.problems == [("ib.port-down", "fail", "mlx5_2")]


def test_the_uncabled_second_port_of_each_card_passes(rig):
    result = rig(nic_functions=2).check()
    assert (result.verdict, result.finding("ib.port-down")["severity"]) == ("pass", "info")


def test_a_rail_down_on_a_two_port_card_blames_the_cabled_port(rig):
    result = rig(nic_functions=2).set("nic mlx5_4 port 1", **DOWN).check()
    assert result.problems == [("ib.port-down", "fail", "mlx5_4")]


@pytest.mark.parametrize("base", ["hgx-h100", "vm-h100"])
def test_a_spare_card_passes(rig, base):
    assert rig(base, far_nics=2).check().verdict == "pass"


def test_a_spare_card_on_a_gpus_switch_passes(rig):
    assert rig(nics=9).set("nic mlx5_1 port 1", **DOWN).check().verdict == "pass"


def test_a_port_away_from_the_gpus_that_once_worked_warns(rig):
    node = rig(far_nics=1).set("nic mlx5_8 port 1", received_bytes=1 << 40)
    assert node.check().problems == [("ib.port-down", "warn", "mlx5_8")]


def test_ports_that_were_never_cabled_warn_and_ones_that_worked_fail(node):
    assert node.set("nic * port 1", **DOWN).check().verdict == "warn"
    assert node.set("nic * port 1", received_bytes=1 << 40).check().verdict == "fail"


def test_a_port_that_is_down_with_its_link_up_fails(rig):
    node = rig("pcie-h100").set("nic mlx5_1 port 1", state="Down")
    assert node.check().problems == [("ib.port-down", "fail", "mlx5_1")]


def test_a_port_stuck_in_init_fails(node):
    assert node.check().status("ib.port-init") == "pass"
    result = node.set("nic mlx5_2 port 1", state="Init", lid=0).check()
    assert result.problems == [("ib.port-init", "fail", "mlx5_2")]


@pytest.mark.parametrize("base", ["hgx-h100", "vm-h100"])
def test_one_slow_rail_fails(rig, base):
    result = rig(base).set("nic mlx5_7 port 1", rate_gbps=100).check()
    assert result.problems == [("ib.rate", "fail", "mlx5_7")]
    assert "100 of 400 Gb/s" in result.finding("ib.rate")["summary"]


@pytest.mark.parametrize("base", ["hgx-h100", "vm-h100"])
def test_a_slower_storage_network_passes(rig, base):
    node = rig(base, far_nics=2)
    node.set("nic mlx5_[89] port 1", state="Active", physical_state="LinkUp", rate_gbps=200)
    result = node.check()
    assert (result.verdict, result.status("ib.rate")) == ("pass", "pass")


def test_the_config_can_say_what_rate_and_count_to_expect(rig):
    node = rig(rate_gbps=200)
    assert node.check(*node.config("[expect]\nactive_ports = 8")).status("ib.count") == "pass"
    assert node.check(*node.config("[expect]\nactive_ports = 9")).problems == [
        ("ib.count", "fail", "node")
    ]
    assert node.check(*node.config("[expect]\nport_rate_gbps = 400")).verdict == "fail"


def test_old_error_totals_warn_and_congestion_does_not(node):
    assert (
        node.set("nic mlx5_2 port 1", errors={"link_downed": 2}).check().status("ib.errors")
        == "pass"
    )
    result = node.set("nic mlx5_2 port 1", errors={"link_downed": 255}).check()
    assert result.problems == [("ib.errors", "warn", "mlx5_2")]
    assert "sticks" in result.finding("ib.errors")["evidence"][0]["seen"]


@pytest.mark.parametrize("gids", [[], ["fe80:0000:0000:0000:51b0:0000:0000:0003"]])
def test_a_roce_rail_without_a_usable_gid_fails(rig, gids):
    result = rig(link_layer="Ethernet").set("nic mlx5_2 port 1", gids=gids).check()
    assert result.problems == [("ib.gid", "fail", "mlx5_2")]


def test_a_link_local_gid_is_all_that_infiniband_needs(node):
    assert node.check().status("ib.gid") == "pass"


def test_mixed_firmware_warns_only_among_like_adapters(node):
    result = node.set("nic mlx5_2", firmware="28.39.1002").check()
    assert result.problems == [("ib.firmware-mixed", "warn", "mlx5_2")]
    assert (
        node.set("nic mlx5_2", board="MT_0000000834").check().status("ib.firmware-mixed") == "pass"
    )


def test_dead_firmware_fails_until_the_driver_logs_a_recovery(node):
    node.log("nic mlx5_2", "mlx5_core {pci}: poll_health:819:(pid 0): device's health compromised")
    assert node.check().problems == [("ib.adapter-failed", "fail", "mlx5_2")]
    node.log(
        "nic mlx5_2", "mlx5_core {pci}: mlx5_health_try_recover: health recovery succeeded", 500
    )
    assert node.check().verdict == "pass"


def test_an_adapter_with_no_rdma_device_fails(node):
    assert (
        node.change("nic mlx5_2", unlist=True).check().finding("ib.adapter-failed")["severity"]
        == "fail"
    )


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("Port module event[error]: module 0, Cable error, High Temperature", "warn"),
        ("TX timeout detected", "warn"),
        ("Port module event: module 1, Cable unplugged", "pass"),
        ("Detected insufficient power on the PCIe slot (27W).", "pass"),
        ("mlx5_cmd_out_err:838: ACCESS_REG(0x805) op_mod(0x1) failed", "pass"),
    ],
)
def test_adapter_log_lines(node, line, verdict):
    assert node.log("nic mlx5_2", "mlx5_core {pci}: " + line).check().verdict == verdict


def with_storage_cards(rig, **port):
    """Eight rails, and one more adapter on the switches of GPU 0 and GPU 4: mlx5_1 and mlx5_6."""
    node = rig(nics=10).set("nic mlx5_[16]", board="MT_0000000834")
    return node.set("nic mlx5_[16] port 1", **port)


def test_storage_cards_on_the_gpus_switches_are_no_rails(rig):
    node = with_storage_cards(rig, rate_gbps=200).set("nic mlx5_6 port 1", **DOWN)
    assert node.check().verdict == "pass"
    assert node.set("nic mlx5_6 port 1", state="Init").check().verdict == "warn"


def test_a_storage_card_does_not_stand_in_for_a_dead_rail(rig):
    node = with_storage_cards(rig, link_layer="Ethernet").set("nic mlx5_0 port 1", **DOWN)
    assert node.check().problems == [("ib.port-down", "fail", "mlx5_0")]


def test_half_of_the_rails_down_fail_unless_they_have_no_cable(node):
    assert node.set("nic mlx5_[0246] port 1", **DOWN).check().verdict == "fail"
    assert node.set("nic mlx5_[0246] port 1", physical_state="Disabled").check().exit_code == 0


def test_one_adapter_for_each_socket_is_a_design(rig):
    assert rig("hgx-a100", nics=2).check().verdict == "pass"


@pytest.mark.parametrize(("base", "verdict"), [("dgx-h100", "fail"), ("hgx-h100", "warn")])
def test_no_rdma_driver_at_all(rig, base, verdict):
    result = rig(base).change("nic *", unlist=True).check()
    assert result.problems == [("ib.adapter-failed", verdict, "RDMA driver")]


def test_a_container_does_not_see_the_hosts_roce_gids(rig):
    node = rig(link_layer="Ethernet").set("nic * port 1", gids=[]).set("host", sees_all_gpus=False)
    result = node.check()
    assert (result.verdict, result.status("ib.gid")) == ("pass", "not-checked")
