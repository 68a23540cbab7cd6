"""The storage probe on a real folder, with faults beneath its system calls."""

import json
import lzma
import os
import resource
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from nodevet.agent.probes import storage_stream
from nodevet.cli.probe_storage import parse_rate, parse_size
from nodevet.model.errors import InputError
from tests.rig.disk import Disk, mount_source, wait_for_end_of

SMALL = ("--size", "4MiB", "--streams", "2")
FIGURES = {"first_read", "re_read", "random_read", "checkpoint_write"}


@pytest.fixture
def disk(rig):
    return Disk(rig("hgx-h100-4"), "storage", *SMALL)


def only_run(result):
    [run] = (run for run in result.json["probes"] if run.get("measurements"))
    return run


def notes(result):
    return "\n".join(only_run(result)["notes"])


def test_it_measures_verifies_and_answers_in_the_users_terms(disk):
    result = disk.probe("--size", "5MiB")
    figures = result.json["measurements"]
    assert (result.verdict, set(figures)) == ("pass", FIGURES)
    assert result.status("probe.wrong-data") == "pass"
    assert all(value > 0 for value in figures.values())
    assert "5 MiB in 2 streams" in notes(result)
    assert "a 500 GB checkpoint stalls" in notes(result)
    assert "it feeds 4 GPUs at" in notes(result)


def test_it_needs_no_gpu_and_nothing_special_of_the_filesystem(rig):
    node = rig("desktop", gpus=0)
    result = Disk(node, "storage", *SMALL).probe(faults="no-tmpfile no-fallocate no-direct short")
    assert (result.verdict, set(result.json["measurements"])) == ("pass", FIGURES)
    assert {each["setup"]["io"] for each in only_run(result)["measurements"]} == {"buffered"}
    assert "would feed 8 GPUs" in notes(result)


def test_a_first_read_from_the_cache_is_owned_up_to_and_meets_no_need(disk):
    result = disk.probe("--need-read", "1kB/s", faults="no-direct sticky-cache")
    assert result.finding("io.cached")["severity"] == "info"
    assert "the first read came from memory" in notes(result)
    assert result.status("io.needed-rate") == "not-checked"


def test_a_disk_is_traced_to_its_drives_and_held_to_the_needed_rate(rig):
    node = rig("hgx-h100-4", data_drives=2)
    disk = Disk(node, "storage", *SMALL)
    if not (source := mount_source(disk.folder)):
        pytest.skip("the tests' folder is not on a block device")
    node.set("mount /raid", device=source)
    result = disk.probe("--need-write", "900TB/s", "--need-read", "1kB/s", faults="no-direct")
    assert result.problems == [("io.needed-rate", "warn", str(disk.folder))]
    assert len(result.finding("io.needed-rate")["evidence"]) == 1
    assert "could not be put out of the page cache" not in notes(result)
    drives = only_run(result)["facts"]["drives"].split()
    assert drives == [drive.pci for drive in node.world.snapshot.nvme[1:]]


@pytest.mark.parametrize(
    ("fault", "seen"),
    [
        ("flips-a-bit", "byte 1,118,577 reads"),
        ("misdirects-small", "not written there"),
        ("misdirects-direct", "the read at byte 1,048,576"),
    ],
)
def test_wrong_data_fails(disk, fault, seen):
    if fault.endswith("direct") and not mount_source(disk.folder):
        pytest.skip("the tests' folder may have no O_DIRECT")
    result = disk.probe(faults=fault)
    assert (result.exit_code, result.problems) == (
        1,
        [("probe.wrong-data", "fail", str(disk.folder))],
    )
    assert seen in str(result.finding("probe.wrong-data")["evidence"])


@pytest.mark.parametrize("fault", ["read-fails", "fsync-fails"])
def test_an_io_error_fails_only_a_local_disk(disk, fault):
    local = ("probe.device-failed", "fail") if mount_source(disk.folder) else None
    [(rule, severity, _)] = disk.probe(faults=fault).problems
    assert (rule, severity) == (local or ("probe.completed", "warn"))


def test_a_stale_handle_warns(disk):
    assert "Stale file handle" in str(disk.probe(faults="stale").finding("probe.completed"))


