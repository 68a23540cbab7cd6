"""What the kernel and a drive may answer, besides a plain reading."""

import psutil

from nodevet.agent.collectors.host import read_host
from nodevet.agent.collectors.tree import DirectoryTree
from tests.rig.sysfs import Writer


def test_a_drive_that_fails_to_give_its_log_is_not_one_that_keeps_none(rig):
    node = rig("desktop", data_drives=2)
    internal_error, no_such_log = 0x4006, 0x4109
    for name, status in (("nvme1", internal_error), ("nvme2", no_such_log)):
        (node.write() / "dev" / name).write_bytes(status.to_bytes(2, "little"))
    [gap] = node.check().gaps("storage.nvme-health")
    assert gap["reason"] == "the drive refused its health log with status 0x6"


def test_iowait_that_slips_back_is_no_reset_of_the_counter(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", psutil.PROCFS_PATH)

    def waited_s(ticks):
        cpu = f"1 0 1 1 {ticks} 0 0 0 0 0"
        Writer(tmp_path).file("proc/stat", f"cpu  {cpu}\ncpu0 {cpu}")
        return list(read_host(DirectoryTree(tmp_path)))[-1].iowait_s

    assert list(map(waited_s, (90000, 89990, 90100, 50))) == [900, 900, 901, 0.5]
