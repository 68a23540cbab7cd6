import os
import subprocess
from pathlib import Path

import pytest

from nodevet.agent.slurm.scripts import scripts
from tests.rig import command

PACKAGING = Path(__file__).parents[3] / "packaging"
# NHC's own die and syslog, as far as a check can tell.
NHC = """
set -f
die() { echo "die $*"; }
syslog() { echo "syslog $*"; }
. "$0" && check_nodevet
"""


@pytest.fixture
def installed(site):
    folder = site.node.folder / "it's here"
    assert site.run("install", folder).stdout.count(str(folder)) == 4
    return folder


def nhc(site, installed):
    marker = {"NODEVET_NHC_FAILING": str(site.node.folder / "failing"), "PATH": "/usr/bin:/bin"}
    result = subprocess.run(
        ["bash", "-c", NHC, installed / "nodevet.nhc"],
        env={**site.node.environment(), **marker},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == ("die 1 " in result.stdout)
    return result.stdout


def test_the_packaged_scripts_are_the_ones_that_install_writes():
    shipped = [*(PACKAGING / "slurm").iterdir(), *(PACKAGING / "nhc").iterdir()]
    assert {path.name: path.read_text() for path in shipped} == scripts()
    assert all(os.access(path, os.X_OK) for path in (PACKAGING / "slurm").iterdir())


def test_with_no_path_the_prolog_exits_1_for_a_fault_and_0_for_a_pass(site, installed):
    def prolog():
        environment = {**site.node.environment(), **site.job(SLURMD_NODENAME="gpu017")}
        return subprocess.run(installed / "prolog", env=environment, check=False).returncode

    assert prolog() == 0
    site.node.xid(3, 79)
    assert (prolog(), site.updates) == (1, ["State=DRAIN"])


@pytest.mark.parametrize("status", [1, 2, 3, 127])
def test_a_nodevet_that_cannot_run_drains_nothing_and_is_logged(tmp_path, status):
    text = scripts(["sh", "-c", f"echo broken >&2; exit {status}"])["epilog"]
    script = f'logger() {{ echo "$*"; }}\n{text}'
    said = subprocess.check_output(["/bin/sh", "-c", script], env={}, text=True)
    assert said.endswith(f"epilog: the node was not checked (exit {status}): broken\n")


def test_install_replaces_its_own_scripts_and_nobody_elses(site, installed):
    site.run("install", installed)
    (installed / "epilog").write_text("#!/bin/sh\nclean-scratch\n")
    assert "is not nodevet's" in site.say("install", installed, exits=2)
    assert "clean-scratch" in (installed / "epilog").read_text()
    result = command.run("slurm", "install", installed / "epilog")
    assert (result.returncode, "cannot write the scripts" in result.stderr) == (2, True)


def test_nhc_fails_from_a_fault_until_the_node_has_stayed_healthy(site, installed):
    node = site.configure(resume_after_s=0).node
    node.change("gpu 0", call="*", answer="NO_PERMISSION")
    assert nhc(site, installed) == ""
    node.set("gpu 3", remap_failed=True)
    assert nhc(site, installed).startswith("die 1 check_nodevet: gpu.remap-failed GPU3: ")
    node.set("gpu 3", remap_failed=False)
    assert "held: the node could not be judged" in nhc(site, installed)
    node.world.call_faults.clear()
    site.configure(resume="perhaps")
    assert "die 1 check_nodevet: failed before" in nhc(site, installed)
    site.configure(resume_after_s=0)
    assert "held: this is its first pass" in nhc(site, installed)
    assert [nhc(site, installed), nhc(site, installed)] == ["", ""]
    site.configure(resume="perhaps")
    assert nhc(site, installed) == "syslog check_nodevet: the node was not checked (exit 2)\n"
    assert site.asked == []
