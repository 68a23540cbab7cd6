"""The wheel at each end of what it declares: a few tests for each library that it uses."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

CHECKOUT = Path(__file__).parents[2]
PROJECT = msgspec.toml.decode((CHECKOUT / "pyproject.toml").read_bytes())["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
REQUIRED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["cuda"]]
FLOORS = dict(re.match(r"([\w-]+)>=([\d.]+)", each.lower()).groups() for each in REQUIRED)
TRIED_BY = {
    "clustershell": [
        "fleet/test_gather.py::test_ssh_is_given_the_node_the_user_and_the_check",
    ],
    "cuda-bindings": ["agent/probes/test_gpu.py::test_inside_a_job_only_its_gpus_are_loaded"],
    "jinja2": ["fleet/test_output.py::test_the_page_needs_nothing_else"],
    "json-with-comments": [
        "checks/test_gds.py::test_cufile_json_is_read_with_its_comments",
        "checks/test_gds.py::test_a_malformed_cufile_json_is_no_default",
    ],
    "msgspec": [
        "released/test_released.py::test_nothing_in_the_capture_is_passed_over",
        "packaging/test_versions.py::test_threads_may_load_a_type_for_the_first_time_together",
    ],
    "nvidia-ml-py": [
        "agent/collectors/test_readings.py::test_every_reading_arrives_in_the_right_unit"
    ],
    "plotext": [
        "cli/test_history.py::test_a_chart_keeps_a_one_second_spike_and_leaves_the_gap_empty"
    ],
    "prometheus-client": ["report/test_metrics.py::test_readings_are_in_base_units"],
    "psutil": [
        "agent/collectors/test_this_machine.py::test_this_machine_is_read",
        "agent/collectors/test_readings.py::test_a_gpus_processes_get_their_name_user_and_binding",
    ],
    "python-dateutil": ["cli/test_times.py"],
    "pyudev": [
        "agent/collectors/test_this_machine.py::test_names_come_from_libudev_where_it_is_present"
    ],
    "sqlite-utils": ["released/test_released.py::test_the_agent_carries_on_in_the_database"],
    "textual": ["tui/test_snapshots.py::test_every_screen[lost-gpu-80x24]"],
    "tomli": ["rules/test_config.py::test_a_config_reads_the_same_however_it_was_saved"],
    "tomli-w": ["cli/test_baseline.py::test_drift_and_a_swapped_gpu_are_reported"],
    "typer": ["contract/test_frozen.py::test_nothing_that_was_promised_is_gone"],
}
_RACE = """
import sys, threading, msgspec
from nodevet.rules.gpu_models import GpuModel
sys.setswitchinterval(1e-6)
loaded = []
def load(kind, together):
    together.wait()
    loaded.append(msgspec.convert({"name": "A", "ids": [1], "pattern": "A", "min_width": 8}, kind))
for _ in range(300):
    shared = (type("Fresh", (GpuModel,), {}), threading.Barrier(4))
    threads = [threading.Thread(target=load, args=shared) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
print(len(loaded))
"""


def sh(*command, **options):
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def release(version):
    return tuple(map(int, re.findall(r"\d+", version)))


def test_every_library_has_a_floor_and_a_test():
    assert TRIED_BY.keys() == FLOORS.keys()
    assert PROJECT["requires-python"] == f">={PYTHONS[0]}"


def test_threads_may_load_a_type_for_the_first_time_together():
    """The collectors' threads do, with the table of GPU models."""
    assert sh(sys.executable, "-c", _RACE) == "1200\n"


@pytest.mark.system
@pytest.mark.parametrize(("end", "python"), [("oldest", PYTHONS[0]), ("newest", PYTHONS[-1])])
def test_the_wheel_works(end, python, tmp_path):
    source, outside, environment = tmp_path / "source", tmp_path / "outside", tmp_path / "python"
    source.mkdir()
    outside.mkdir()
    sh("cp", "-RL", "nodevet", "pyproject.toml", "README.md", "LICENSE", source, cwd=CHECKOUT)
    for_tests = ("tests", "benchmarks", "docs", "packaging", "pyproject.toml")
    sh("cp", "-R", *for_tests, outside, cwd=CHECKOUT)
    uv = Path(sys.executable).with_name("uv")
    sh(uv, "build", "--system-certs", "--wheel", "--python", sys.executable, source)
    [wheel] = (source / "dist").glob("*.whl")
    dev = PROJECT["optional-dependencies"]["dev"]
    tools = [each for each in dev if re.match("pytest$|hypothesis|nvidia-", each)]
    make = (CHECKOUT / "scripts/make-environment", end, environment, f"{wheel}[cuda]", *tools)
    sh(*make, env={**os.environ, "VENV": sys.prefix})

    inside = environment / "bin/python"
    assert sh(inside, "--version").startswith(f"Python {python}.")
    where = sh(inside, "-c", "import nodevet; print(nodevet.__file__)", cwd=outside)
    assert where.startswith(str(environment))
    if end == "oldest":
        installed = dict(re.findall(r"(\S+)==(\S+)", sh(uv, "pip", "freeze", "--python", inside)))
        for name, floor in FLOORS.items():
            assert release(installed[name])[: len(release(floor))] == release(floor), name
    tests = [f"tests/{test}" for tests in TRIED_BY.values() for test in tests]
    sh(inside, "-m", "pytest", "--quiet", "--system", "--tb=short", *tests, cwd=outside)
    shutil.rmtree(environment)
