"""The plan as `nodevet place` prints it."""

import subprocess

import pytest

from tests.agent.placing.place import place, printed, uuids


def test_json_has_the_nearest_cpus_memory_and_ports(node):
    plan = printed(node, "--gpus", "4,5", "--json")
    assert plan["gpus"][0] == {
        "index": 4,
        "uuid": uuids(node, 4),
        "pci": node.address(4),
        "numa": 1,
        "nic_path": "PIX",
        "healthy": True,
        "busy": False,
    }
    assert {**plan, "gpus": None} == {
        "schema": 1,
        "local_rank": None,
        "gpus": None,
        "cpus": "16-31",
        "memory_nodes": "1",
        "nics": ["mlx5_4:1", "mlx5_5:1"],
        "env": {
            "CUDA_VISIBLE_DEVICES": uuids(node, 4, 5),
            "NCCL_IB_HCA": "=mlx5_4:1,mlx5_5:1",
            "UCX_NET_DEVICES": "mlx5_4:1,mlx5_5:1",
        },
        "notes": [],
    }


@pytest.mark.parametrize("evaluate", ['eval "$1"', "eval $1"])
def test_the_shell_form_can_be_evaluated_whatever_the_driver_says(node, evaluate):
    node.set("gpu 4", uuid="GPU-$(touch made);`touch made`'")
    shell = place(node, "--gpus", "4").stdout
    show = 'echo "$CUDA_VISIBLE_DEVICES $NCCL_IB_HCA $NODEVET_CPUS $NODEVET_MEMORY_NODES"'
    seen = subprocess.check_output(
        ["sh", "-c", f"{evaluate}; {show}", "sh", shell], text=True, cwd=node.folder
    )
    assert seen == f"{uuids(node, 4)} =mlx5_4:1 16-31 1\n"
    assert not (node.folder / "made").exists()


def test_a_plan_for_another_root_takes_the_cpuset_from_there(node):
    status = node.write() / "proc/self/status"
    status.parent.mkdir(exist_ok=True)
    status.write_text("Cpus_allowed_list:\t8-19\nMems_allowed_list:\t0\n")
    plan = printed(node, "--gpus", "4", "--json")
    assert (plan["cpus"], plan["memory_nodes"]) == ("16-19", None)


def test_count_passes_over_a_gpu_that_the_log_condemns(node):
    node.xid(1, 48, "An uncorrectable double bit error (DBE) has been detected on GPU")
    plan = printed(node, "--count", 4, "--json")
    assert [gpu["index"] for gpu in plan["gpus"]] == [4, 5, 6, 7]
    short = place(node, "--count", 8, "--", "echo", "ran")
    assert (short.returncode, short.stdout) == (1, "")
    assert "only 7 of 8 GPUs can be used" in short.stderr
    assert "GPU 1 fails the checks" in short.stderr


def test_naming_a_failing_gpu_says_so_unless_the_config_drops_the_rule(node):
    node.set("gpu 3", remap_failed=True)
    result = place(node, "--gpus", "3", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "GPU 3 fails the checks" in result.stderr
    config = node.config('[ignore]\nrules = ["gpu.remap-failed"]')
    assert printed(node, "--gpus", "3", "--json", *config)["notes"] == []


def test_a_device_cgroup_leaves_only_its_gpus(node):
    uuid = uuids(node, 6)
    node.set("host", sees_all_gpus=False).change("gpu [0-5]", unlist=True)
    plan = printed(node, "--local-rank", 0, "--json", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert (plan["env"]["CUDA_VISIBLE_DEVICES"], plan["cpus"]) == (uuid, "16-31")
    assert (plan["nics"], plan["notes"]) == (["mlx5_6:1"], [])


def test_without_a_driver_nothing_runs(node):
    result = place(node.set("driver", state="no-library"), "--gpus", "0", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (3, "")
    assert "libnvidia-ml.so.1 was not found" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "say which GPUs"),
        ("--gpus 0 --count 1", "give --gpus or --count, not both"),
        ("--gpus 8", "there is no GPU 8"),
        ("--count 0", "--count"),
        ("--count 9", "has only 8 GPUs"),
        ("--local-rank auto", "LOCAL_RANK"),
        ("--gpus 0 --json -- true", "--json or a command"),
        ("--gpus 0 --isolate", "needs --local-rank"),
        ("--gres -- true", "runs no command"),
    ],
)
def test_wrong_usage_exits_2_and_prints_nothing_to_evaluate(node, arguments, words):
    result = place(node, *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
