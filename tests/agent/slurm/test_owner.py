import os
import time

import pytest

from nodevet.agent.slurm.delivery import deliver
from tests.agent.slurm.cluster import USER, Cluster

NOTE = "nodevet: a note\n"
OWN_FILE = "nodevet-81234-gpu017.txt"


def test_a_failure_during_the_job_goes_at_the_end_of_its_output(site):
    output = site.home / "slurm-81234.out"
    output.write_text("step 100")
    site.node.set("gpu 0", remap_failed=True)
    site.run("prolog", exits=10)
    site.node.xid(3, 79, ago=0)
    assert f"told the job's owner, in {output}" in site.say("epilog")
    assert output.read_text().splitlines()[:5] == [
        "step 100",
        "nodevet: hardware failed on gpu017 while job 81234 ran:",
        "nodevet:   GPU 3: Xid 79: the GPU fell off the PCIe bus [xid.fault]",
        "nodevet: hardware on gpu017 had already failed when job 81234 began:",
        "nodevet:   GPU 0: a faulty memory row could not be remapped [gpu.remap-failed]",
    ]
    assert list(site.state_dir.glob("job-*")) == []


def test_another_jobs_gpu_is_not_this_owners_business(site):
    site.node.set("gpu 3", remap_failed=True, minor=1).set("gpu 1", minor=3)
    site.run("epilog", SLURM_JOB_GPUS="0,2")
    site.configure(tell_owner=False).run("epilog", SLURM_JOB_GPUS="3")
    assert (site.updates, os.listdir(site.home)) == (["State=DRAIN"], [])
    for gpus in ("1", "2,3"):
        site.configure().run("epilog", SLURM_JOB_GPUS=gpus)
    # With no prolog, nothing dates the fault.
    assert (site.home / OWN_FILE).read_text().count("by the time that job 81234 ended") == 2


def leave(folder, uid=None, **variables):
    environment = {
        "SLURM_JOB_UID": str(uid or os.getuid()),
        "SLURM_JOB_GID": str(uid or os.getgid()),
        "SLURM_JOB_WORK_DIR": str(folder),
        **{f"SLURM_{name}": str(value) for name, value in variables.items()},
    }
    return deliver(NOTE, "81234", "gpu017", environment, time.monotonic() + 60)


@pytest.mark.parametrize(
    ("variables", "files", "chosen"),
    [
        ({"JOB_STDOUT": "a[1].log"}, ["a[1].log", "a1.log"], "a[1].log"),
        ({"JOB_STDOUT": "o", "JOB_STDERR": "e-%8j"}, ["o", "e-00081234"], "e-00081234"),
        ({"JOB_STDOUT": "%x-%j.out"}, ["train-81234.out", "train-8.out"], "train-81234.out"),
        ({"JOB_STDOUT": "%N-%j.out"}, ["a-81234.out", "b-81234.out"], OWN_FILE),
        ({"JOB_STDOUT": "%x.out"}, ["other.out"], OWN_FILE),
        ({"JOB_STDOUT": "%x%%.out", "JOB_NAME": "a*"}, ["a*%.out", "ab%.out"], "a*%.out"),
        ({"ARRAY_JOB_ID": 81230, "ARRAY_TASK_ID": 4}, ["slurm-81230_4.out"], "slurm-81230_4.out"),
        ({"JOB_STDOUT": os.devnull}, [], OWN_FILE),
    ],
)
def test_which_file_gets_the_note(tmp_path, variables, files, chosen):
    for name in files:
        (tmp_path / name).touch()
    assert leave(tmp_path, **variables).endswith(f"in {tmp_path / chosen}")
    assert [path.name for path in tmp_path.iterdir() if NOTE in path.read_text()] == [chosen]


@pytest.mark.parametrize("make", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_links_and_pipes_are_not_written_through(tmp_path, make):
    (target := tmp_path / "target").touch()
    for name in ("slurm-81234.out", OWN_FILE):
        make(target, tmp_path / name)
    assert leave(tmp_path).startswith("could not tell the job's owner")
    assert target.read_text() == ""


@pytest.mark.system
def test_root_writes_only_what_the_owner_could():
    with Cluster() as folders:
        (guarded := folders.folder / "etc/slurm-81234.out").touch()
        guarded.chmod(0o664)
        (folders.home / "link").symlink_to(guarded.parent)
        assert "Permission denied" in leave(folders.home / "link", USER)
        assert leave(folders.home, USER, JOB_STDOUT=guarded).endswith(OWN_FILE)
        assert (guarded.read_text(), os.listdir(guarded.parent)) == ("", [guarded.name])
        assert (folders.home / OWN_FILE).stat().st_uid == USER
