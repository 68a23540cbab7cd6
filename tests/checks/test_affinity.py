import pytest

from tests.rig.command import run

GIB = 1 << 30
RAIL_400 = """
[affinity.rail]
each = "gpu"
needs = "port"
rate_gbps = 400
within = "PXB"
severity = "fail"
"""


def job(**binding):
    return [{"pid": 4242, "memory_bytes": GIB, **binding}]


def test_a_healthy_node_passes_every_affinity_rule(node):
    statuses = node.set("gpu 0", processes=job(cpus=[0, 1])).check().json["rules"]
    chosen = [
        rule
        for rule in statuses
        if rule.startswith(("affinity.", "gdr.", "pcie.acs", "pcie.uplink"))
    ]
    assert {rule: statuses[rule] for rule in chosen if statuses[rule] != "pass"} == {}


def test_a_nic_on_the_wrong_socket_warns(rig):
    node = rig(far_nics=1).change("nic mlx5_7", remove=True)
    result = node.set(
        "nic mlx5_8 port 1", state="Active", physical_state="LinkUp", rate_gbps=400
    ).check()
    assert set(result.problems) == {
        ("gdr.path", "warn", "GPU 7"),
        ("affinity.nic-balance", "warn", "socket 1"),
    }


def test_a_nic_gone_from_the_bus_fails_with_no_profile(node):
    result = node.change("nic mlx5_5", remove=True).check("--profile", "none")
    assert result.problems == [("ib.rail-missing", "fail", "adapter beside GPU 5")]


def test_a_box_built_with_one_nic_only_informs(rig):
    result = rig("pcie-h100", nics=1).check()
    assert result.verdict == "pass"
    assert {f["device"] for f in result.findings if f["rule"] == "affinity.nic-nearby"} == {
        "GPU 2",
        "GPU 3",
    }


def test_an_uplink_built_too_narrow_warns_and_says_what_it_costs(node):
    node.set("gpu * uplink", width=8).set("gpu * root-port", max_width=8)
    findings = [f for f in node.check().findings if f["rule"] == "pcie.uplink"]
    assert [f["severity"] for f in findings] == ["warn"] * 8
    assert findings[3]["evidence"][1]["seen"] == "32 of 63 GB/s"


def test_a_narrow_link_says_what_it_costs(node):
    evidence = node.set("gpu 3 pci", width=4).check().finding("pcie.width")["evidence"]
    assert ("GPU 3 to mlx5_3", "16 of 63 GB/s") in [
        (each["what"], each["seen"]) for each in evidence
    ]


def test_a_gpu_with_no_numa_node_warns(node):
    unknown = {"missing": "unsupported"}
    node.set("pci *", numa_node=unknown)
    assert node.check("--only", "affinity.numa-unknown").verdict == "warn"


def test_uneven_memory_warns(node):
    assert node.set("numa 1", memory_bytes=1000 * GIB).check().verdict == "pass"
    assert node.set("numa 1", memory_bytes=896 * GIB).check().problems == [
        ("affinity.numa-memory", "warn", "NUMA node 1")
    ]


@pytest.mark.parametrize(
    ("binding", "severity"),
    [({"cpus": [16, 17]}, "warn"), ({"cpus": [0], "memory_nodes": [1]}, "warn"), ({}, "info")],
)
def test_a_process_away_from_its_gpu(node, binding, severity):
    finding = node.set("gpu 0", processes=job(**binding)).check().finding("affinity.process")
    assert (finding["severity"], finding["device"]) == (severity, "GPU 0")


def test_a_process_on_gpus_of_both_sockets_may_run_on_either(node):
    assert (
        node.set("gpu [07]", processes=job(cpus=[16])).check().status("affinity.process") == "pass"
    )


