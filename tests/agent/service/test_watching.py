"""The node changes under a running agent."""

import os
import signal
import time

from nodevet.agent.service.workloads import job_and_pod
from tests.rig.agent import Agent, eventually

LOST = {"type": "Missing", "why": "lost", "detail": "lost"}
QUICK = "[agent]\nclear_after_s = 0.5"


def latest(agent, metric, device):
    query = "select value, time from samples where metric = ? and device_id = ? order by time desc"
    rows = agent.query(query, metric, device)
    return rows[0] if rows else (None, 0)


def uuid(node, index):
    return node.world.snapshot.gpus[index].uuid


def test_a_healthy_node_is_sampled_and_costly_calls_are_spared(node):
    with Agent(node) as agent:
        node.set("gpu 3", temperature_c=55, memory_temperature_c=61).update()
        agent.wait(lambda: latest(agent, "gpu.temperature_c", uuid(node, 3))[0] == 55)
        agent.wait(lambda: latest(agent, "gpu.memory_temperature_c", uuid(node, 3))[0] == 61)
    assert agent.incidents() == []
    assert agent.query("select distinct verdict from states") == [("pass",)]
    calls = [name for gpu, name in node.calls() if gpu == "3"]
    assert calls.count("nvmlDeviceValidateInforom") == 1
    assert calls.count("nvmlDeviceGetPowerUsage") > calls.count("nvmlDeviceGetSerial")


def test_each_fault_opens_one_incident_on_its_part(node):
    for gpu, pid in ((2, 4242), (4, 4343)):
        node.set(f"gpu {gpu}", processes=[{"pid": pid, "memory_bytes": 1 << 30}])
    cgroup = "0::/system.slice/slurmstepd.scope/job_81234/step_0/user/task_0\n"
    node.files["proc/4242/cgroup"] = cgroup
    with Agent(node) as agent:
        node.xid(2, 48, ago=0).set("gpu 1 link 3", state="down").set("gpu 5", trouble=LOST)
        node.set("nic mlx5_6 port 1", state="Down").set("gpu 7 pci", width=8).update()
        xid, link, lost, port, narrow = map(
            agent.incident, ("xid.fault", "nvlink.down", "gpu.lost", "ib.port-down", "pcie.width")
        )
    assert [each["part"] for each in (xid, link, lost, narrow)] == [
        uuid(node, n) for n in (2, 1, 5, 7)
    ]
    assert lost["finding"]["subject"]["pci"] == node.address(5)
    assert port["finding"]["subject"]["device"] == "mlx5_6"
    assert [(w["pid"], w["user"], w["slurm_job"]) for w in xid["workloads"]] == [
        (4242, "trainer", "81234")
    ]
    assert len(agent.incidents()) == 5


def test_a_slow_driver_delays_no_incident_and_completes_it_later(node):
    node.set("gpu 2", processes=[{"pid": 4242, "memory_bytes": 1 << 30}]).xid(2, 48, ago=0)
    node.change(call="nvmlInitWithFlags", answer="block")
    with Agent(node) as agent:
        first = agent.incident("xid.fault")
        node.world.call_faults.clear()
        node.write()
        agent.wait(lambda: agent.incident("xid.fault").get("workloads"))
        last = agent.incident("xid.fault")
    assert first["finding"]["subject"]["pci"] == node.address(2)
    assert (last["id"], last["part"]) == (first["id"], uuid(node, 2))
    assert [each["pid"] for each in last["workloads"]] == [4242]


def test_a_link_before_hopper_is_watched_too(rig):
    node = rig("hgx-a100")
    with Agent(node, *node.config(QUICK)) as agent:
        node.set("gpu 1 link 3", state="down").update()
        assert agent.incident("nvlink.down")["part"] == uuid(node, 1)
        node.set("gpu 1 link 3", state="up").update()
        assert agent.incident("nvlink.down", closed=True)["cleared_by"] == "recovery"


def test_a_flapping_port_is_one_incident(node):
    with Agent(node) as agent:
        port = node.root / "sys/class/infiniband/mlx5_2/ports/1"
        for state in ("1: DOWN", "4: ACTIVE") * 4:
            (port / "next").write_text(state)
            (port / "next").replace(port / "state")
            time.sleep(0.45)
        agent.wait(agent.incidents)
    [incident] = agent.incidents()
    assert incident["finding"]["subject"]["device"] == "mlx5_2"
    assert "closed" not in incident


def test_xids_are_counted_once_from_either_source_and_across_restarts(node):
    node.xid(0, 31)
    with Agent(node) as agent:
        happen = node.xid(1, 48, ago=0).stage()
        node.nvml_xid(1, 48)
        happen()
        node.nvml_xid(2, 95)
        agent.wait(lambda: 95 in agent.xids())
        node.xid(2, 95, ago=0).xid(3, 13, ago=0, repeat=3).update()  # The kernel's line comes late.
        agent.wait(lambda: 13 in agent.xids())
        agent.stop(signal.SIGKILL)
    node.xid(3, 13, ago=0).update()
    with agent:
        pass
    assert agent.xids() == {31: 1, 48: 1, 95: 1, 13: 4}
    assert [each["part"] for each in agent.incidents()] == [uuid(node, 1), uuid(node, 2)]


