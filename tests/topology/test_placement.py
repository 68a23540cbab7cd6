import pytest
from msgspec.structs import replace

from nodevet.agent.simulated import snapshot_of
from nodevet.checks.engine import judge
from nodevet.model.errors import InputError
from nodevet.model.findings import Subject
from nodevet.model.gpu import GpuProcess
from nodevet.model.reading import Missing, Why
from nodevet.rules.config import load_config
from nodevet.rules.settings import Settings
from nodevet.topology.placement import Planner, UnfitError
from nodevet.topology.placement_cpus import Cpuset
from nodevet.topology.placement_gpus import read_rank

ANYWHERE = Cpuset()


def planner(node, cpuset=ANYWHERE, settings=None, edit=None, **environment):
    snapshot = snapshot_of(node.world, 1e9)
    snapshot = edit(snapshot) if edit else snapshot
    return Planner(snapshot, judge(snapshot, settings or Settings()), cpuset, environment)


def indexes(plan):
    return [gpu.part.index for gpu in plan.gpus]


def visible(node, plan):
    by_uuid = {gpu.uuid: gpu.index for gpu in node.world.snapshot.gpus}
    return [by_uuid[uuid] for uuid in plan.variables["CUDA_VISIBLE_DEVICES"].split(",")]


def rank_plan(node, text, isolate=False, **environment):
    return planner(node, **environment).for_rank(read_rank(str(text), environment), isolate)


def lose_gpu_3(snapshot):
    lost = Missing(Why.LOST, "fallen off the bus")
    gpus = (replace(g, trouble=lost, uuid=lost) if g.index == 3 else g for g in snapshot.gpus)
    return replace(snapshot, gpus=tuple(gpus))


def test_gpus_may_be_named_by_range_uuid_or_address(node):
    gpus = node.world.snapshot.gpus
    plan = planner(node).for_named(f"6-7, {gpus[1].uuid.upper()},0000{gpus[0].pci.upper()}")
    assert visible(node, plan) == [6, 7, 1, 0]
    assert (plan.binding.cpus, plan.binding.memory_nodes) == (tuple(range(32)), (0, 1))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (",", "names no GPU"),
        ("1,0-2", "GPU 1 twice"),
        ("0-9999", "no GPU 8-9999"),
        ("-1", "is no GPU's index"),
        ("GPU-51b", "starts the UUIDs of GPU 0-7"),
        ("5", "GPU 5 was not given"),
    ],
)
def test_a_bad_list_of_gpus_is_refused(node, text, words):
    with pytest.raises(InputError, match=words):
        planner(node, CUDA_VISIBLE_DEVICES="0,1,2").for_named(text)


@pytest.mark.parametrize(
    ("listed", "given"), [("7, 2,5", [7, 2, 5]), ("3,1,-1,0", [3, 1]), ("2,8,3", [2]), ("4,", [4])]
)
def test_an_inherited_list_is_read_as_cuda_reads_it(node, listed, given):
    plan = rank_plan(node, "auto", CUDA_VISIBLE_DEVICES=listed, LOCAL_RANK="0")
    assert (visible(node, plan), indexes(plan)) == (given, given[:1])


@pytest.mark.parametrize("listed", ["", "-1", "NoDevFiles", "MIG-0b9a"])
def test_an_inherited_list_with_no_whole_gpu_is_refused(node, listed):
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        planner(node, CUDA_VISIBLE_DEVICES=listed)


