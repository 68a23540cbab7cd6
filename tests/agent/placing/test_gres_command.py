import json
import subprocess

import pytest

from tests.agent.placing.place import place, printed


def test_written_lines_follow_the_bus_and_name_files_by_minor_number(rig):
    node = rig("pcie-h100", hostname="gpu017.example.org").set("gpu 0", minor=2)
    result = place(node.set("gpu 2", minor=0), "--gres")
    start = "NodeName=gpu017 AutoDetect=off Name=gpu Type=nvidia_h100_pcie"
    assert result.stdout.splitlines() == [
        "# slurm.conf needs GresTypes=gpu, and Gres=gpu:nvidia_h100_pcie:4 for gpu017",
        f"{start} File=/dev/nvidia2 Cores=0-15 Links=-1,12,0,0",
        f"{start} File=/dev/nvidia1 Cores=0-15 Links=12,-1,0,0",
        f"{start} File=/dev/nvidia0 Cores=16-31 Links=0,0,-1,12",
        f"{start} File=/dev/nvidia3 Cores=16-31 Links=0,0,12,-1",
    ]
    checked = place(node, "--check-gres", "-", input=result.stdout)
    assert (checked.returncode, checked.stdout) == (0, "PASS: - agrees with the 4 GPUs of gpu017\n")


def test_a_wrong_file_exits_1_and_says_what_to_write(node):
    (node.folder / "gres.conf").write_text("# GPUs\nName=gpu File=/dev/nvidia[0-7] Cores=0-15\n")
    result = place(node, "--check-gres", "gres.conf", cwd=node.folder)
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "FAIL: gres.conf:2: Cores=0-15 is on another socket than GPU 4",
        "   = help: give /dev/nvidia[4-7] a line with Cores=16-31",
        "",
        "FAIL: gres.conf does not fit the 8 GPUs of sim-node",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_named_and_hides_nothing(node, encoding):
    file = node.folder / "gres.conf"
    file.write_bytes("Name=gpu File=/dev/nvidia[0-8]\r\n".encode(encoding))
    document = json.loads(place(node, "--check-gres", file, "--json").stdout)
    mark, absent = (problem["summary"] for problem in document["problems"])
    assert (document["schema"], document["verdict"]) == (1, "fail")
    assert "byte order mark" in mark
    assert absent == "there is no GPU at /dev/nvidia8"


def test_a_partial_view_writes_nothing(node):
    result = place(node.set("host", sees_all_gpus=False).change("gpu 0", unlist=True), "--gres")
    assert (result.returncode, result.stdout) == (3, "")
    assert "outside any container or job" in result.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "No such file"), (b"\x7fELF\0", "not a text file"), (b"#" * (5 << 20), "4 MiB")],
    ids=["absent", "binary", "huge"],
)
def test_an_unusable_file_is_wrong_usage(node, content, words):
    file = node.folder / "gres.conf"
    if content:
        file.write_bytes(content)
    result = place(node, "--check-gres", file)
    assert result.returncode == 2
    assert words in result.stderr


def slurmd_reads(node, text):
    """What `slurmd -G` makes of a gres.conf. It starts no daemon."""
    for minor in range(4):  # It wants character devices, and only looks at them.
        (node.folder / f"nvidia{minor}").symlink_to("/dev/null")
    devices = text.replace("/dev/nvidia", f"{node.folder}/nvidia")
    (node.folder / "gres.conf").write_bytes(devices.encode())
    (node.folder / "slurm.conf").write_text(
        "ClusterName=test\nSlurmctldHost=localhost\nGresTypes=gpu\nDebugFlags=Gres\n"
        "NodeName=sim-node NodeAddr=127.0.0.1 Gres=gpu:nvidia_h100_pcie:4\n"
    )
    line = ["slurmd", "-G", "-N", "sim-node", "-f", node.folder / "slurm.conf"]
    return subprocess.run(line, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.system
def test_slurmd_takes_the_lines_that_we_write(rig):
    node = rig("pcie-h100", sockets=1, cpus_per_socket=1)  # slurmd tries Cores on this machine.
    said = slurmd_reads(node, "\n".join(printed(node, "--gres", "--json")["lines"]) + "\n")
    assert "fatal" not in said
    assert "error" not in said
    assert "nvidia3 Cores=0" in said
    assert "Links=0,0,12,-1" in said


@pytest.mark.system
@pytest.mark.parametrize(
    "text",
    [
        "Name=gpu File=/dev/nvidia[0-3]\r\n\r\n",
        'name = gpu \\\n file="/dev/nvidia[0-1,2,3]" # four\n',
        "NodeName=other,sim-node Name=gpu Files=/dev/nvidia[0-3] Count=4\n",
        "\ufeffName=gpu File=/dev/nvidia[0-3]\n",
        "Name=gpu\u00a0Count=4 Core=1\n",
        "File=/dev/nvidia[0-3] Name=gpu\n",
        "Name=gpu NodeName=sim-node File=/dev/nvidia[0-3]\n",
        "Name=gpu File=/dev/nvidia[0-3] Cores=\n",
        "Name=gpu File=/dev/nvidia[0-3] Count=3\n",
        "Name=gpu Type=h100 File=/dev/nvidia[0-1]\nName=gpu File=/dev/nvidia[2-3]\n",
        "NodeName=other Name=gpu Colour=red\nName=gpu File=/dev/nvidia[0-3]\n",
    ],
)
def test_we_fail_the_spellings_that_stop_slurmd_and_no_others(rig, text):
    node = rig("pcie-h100")
    ours = place(node, "--check-gres", "-", input=text)
    assert ours.returncode == ("fatal" in slurmd_reads(node, text))