def test_without_the_kernel_log_nvml_still_tells_of_xids(node):
    (node.write() / "dev/kmsg").unlink()
    with Agent(node) as agent:
        node.nvml_xid(4, 79)
        incident = agent.incident("xid.fault")
    assert incident["part"] == uuid(node, 4)
    assert incident["finding"]["evidence"][0]["source"] == "NVML event"


def test_a_hung_gpu_is_an_incident_while_the_rest_is_watched(node):
    with Agent(node, *node.config(QUICK)) as agent:
        os.mkfifo(fifo := node.folder / "fifo")
        node.change("gpu 6", call="*", answer="block").update()
        fifo.replace(node.root / "sys/class/infiniband/mlx5_0/ports/1/state")
        hung = agent.incident("gpu.hung")
        assert hung["part"] == uuid(node, 6)
        assert agent.incident("ib.hung")["finding"]["subject"]["device"] == "mlx5_0"
        node.table[7, "Temperature:0"] = "57"
        node.write()
        agent.wait(lambda: latest(agent, "gpu.temperature_c", uuid(node, 7))[0] == 57)
        assert latest(agent, "gpu.temperature_c", uuid(node, 6))[1] < hung["opened"] - 3
        assert len(agent.incidents()) == 2
        began = time.monotonic()
        assert agent.stop() == 0
        assert time.monotonic() - began < 3


def test_calls_that_queue_behind_a_hung_gpu_blame_it_alone(node):
    node.table[-1, "one-lock"] = "1"
    with Agent(node, *node.config(QUICK)) as agent:
        node.change("gpu 3", call="*", answer="block").update()
        agent.incident("gpu.hung")
        time.sleep(1)
        node.world.call_faults.clear()
        node.write()
        assert agent.incident("gpu.hung", closed=True)["part"] == uuid(node, 3)
    assert len(agent.incidents()) == 1


def test_it_starts_before_the_driver_and_outlives_a_reload(node):
    node.set("driver", state="not-loaded")
    with Agent(node) as agent:
        node.set("driver", state="ready").update()
        agent.wait(lambda: latest(agent, "gpu.power_w", uuid(node, 0))[0])
        [before] = agent.workers("nvml")
        node.table[-1, "answer:*"] = "9"
        node.write()
        agent.wait(lambda: not before.is_running())
        node.table.clear()
        node.set("gpu 0", temperature_c=51).update()
        agent.wait(lambda: latest(agent, "gpu.temperature_c", uuid(node, 0))[0] == 51)
    assert agent.incidents() == []


def test_a_call_that_crashes_its_reader_hides_no_other_gpu(node):
    with Agent(node) as agent:
        node.change("gpu 2", call="nvmlDeviceGetPowerUsage", answer="crash").update()
        agent.wait(lambda: "died while it read gpu 2" in agent.log)
        node.set("gpu 5 link 0", state="down").update()
        assert agent.incident("nvlink.down")["part"] == uuid(node, 5)
    assert len(agent.incidents()) == 1


def test_workers_end_with_an_agent_that_is_killed(node):
    with Agent(node) as agent:
        workers = agent.workers("nvml") + agent.workers("sysfs")
        agent.stop(signal.SIGKILL)
    assert len(workers) == 2
    eventually(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))


def test_a_gpu_that_is_lost_at_the_start_keeps_its_uuid(node):
    with Agent(node):
        pass
    node.set("gpu 5", trouble=LOST)
    with Agent(node) as agent:
        assert agent.incident("gpu.lost")["part"] == uuid(node, 5)


def test_ack_reboot_and_return(node):
    node.xid(3, 48)
    with Agent(node) as agent:
        agent.incident("xid.fault")
        assert node.check("--db", agent.db).verdict == "fail"
        assert agent.run("ack", "1").returncode == 0
        assert agent.incident("xid.fault", closed=True)["cleared_by"] == "ack"
        assert node.check("--db", agent.db).verdict == "pass"
        node.xid(3, 48, ago=0).update()
        assert agent.incident("xid.fault")["id"] == 2
    node.reboot()
    with agent:
        assert agent.incident("xid.fault", closed=True)["cleared_by"] == "reboot"
        node.xid(3, 48, ago=0).update()
        again = agent.incident("xid.fault")
    assert (again["id"], again["recurrence"], again["finding"]["action"]) == (3, 1, "service")
    assert node.reboot().check("--db", agent.db).problems == [("xid.fault", "fail", "GPU 3")]


def test_jobs_and_pods_are_read_from_each_kind_of_cgroup():
    uid = "0f3c1a2b-4d5e-6f70-8192-a3b4c5d6e7f8"
    slice_name = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice"
    cases = {
        "9:devices:/slurm/uid_1500/job_77/step_batch\n0::/": ("77", ""),
        "4:memory:/slurm_gpu017/uid_0/job_78": ("78", ""),
        "0::/system.slice/gpu017_slurmstepd.scope/job_79/step_0/slurm/job_1": ("79", ""),
        "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0": ("sEKNKTV3WPV500", ""),
        f"0::/kubepods/besteffort/pod{uid}/8d1e": ("", uid),
        f"0::/kubepods.slice/kubepods-burstable.slice/{slice_name}/cri-containerd-1.scope": (
            "",
            uid,
        ),
        "0::/user.slice/user-1500.slice/job_5": ("", ""),
    }
    assert {text: job_and_pod(text) for text in cases} == cases