def test_numbers_for_unlike_gpus_need_a_stated_order(rig):
    node = rig("desktop").set("gpu 0", name="NVIDIA T400")
    with pytest.raises(InputError, match="cannot tell which GPUs"):
        planner(node, CUDA_VISIBLE_DEVICES="0")
    stated = planner(node, CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert indexes(stated.for_count(1)) == [1]


@pytest.mark.parametrize(
    ("cpus", "memory", "bound", "note"),
    [
        (range(32), range(4), (range(16, 24), [2]), None),
        (range(20, 30), range(4), (range(20, 24), [2]), None),
        ([0, 30], range(4), ([30], [3]), "so it gets others on that socket"),
        (range(16), range(4), ([], []), "so CPUs and memory are not bound"),
        (range(32), [0, 3], (range(16, 24), [3]), "so it gets other memory on that socket"),
        (range(32), [0, 1], (range(16, 24), []), "so memory is not bound"),
    ],
)
def test_binding_stays_inside_the_cpuset(rig, cpus, memory, bound, note):
    cpuset = Cpuset(frozenset(cpus), frozenset(memory))
    plan = planner(rig(numa_per_socket=2), cpuset).for_named("4")
    assert plan.binding[:2] == tuple(map(tuple, bound))
    assert [each.partition(", ")[2] for each in plan.notes] == ([note] if note else [])


def test_a_numa_node_without_memory_borrows_its_sockets(rig):
    def edit(snapshot):
        first, *rest = snapshot.numa_nodes
        return replace(snapshot, numa_nodes=(replace(first, memory_bytes=0), *rest))

    binding = planner(rig(numa_per_socket=2), edit=edit).for_named("0").binding
    assert binding[:2] == (tuple(range(8)), (1,))


def test_a_gpus_own_memory_is_never_bound(rig):
    assert planner(rig("gb200")).for_count(4).binding.memory_nodes == (0, 1)


def test_a_guest_that_tells_no_wiring_is_not_guessed_at(rig):
    plan = planner(rig("vm-h100")).for_named("4")
    assert (plan.binding[:2], len(plan.ports)) == (((), ()), 8)
    assert "the NUMA node of GPU 4 is not known" in plan.notes[0]
    assert plan.notes[1] == "the paths from GPU 4 to the NICs are not known"


def test_a_port_that_is_down_gives_way_to_the_next_nearest(node):
    node.set("nic mlx5_4 port 1", state="Down", physical_state="Polling")
    plan = planner(node).for_named("4")
    assert plan.variables["NCCL_IB_HCA"] == "=mlx5_5:1,mlx5_6:1,mlx5_7:1"
    assert plan.notes[-1].startswith("GPU 4 gets farther ports (NODE), as mlx5_4 (PIX) is down")


def test_an_active_port_that_fails_the_checks_is_not_used(node):
    node.set("nic mlx5_4 pci", width=4)
    assert "mlx5_4:1" not in planner(node).for_named("4").ports


@pytest.mark.parametrize("other", [{"link_layer": "Ethernet"}, {"rate_gbps": 25.0}])
def test_a_port_of_another_network_is_not_mixed_in(rig, other):
    node = rig(nic_functions=2).set("nic mlx5_1 port 1", state="Active", rate_gbps=400.0)
    node.set("nic mlx5_1 port 1", physical_state="LinkUp", lid=90, sm_lid=1)
    assert planner(node).for_named("0").ports == ("mlx5_0:1", "mlx5_1:1")
    assert planner(node.set("nic mlx5_1 port 1", **other)).for_named("0").ports == ("mlx5_0:1",)


@pytest.mark.parametrize(
    ("setting", "ports"),
    [
        ("mlx5", "=mlx5_0:1,mlx5_1:1"),
        ("^mlx5_1", "=mlx5_0:1"),
        ("^=mlx5_0:1,mlx5", "=mlx5_1:1"),
        ("mlx5_0:2,mlx5_1:1", "=mlx5_1:1"),
        ("=mlx5", None),
    ],
)
def test_a_sites_own_list_of_ports_is_only_narrowed(rig, setting, ports):
    plan = planner(rig("hgx-a100"), NCCL_IB_HCA=setting).for_named("0")
    assert plan.variables.get("NCCL_IB_HCA") == ports


def test_a_list_for_ucx_does_not_limit_nccl(node):
    variables = planner(node, UCX_NET_DEVICES="mlx5_0:1").for_named("4").variables
    assert (variables["NCCL_IB_HCA"], variables["UCX_NET_DEVICES"]) == ("=mlx5_4:1", "mlx5_0:1")


@pytest.mark.parametrize("spec", [{"nics": 0}, {"link_layer": "Unknown", "nic_vendor": 0x1D0F}])
def test_without_infiniband_or_roce_no_network_variable_is_set(rig, spec):
    assert list(planner(rig(**spec)).for_named("0").variables) == ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("base", "failed", "count", "chosen"),
    [
        ("hgx-h100", None, 4, [0, 1, 2, 3]),
        ("hgx-h100", 2, 3, [0, 1, 3]),
        ("hgx-h100", 2, 4, [4, 5, 6, 7]),
        ("hgx-a100", None, 2, [0, 2]),  # Two PCIe switches, and so four NICs.
        ("cube-mesh-v100", None, 2, [0, 3]),  # A doubled edge.
        ("cube-mesh-v100", 0, 4, [4, 5, 6, 7]),
        ("pcie-h100", 0, 2, [2, 3]),
        ("pcie-t4", 1, 2, [2, 3]),
    ],
)
def test_count_picks_the_best_connected_healthy_gpus(rig, base, failed, count, chosen):
    node = rig(base)
    if failed is not None:
        node.xid(failed, 48, "An uncorrectable double bit error (DBE) has been detected on GPU")
    assert indexes(planner(node).for_count(count)) == chosen


def test_without_nvlink_count_stays_on_one_switch(rig):
    node = rig("pcie-t4", gpus=8, gpus_per_switch=2).set("gpu 0", utilization_percent=99)
    assert indexes(planner(node).for_count(2)) == [2, 3]


def test_count_avoids_every_gpu_behind_a_bad_uplink(rig):
    node = rig("hgx-a100").set("gpu 0 uplink", width=4)
    assert indexes(planner(node).for_count(6)) == [2, 3, 4, 5, 6, 7]


def test_count_stays_beside_the_cpus_and_among_the_gpus_that_it_was_given(node):
    assert indexes(planner(node, Cpuset(frozenset({20}))).for_count(2)) == [4, 5]
    assert indexes(planner(node, CUDA_VISIBLE_DEVICES="1,6,7").for_count(2)) == [6, 7]


