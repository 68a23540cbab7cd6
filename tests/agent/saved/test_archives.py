"""Files, pipes, folders and archives as evidence."""

import gzip
import os
import random
import tarfile
import zipfile
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nodevet.agent.saved.inputs import read_inputs
from nodevet.agent.saved.limits import MAX_MEMBERS, Budget
from nodevet.evidence.limits import OverLimit
from nodevet.model.errors import InputError
from tests.agent.saved.archives import QUIET, codes, read, tar_of, xid_log, zip_of
from tests.evidence.saved import LOST, syslog
from tests.rig.command import check, run

PACKERS = {
    **{f"tar {kind}": partial(tar_of, compression=kind) for kind in ("", "gz", "xz", "bz2")},
    "zip": zip_of,
    "zip stored": partial(zip_of, method=zipfile.ZIP_STORED),
}
NOISE = random.Random(1).randbytes(200_000)
MEMBERS = {
    "logs/dmesg": xid_log(79),
    "logs/kern.log.1.gz": gzip.compress(xid_log(48)),
    "README": b"Here are the logs that you asked for.\n",
    "core": NOISE,
    "one-line.json": b"[" + b"1," * 600_000 + b"1]",
    "__MACOSX/logs/._dmesg": xid_log(31),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_logs_are_found_and_the_rest_is_passed_over(tmp_path, packer):
    pieces = read(tmp_path, PACKERS[packer](MEMBERS))
    assert codes(pieces) == [48, 79]
    assert [(p.input.name.partition(":")[2], p.input.incomplete) for p in pieces] == [
        ("logs/dmesg", ""),
        ("logs/kern.log.1.gz", ""),
    ]


@pytest.mark.parametrize("packer", ["tar gz", "zip"])
def test_an_archive_is_read_from_a_pipe_and_cited(packer):
    checked = check("-", input=PACKERS[packer]({"a/dmesg": xid_log(79)}), text=False)
    assert checked.verdict == "fail"
    assert checked.findings[0]["evidence"][0]["source"] == "stdin:a/dmesg:2"


def test_a_folder_is_read_without_opening_pipes_or_following_links(tmp_path):
    (folder := tmp_path / "logs" / "deep").mkdir(parents=True)
    (folder / "dmesg").write_bytes(xid_log(79))
    (folder / "more.zip").write_bytes(zip_of({"dmesg": xid_log(48)}))
    (tmp_path / "outside").write_bytes(xid_log(31))
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "loop").symlink_to("..")
    os.mkfifo(folder / "pipe")
    pieces = read_inputs([str(tmp_path / "logs")], None)
    assert codes(pieces) == [48, 79]
    assert [piece.input.name for piece in pieces] == [f"{folder}/dmesg", f"{folder}/more.zip:dmesg"]


@pytest.mark.parametrize("name", ["proc/dmesg.txt", "run/dmesg", "dev/kmsg", "manifest.json"])
def test_a_log_is_a_log_under_any_name(tmp_path, name):
    assert codes(read(tmp_path, tar_of({name: xid_log(79)}))) == [79]


@pytest.mark.parametrize("content", [tar_of({"README": b"hello\n"}), zip_of({}), b"hello\n", b""])
def test_nothing_recognised_is_one_unrecognised_input(tmp_path, content):
    [piece] = read(tmp_path, content)
    assert (piece.input.name, piece.input.format) == (str(tmp_path / "input"), None)


def test_an_empty_folder_is_unknown_and_a_missing_path_is_wrong_usage(tmp_path):
    assert check(tmp_path).exit_code == 3
    result = run("check", tmp_path / "absent")
    assert result.returncode == 2
    assert "absent: No such file" in result.stderr