def test_remote_interrupts_warn_and_one_for_each_cpu_does_not(node):
    assert node.set("nic mlx5_0 pci", interrupt_cpus=list(range(32))).check().verdict == "pass"
    node.set("nic mlx5_0 pci", interrupt_cpus=list(range(16, 32)))
    assert node.check().problems == [("affinity.interrupts", "warn", "mlx5_0")]


def test_acs_between_a_gpu_and_its_nic_warns(node):
    result = node.set("gpu 3 slot", acs_redirect=True).check()
    assert [(rule, severity) for rule, severity, _ in result.problems] == [("pcie.acs", "warn")]
    assert "GPU 3 to mlx5_3" in str(result.finding("pcie.acs")["evidence"])


def test_acs_off_the_path_passes(node):
    node.set("gpu * root-port", acs_redirect=True).set("nvswitch 0 slot", acs_redirect=True)
    assert node.check().status("pcie.acs") == "pass"


def test_a_vm_is_not_judged_on_acs_or_the_iommu(node):
    node.set("gpu * slot", acs_redirect=True).set("gpu * pci", iommu="DMA").set(
        "host", virtual=True
    )
    assert node.check().verdict == "pass"


def test_acs_needs_root(node):
    [gap] = node.set("pci *", acs_redirect={"missing": "denied"}).check().gaps("pcie.acs")
    assert gap["reason"] == "reading PCI config space needs root"


@pytest.mark.parametrize(
    ("base", "mode", "verdict"),
    [
        ("hgx-h100", "DMA-FQ", "warn"),
        ("hgx-h100", "identity", "pass"),
        ("gb200", "identity", "warn"),
    ],
)
def test_the_iommu_mode(rig, base, mode, verdict):
    assert rig(base).set("nic * pci", iommu=mode).check("--only", "gdr.iommu").verdict == verdict


def test_either_peermem_or_dma_buf_is_enough(node):
    assert node.set("host", modules=["nvidia"]).check().status("gdr.module") == "pass"
    assert node.set("host", kernel="5.4.0").check().problems == [("gdr.module", "warn", "host")]


def test_a_small_bar1_and_a_low_memlock_limit_warn(node):
    node.set("gpu 3", bar1_bytes=256 << 20).set("host", memlock_bytes=8 << 20)
    assert set(node.check().problems) == {
        ("gdr.bar1", "warn", "GPU 3"),
        ("gdr.memlock", "warn", "host"),
    }


def test_a_site_adds_a_rule_in_toml(rig):
    good, slow = rig(), rig(rate_gbps=200)
    assert good.check(*good.config(RAIL_400)).status("site.rail") == "pass"
    result = slow.check(*slow.config(RAIL_400), "--only", "site.*")
    assert result.problems == [("site.rail", "fail", f"GPU {n}") for n in range(8)]
    assert result.findings[0]["summary"] == "has no active 400 Gb/s port at PXB or nearer"


def test_a_site_rule_is_not_checked_where_the_wiring_is_hidden(rig):
    node = rig("vm-h100")
    result = node.check(*node.config(RAIL_400))
    assert (result.verdict, result.status("site.rail")) == ("pass", "not-checked")


@pytest.mark.parametrize(
    ("rule", "blamed"),
    [
        ('each = "socket"\nneeds = "drive"', ["socket 1"]),
        ('needs = "nic"\nwithin = "PIX"\nbandwidth_gbs = 100', [f"GPU {n}" for n in range(8)]),
        ('needs = "nic"\nwithin = "PIX"\nbandwidth_gbs = 60', []),
    ],
)
def test_site_rules_about_sockets_and_bandwidth(node, rule, blamed):
    assert [
        device for _, _, device in node.check(*node.config(f"[affinity.x]\n{rule}")).problems
    ] == blamed


def test_a_site_rule_is_listed_and_explained(node):
    assert "site.rail" in run("rules", *node.config(RAIL_400)).stdout
    assert "400 Gb/s" in run("explain", "site.rail", *node.config(RAIL_400)).stdout
