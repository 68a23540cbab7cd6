import time
from concurrent.futures import ThreadPoolExecutor

from nodevet.agent.collectors.nvml.turns import Turns


def test_turns_do_not_overlap():
    turns, inside = Turns(longest_s=600), []

    def company(number):
        with turns.take():
            inside.append(number)
            time.sleep(0.001)  # Lets the other threads run.
            seen = len(inside)
            inside.remove(number)
        return seen

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(company, range(64))) == {1}


def test_a_gpu_stuck_in_a_batch_does_not_hide_a_fault_in_another(rig):
    node = rig("pcie-t4", gpus=2).set("gpu 1", ecc_uncorrected=1)
    node.change("gpu 0", call="nvmlDeviceGetFieldValues", answer="block")
    assert set(node.check("--timeout", "8").problems) == {
        ("gpu.hung", "fail", "GPU 0"),
        ("gpu.ecc-uncorrected", "fail", "GPU 1"),
    }