@pytest.mark.parametrize(("megabytes", "chosen"), [(4, [0]), (500, [1])])
def test_a_job_makes_a_gpu_busy_and_a_display_server_does_not(node, megabytes, chosen):
    def edit(snapshot):
        first, *rest = snapshot.gpus
        process = GpuProcess(pid=7, memory_bytes=megabytes << 20)
        return replace(snapshot, gpus=(replace(first, processes=(process,)), *rest))

    assert indexes(planner(node, edit=edit).for_count(1)) == chosen


def test_a_busy_gpu_is_taken_last_and_said(node):
    plan = planner(node.set("gpu 2", memory_used_bytes=40 << 30)).for_count(8)
    assert plan.notes == ("GPU 2 is busy, and too few are idle",)


def test_count_takes_no_gpu_that_is_split_or_unchecked(node):
    settings = load_config(str(node.config('[ignore]\ndevices = ["GPU 1"]')[1]))
    plan = planner(node.set("gpu 0", mig_enabled=True), settings=settings).for_count(6)
    assert indexes(plan) == [2, 3, 4, 5, 6, 7]


def test_a_gpu_stays_unfit_when_its_finding_is_folded_into_a_cause(node):
    snapshot = snapshot_of(node.set("gpu 0", remap_failed=True).world, 1e9)
    report = judge(snapshot, Settings())
    cause = replace(report.findings[0], subject=Subject("baseboard"), related=report.findings[:1])
    folded = Planner(snapshot, replace(report, findings=(cause,)), ANYWHERE, {})
    assert indexes(folded.for_count(1)) == [1]


def test_a_failure_of_the_whole_node_is_said(node):
    [note] = planner(node.set("disk /", read_only=True)).for_count(1).notes
    assert note.startswith("the node fails the checks: ")


@pytest.mark.parametrize("base", ["hgx-h100", "hgx-a100", "vm-h100"])
def test_ranks_get_distinct_ports_but_one_list_for_nccl(rig, base):
    node = rig(base)
    plans = [rank_plan(node, "auto", LOCAL_RANK=str(rank)) for rank in range(8)]
    assert [p.variables["UCX_NET_DEVICES"] for p in plans] == [f"mlx5_{n}:1" for n in range(8)]
    [shared] = {plan.variables["NCCL_IB_HCA"] for plan in plans}
    assert shared == "=" + ",".join(f"mlx5_{n}:1" for n in range(8))
    assert all(visible(node, plan) == list(range(8)) for plan in plans)


def test_ranks_that_outnumber_the_ports_take_turns(rig):
    node = rig("pcie-h100", gpus=8, nics=4, gpus_per_switch=4)
    ports = [rank_plan(node, rank).ports for rank in range(8)]
    assert ports == [(f"mlx5_{n}:1",) for n in (0, 1, 0, 1, 2, 3, 2, 3)]


def test_a_program_that_cannot_read_its_rank_sees_its_gpu_alone(node):
    assert visible(node, rank_plan(node, 5)) == [5]
    assert visible(node, rank_plan(node, 5, SLURM_LOCALID="0")) == [5]
    assert visible(node, rank_plan(node, 5, isolate=True, SLURM_LOCALID="5")) == [5]


def test_torchruns_rank_overrides_that_of_the_slurm_task_around_it(node):
    assert indexes(rank_plan(node, "auto", LOCAL_RANK="6", SLURM_LOCALID="0")) == [6]


def test_tasks_that_each_see_one_gpu_still_divide_the_ports(rig):
    plans = []
    for task in (2, 3):
        node = (
            rig("hgx-a100").set("host", sees_all_gpus=False).change(f"gpu [!{task}]", unlist=True)
        )
        plans.append(rank_plan(node, "auto", SLURM_LOCALID=str(task), CUDA_VISIBLE_DEVICES="0"))
    assert [plan.ports for plan in plans] == [("mlx5_2:1",), ("mlx5_3:1",)]
    assert plans[0].variables["NCCL_IB_HCA"] == plans[1].variables["NCCL_IB_HCA"]


def test_a_task_keeps_all_of_its_own_gpus(node):
    slurm = {"SLURM_LOCALID": "3", "SLURM_GPUS_PER_TASK": "2", "CUDA_VISIBLE_DEVICES": "6,7"}
    plan = rank_plan(node, "auto", **slurm)
    assert (visible(node, plan), plan.ports) == ([6, 7], ("mlx5_6:1", "mlx5_7:1"))


@pytest.mark.parametrize(
    ("text", "words"), [("8", "local rank 8 has no GPU"), ("-1", "whole number"), ("", "whole")]
)
def test_a_rank_with_no_gpu_is_refused(node, text, words):
    with pytest.raises(InputError, match=words):
        rank_plan(node, text)


def test_a_lost_gpu_moves_no_rank_to_another(node):
    def plan(rank):
        environment = {"LOCAL_RANK": str(rank)}
        found = planner(node, edit=lose_gpu_3, **environment)
        return found.for_rank(read_rank("auto", environment), False)

    assert visible(node, plan(1)) == [0, 1, 2]
    for rank in (3, 4):
        with pytest.raises(UnfitError, match="GPU 3 fails the checks"):
            plan(rank)