def test_a_disk_that_fills_up_meanwhile_is_no_fault_of_the_node(disk):
    result = disk.probe(faults="fills-up no-tmpfile")
    assert (result.exit_code, result.findings) == (3, [])
    assert "no space left" in result.gaps("probe.completed")[0]["reason"]


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (("--size", "900PiB"), {}, "too little free space"),
        ((), {"faults": "quota"}, "quota"),
        ((), {"faults": "denied"}, "may not be written"),
        ((), {"folder": "no-such-folder"}, "no-such-folder does not exist"),
        ((), {"folder": os.fsdecode(b"bad\xff\x1b[2J")}, "does not exist"),
        ((), {"folder": __file__}, "is not a directory"),
        ((), {"folder": ""}, "DIR is empty"),
        (
            ("--size", "16MiB"),
            {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))},
            "ulimit -f",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_any_load(disk, words, options, message):
    result = disk.run(*words, **options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "checkpoint write" not in result.stderr
    assert "\x1b" not in result.stderr


def test_a_dead_mount_ends_as_unknown(disk):
    result = disk.probe("--timeout", "6", faults="dead-mount")
    assert (result.exit_code, result.json["measurements"]) == (3, {})
    assert "did not finish opening the files" in result.gaps("probe.completed")[0]["reason"]


def test_a_slow_disk_gets_less_data_and_gives_every_figure(disk):
    result = disk.probe("--size", "256MiB", "--timeout", "20", faults="slow")
    assert (result.verdict, set(result.json["measurements"])) == ("pass", FIGURES)
    assert "of 256 MiB; raise --timeout" in notes(result)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_signal(disk, number):
    process, children = disk.start(faults="read-hangs no-tmpfile")
    assert len(children) >= 3
    assert disk.is_as_it_was()  # Even now, so a kill -9 of every process leaves nothing.
    process.send_signal(number)
    output, _ = process.communicate(timeout=60)
    wait_for_end_of(children)
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert set(json.loads(output)["measurements"]) <= {"checkpoint_write"}


def test_a_stream_that_is_killed_is_reported(disk):
    process, children = disk.start("--streams", "1", faults="fsync-hangs")
    [stream] = (child for child in children if child.ppid() != process.pid)
    stream.kill()
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 3
    assert "a stream was killed" in output


def test_the_data_neither_compresses_nor_deduplicates(tmp_path):
    with open(tmp_path / "data", "w+b") as file:
        stream = storage_stream.Stream(file.fileno(), 8, 12345, lambda _: None)
        assert storage_stream.write(stream)(float("inf")) == 8 << 20
        data = file.read()
    sectors = {data[at : at + 4096] for at in range(0, len(data), 4096)}
    assert len(sectors) == len(data) // 4096
    assert len(zlib.compress(data, 1)) > 0.99 * len(data)
    assert len(lzma.compress(data[: 1 << 20], preset=1)) > 0.99 * (1 << 20)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1GiB", 1 << 30),
        ("1G", 1 << 30),
        ("1GB", 10**9),
        ("1.5 gib", 3 << 29),
        ("64m", 64 << 20),
        ("2097152", 2 << 20),
    ],
)
def test_sizes(text, size):
    assert parse_size(text, 1) == size


@pytest.mark.parametrize("text", ["", "lots", "-1G", "0", "100", "1e9", "1,5G", "nan", "9" * 400])
def test_bad_sizes(text):
    with pytest.raises(InputError, match="--size"):
        parse_size(text, 1)


@pytest.mark.parametrize("text", ["2", "0GB/s", "10Gb/s", "10Gbps", "fast", "/s"])
def test_a_rate_in_bits_or_with_no_unit_is_refused(text):
    assert parse_rate("2.5GB/s", "--need-read") == 2.5e9
    with pytest.raises(InputError, match="--need-read"):
        parse_rate(text, "--need-read")


@pytest.mark.system
def test_a_real_tmpfs_that_is_small_and_then_read_only(disk):
    small = disk.node.folder / "small"
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", small], check=True)
    try:
        assert "keeps its files in memory" in notes(disk.probe(folder=small))
        assert "free space: 8 MiB" in disk.run("--size", "8MiB", folder=small).stderr
        subprocess.run(["mount", "-o", "remount,ro", small], check=True)
        assert "read-only filesystem" in disk.run(folder=small).stderr
    finally:
        subprocess.run(["umount", small], check=True)


@pytest.mark.system
def test_the_benchmark_drives_the_real_fio(tmp_path):
    command = [sys.executable, "-m", "benchmarks.storage", tmp_path, "--size-mib=16", "--runs=1"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    rows = {line.split()[0] for line in result.stdout.splitlines() if line.endswith("%")}
    assert (rows, os.listdir(tmp_path)) == (FIGURES, []), result.stderr