@pytest.mark.parametrize("packer", ["tar ", "tar gz", "tar xz", "zip", "zip stored"])
def test_a_cut_archive_is_judged_as_far_as_it_goes(tmp_path, packer):
    long_log = xid_log(48) + b"".join(QUIET[:-1] + b" %d\n" % (n**5) for n in range(9000))
    packed = PACKERS[packer]({"first": xid_log(79), "long": long_log, "last": xid_log(31)})
    pieces = read(tmp_path, packed[: len(packed) // 2])
    assert codes(pieces) == [48, 79]
    cut = {p.input.name for p in pieces if "cut short" in p.input.incomplete}
    assert cut == {f"{tmp_path}/input", f"{tmp_path}/input:long"}


def test_a_tar_cut_between_members_is_incomplete(tmp_path):
    pieces = read(tmp_path, tar_of({"first": xid_log(79), "last": xid_log(31)})[:1024])
    assert codes(pieces) == [79]
    assert "cut short" in pieces[-1].input.incomplete


def test_an_encrypted_member_is_not_passed_over(tmp_path):
    packed = bytearray(zip_of({"locked": xid_log(79), "open": xid_log(13)}))
    packed[packed.find(b"PK\x01\x02") + 8] |= 1
    (tmp_path / "logs.zip").write_bytes(packed)
    checked = check(tmp_path / "logs.zip")
    assert checked.verdict == "unknown"
    assert "encrypted" in checked.gaps("evidence.readable")[0]["reason"]


@pytest.mark.parametrize("folder", ["/sys", "/sys/class", "/proc/self"])
def test_a_running_kernels_files_are_refused(folder):
    with pytest.raises(InputError, match="belongs to a running kernel"):
        read_inputs([folder], None)


def test_a_sparse_member_is_read_across_its_hole(tmp_path):
    """A log has a hole where it was truncated under its writer. This is GNU's PAX form 0.1."""
    before, after, hole = xid_log(79).ljust(512, b"\n"), xid_log(48), 3 << 20
    info = tarfile.TarInfo("kern.log")
    info.size = len(before + after)
    info.pax_headers = {
        "GNU.sparse.size": str(hole + len(after)),
        "GNU.sparse.map": f"0,512,{hole},{len(after)}",
    }
    packed = info.tobuf(tarfile.PAX_FORMAT) + (before + after).ljust(1024, b"\0")
    assert codes(read(tmp_path, packed + tar_of({"next": xid_log(31)}))) == [31, 48, 79]
    assert "cut short" in read(tmp_path, packed[:-500])[-1].input.incomplete


@pytest.mark.parametrize(
    "text",
    [
        LOST,
        "6,1,5000,-;usb 1-1: new device",
        "gpu017 kernel: eno1: renamed from eth0",
        syslog("Mar  4 10:59:16", "eno1: renamed from eth0"),
        "nvidia-uvm: Loaded the UVM driver",
        '{"MESSAGE": "eno1 is up", "_TRANSPORT": "kernel"}',
        "    Fabric\r\n        State : In Progress\r\n",
        "No devices were found",
    ],
)
def test_a_small_member_is_read_as_it_is_alone(tmp_path, text):
    for content in (f"{text}\n".encode(), f"{text}\n".encode("utf-16")):
        [alone], [member] = read(tmp_path, content), read(tmp_path, tar_of({"a": content}))
        assert member.input.format == alone.input.format is not None


def nested(depth):
    return tar_of({"inner": nested(depth - 1)}, "gz") if depth else xid_log(79)


def header(size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo("huge")
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def long_name(size):
    return header(size, tarfile.GNUTYPE_LONGNAME) + b"n" * size


def zip_announcing(size):
    packed = zip_of({"huge": b"0"})
    at = packed.find(b"PK\x01\x02") + 24
    return packed[:at] + size.to_bytes(4, "little") + packed[at + 4 :]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (nested(4), "nested more than 3 deep"),
        (header(17 << 30), "unpacks to more than 16,384 MiB"),
        (header(1 << 30, tarfile.GNUTYPE_LONGNAME), "tar header longer than 1 MiB"),
        (long_name(1 << 19) * 3, "tar header longer than 1 MiB"),
        (zip_announcing(1 << 30), "500 times its size"),
    ],
    ids=["nesting", "size", "header", "headers-in-a-row", "ratio"],
)
def test_input_past_a_limit_is_refused_with_the_reason(tmp_path, content, reason):
    [piece] = read(tmp_path, content)
    assert piece.input.format is None
    assert reason in piece.input.incomplete


def test_the_limit_on_a_header_is_for_each_member_and_spares_contents(tmp_path):
    names = {f"{number}{'n' * 400_000}/blob": bytes(2 << 20) for number in range(4)}
    assert codes(read(tmp_path, tar_of({**names, "dmesg": xid_log(79)}))) == [79]


def test_the_deepest_nesting_allowed_is_read(tmp_path):
    assert codes(read(tmp_path, nested(3))) == [79]


def test_a_fault_before_the_limit_still_stands(tmp_path):
    (tmp_path / "input").write_bytes(tar_of({"dmesg": xid_log(79)})[:1024] + header(17 << 30))
    checked = check(tmp_path / "input")
    assert checked.verdict == "fail"
    assert any("refused" in gap["reason"] for gap in checked.gaps("evidence.readable"))


def test_members_are_counted_across_archives():
    budget = Budget()
    budget.count(MAX_MEMBERS)
    with pytest.raises(OverLimit, match="500,000 members"):
        budget.count()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.sampled_from(["tar ", "tar gz", "zip"]), st.data())
def test_damage_never_crashes_or_invents_a_fault(tmp_path, packer, data):
    members = {"sys/class/infiniband/a/ports/1/state": b"4: ACTIVE\n", "é" * 60: QUIET}
    packed = bytearray(PACKERS[packer](members).rstrip(b"\0") + bytes(4))
    for _ in range(data.draw(st.integers(1, 3))):
        packed[data.draw(st.integers(0, len(packed) - 1))] = data.draw(st.integers(0, 255))
    pieces = read(tmp_path, packed)
    assert pieces
    assert codes(pieces) == []
