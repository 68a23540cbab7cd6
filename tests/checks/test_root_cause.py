def related(finding):
    return {(each["rule"], each["device"]) for each in finding["related"]}


def test_four_devices_behind_one_narrow_uplink_are_one_finding(rig):
    [finding] = rig("hgx-a100").set("gpu 2 uplink", width=4).check().findings
    assert finding["device"].startswith("PCIe switch")
    assert "GPU 2, GPU 3, mlx5_2, mlx5_3" in str(finding["evidence"])
    assert "8 of 32 GB/s" in str(finding["evidence"])


def test_every_gpu_missing_its_links_to_one_nvswitch_blames_the_switch(node):
    switch = node.world.snapshot.gpus[0].nvlinks[1].far_pci
    for link in (1, 5, 9, 13, 17):
        node.set(f"gpu * link {link}", state="down")
    [finding] = node.check().findings
    assert (finding["device"], finding["pci"]) == (f"NVSwitch {switch}", switch)
    assert len(finding["related"]) == 8


def test_a_lost_gpu_explains_its_xid_and_the_dead_links_of_its_peers(rig):
    node = rig("hgx-h100-4").xid(3, 79).change("gpu 3", call="*", answer="GPU_IS_LOST")
    [finding] = node.set("gpu [012] link 1[2-7]", state="down").check().findings
    assert (finding["rule"], finding["device"]) == ("gpu.lost", "GPU 3")
    assert related(finding) == {
        ("xid.fault", "GPU 3"),
        *(("nvlink.down", f"GPU {n}") for n in range(3)),
    }


def test_a_gpu_with_no_links_in_a_mesh_explains_its_peers(rig):
    node = (
        rig("hgx-h100-4")
        .set("gpu 3 link *", state="down")
        .set("gpu [012] link 1[2-7]", state="down")
    )
    assert node.check().problems == [("nvlink.down", "fail", "GPU 3")]


def test_a_dead_link_between_two_gpus_names_the_edge(rig):
    result = rig("cube-mesh-v100").change("gpu 0 link 3", remove=True).check()
    assert result.problems == [("nvlink.down", "fail", "GPU 0 to GPU 4")]


def test_a_dead_switch_explains_all_that_is_behind_it(node):
    node.change("gpu 3", call="*", answer="GPU_IS_LOST").set("nic mlx5_3 pci", responds=False)
    [(rule, _, device)] = node.check().problems
    assert (rule, device[:11]) == ("pcie.unresponsive", "PCIe switch")


def test_a_stopped_fabric_manager_explains_the_gpus_that_wait_for_it(node):
    node.set("host", fabric_manager_running=False).set("gpu *", fabric={"state": "in progress"})
    assert node.check().problems == [("nvlink.fabric-manager", "fail", "fabric manager")]


def test_one_part_gets_its_most_drastic_cure_with_slot_module_and_serial(node):
    node.xid(3, 48).set("gpu 3", ecc_uncorrected=1, remap_failed=True)
    [finding] = node.check().findings
    assert finding["action"] == "replace-gpu"
    assert all(word in finding["part"] for word in ("slot 7", "module 4", "serial 9990000000004"))
    assert "   = also: GPU 3: Xid 48" in node.run("check").stdout


def test_unrelated_faults_stay_apart(node):
    node.set("gpu 3", remap_failed=True, vbios="1").set("gpu 4 link 0", state="down")
    assert len(node.set("gpu 6 link 1", state="down").check().problems) == 4


def test_a_switch_that_other_gpus_still_reach_is_not_blamed(node):
    for link in (1, 5, 9, 13, 17):
        node.set(f"gpu [01] link {link}", state="down")
    assert [device for _, _, device in node.check().problems] == ["GPU 0", "GPU 1"]
