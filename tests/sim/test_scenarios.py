import ctypes
import subprocess
import sys

from nodevet.sim.scenario import parse_scenario
from nodevet.sim.world import World

WATCHER = """
import pynvml
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
while True:
    print(pynvml.nvmlDeviceGetTemperatureV(gpu, 0), flush=True)
    input()
"""


def test_a_change_happens_at_its_time():
    change = {"after_s": 5, "part": "gpu 1", "set": {"temperature_c": 90}}
    scenario = parse_scenario({"base": "desktop", "change": [change]}, "test")
    assert [World(scenario, t).snapshot.gpus[1].temperature_c for t in (4, 5)] == [32, 90]


def test_a_running_process_sees_the_rig_change(node):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", WATCHER], env=node.environment(), **pipes
    ) as watcher:
        before = watcher.stdout.readline()
        node.set("gpu 0", temperature_c=77).write()
        print(file=watcher.stdin, flush=True)
        after = watcher.stdout.readline()
        watcher.kill()
    assert (before, after) == ("31\n", "77\n")


def test_a_dropped_function_has_no_symbol(node):
    folder = node.change(call="nvmlDeviceGetSerial", answer="absent").environment()[
        "LD_LIBRARY_PATH"
    ]
    library = ctypes.CDLL(f"{folder}/libnvidia-ml.so.1")
    assert (hasattr(library, "nvmlDeviceGetSerial"), hasattr(library, "nvmlDeviceGetUUID")) == (
        False,
        True,
    )
