"""The packaged scripts, set up as the manual says, under real Slurm on a simulated node."""

import re
import shlex
from pathlib import Path

import pytest

from tests.agent.slurm.cluster import NODE, USER, Cluster
from tests.agent.slurm.hooks import PATIENT
from tests.rig.command import NODEVET

pytestmark = pytest.mark.system
PROJECT = Path(__file__).parents[3]


@pytest.fixture
def node(rig):
    return rig("hgx-h100-4")


@pytest.fixture
def cluster(node):
    """Its `nodevet` reads the simulated node, and lists each run in the file `runs`."""
    keys = {**PATIENT, "resume": "true", "resume_after_s": 1, "state_dir": '"/run/nodevet"'}
    config = node.config("[slurm]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()))
    variables = [f"{name}={value}" for name, value in node.environment().items()]
    words = map(str, ("env", *variables, NODEVET))
    options = shlex.join(map(str, ("--root", node.root, *config)))
    with Cluster() as made:
        (made.folder / "runs").touch()
        (made.folder / "sbin/nodevet").write_text(
            f'#!/bin/sh\n{shlex.join(words)} "$@" {options}\nstatus=$?\n'
            f'echo "$2" >> {made.folder}/runs\nexit $status\n'
        )
        (made.folder / "sbin/nodevet").chmod(0o755)
        yield made


def from_the_manual(*keys):
    [block] = re.findall(r"```ini\n(.*?)```", (PROJECT / "docs/slurm.md").read_text(), re.DOTALL)
    lines = "".join(line for line in block.splitlines(True) if line.startswith(keys))
    return lines.replace("/usr/share/nodevet", str(PROJECT / "packaging"))


def test_the_health_check_drains_resumes_and_respects_an_administrator(node, cluster):
    def wait_for_checks(count):
        runs = cluster.folder / "runs"
        wanted = len(runs.read_text().split()) + count
        cluster.wait(lambda: len(runs.read_text().split()) >= wanted)

    cluster.start(from_the_manual("HealthCheckProgram") + "HealthCheckInterval=2\n")
    node.xid(3, 79, ago=0).update()
    cluster.wait(lambda: cluster.state()[0] == "drained")
    assert cluster.run("sinfo --list-reasons --noheader").startswith("nodevet: Xid79 GPU3: root")
    assert re.fullmatch(
        r"nodevet: Xid79 GPU3: .* off the PCIe bus; reboot #\w{6}", cluster.state()[1]
    )

    cluster.reboot(lambda: node.reboot().update())
    cluster.wait(lambda: cluster.state()[0] == "idle")

    cluster.run(f"scontrol update NodeName={NODE} State=DRAIN Reason='firmware upgrade'")
    node.set("gpu 1", clock_reasons=0x88).update()
    wait_for_checks(2)
    node.set("gpu 1", clock_reasons=0).update()
    wait_for_checks(4)
    assert cluster.state() == ("drained", "firmware upgrade")

    cluster.run(f"scontrol update NodeName={NODE} State=RESUME")  # Slurm 24.11 keeps the reason.
    node.set("gpu 1", clock_reasons=0x88).update()
    cluster.wait(lambda: cluster.state()[0] == "drained")
    assert re.match(r"(firmware upgrade : )?nodevet: gpu.power-brake", cluster.state()[1])


def test_the_prolog_and_epilog_around_real_jobs(node, cluster):
    def finish(job):
        cluster.wait(lambda: cluster.job_state(job) in ("COMPLETED", "FAILED"))
        return (cluster.home / f"slurm-{job}.out").read_text()

    cluster.start(from_the_manual("Prolog", "Epilog", "SchedulerParameters"))
    assert finish(cluster.submit("echo fine")) == "fine\n"
    assert (cluster.folder / "runs").read_text().split() == ["prolog", "epilog"]
    assert cluster.state() == ("idle", "none")

    job = cluster.submit("touch began; until [ -e died ]; do sleep 0.1; done; exit 1")
    cluster.wait((cluster.home / "began").exists)
    node.xid(3, 79, ago=0).update()
    (cluster.home / "died").touch()
    assert f"hardware failed on {NODE} while job {job} ran:\nnodevet:   GPU 3: Xid 79" in finish(
        job
    )
    assert (cluster.home / f"slurm-{job}.out").stat().st_uid == USER
    cluster.wait(lambda: cluster.state()[0] == "drained")
    assert cluster.state()[1].startswith("nodevet: Xid79 GPU3:")

    cluster.run(f"scontrol update NodeName={NODE} State=RESUME")  # With nothing repaired.
    job = cluster.submit("touch ran")
    cluster.wait(lambda: cluster.state()[0] == "drained" and cluster.job_state(job) == "PENDING")
    assert cluster.state()[1].startswith("nodevet: Xid79 GPU3:")
    assert "held" not in cluster.run(f"squeue --jobs={job} --format=%r")
    assert not (cluster.home / "ran").exists()
