import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.agent.simulated import snapshot_of
from nodevet.model.errors import InputError
from nodevet.model.reading import UNTOLD
from nodevet.report.placement_gres import gres_lines
from nodevet.sim.scenario import load_scenario, parse_scenario, scenario_names
from nodevet.sim.world import World
from nodevet.topology.gres import Core, describe_node
from nodevet.topology.gres_check import check_gres
from nodevet.topology.gres_conf import expand_files, hostlist_has, parse_gres_conf

# Two threads to a core and two cores to an L3: socket 0 is CPUs 0-15, and cores 0-7.
CORES = tuple(Core(frozenset({2 * n, 2 * n + 1}), n // 8 * 16, n // 2 * 4) for n in range(16))
REST = "Name=gpu File=/dev/nvidia[1-3]"


def hardware(base="pcie-h100", numa_as_socket=False, cores=CORES, **spec):
    world = World(parse_scenario({"base": base, "node": spec}, "test"))
    return describe_node(snapshot_of(world, 1e9), cores, numa_as_socket)


def problems(text, node=None):
    return check_gres(parse_gres_conf(text), node or hardware(), "gpu017")


@pytest.mark.parametrize(
    "name", [name for name in scenario_names() if load_scenario(name).node.gpus]
)
def test_what_we_write_passes_our_check(name):
    node = hardware(name)
    assert problems("\n".join(gres_lines(node, "gpu017")), node) == []


def test_cores_are_whole_sockets_unless_slurm_counts_numa_nodes():
    for numa_as_socket, cores in ((False, "Cores=8-15"), (True, "Cores=12-15")):
        node = hardware("hgx-h100", numa_as_socket, numa_per_socket=2)
        assert gres_lines(node, "n")[-1].endswith(f"{cores} Links=18,18,18,18,18,18,18,-1")


@pytest.mark.parametrize("spec", [{"base": "vm-h100"}, {"cores": UNTOLD}])
def test_cores_that_are_not_known_are_left_out_and_said(spec):
    node = hardware(**spec)
    assert "Cores" not in gres_lines(node, "n")[1]
    assert node.notes[0].startswith("Cores is not known")


@pytest.mark.parametrize(
    "text",
    [
        "AutoDetect=nvml",
        "AutoDetect=nvml\nName=gpu Type=H100 Count=4",
        "NodeName=gpu[001-020] AutoDetect=nvidia",
        "NAME=GPU\tfile=/dev/nvidia[0,1] COREs=0-7 #\r\n\r\nname=gpu File=/dev/nvidia[2-3]\r\n",
        'Name = gpu \\\n  File="/dev/nvidia0,/dev/nvidia1" CPUs=[0-3,4-7]\n'
        "Name=gpu File=/dev/nvidia[2-3]",
        "NodeName=gpu[1-20] Name=gpu File=/dev/nvidia9\nNodeName=a,gpu0[16-18] Name=gpu "
        "File=/dev/nvidia[0-3]",
        "Name=gpu File=/dev/nvidia[0-3]\nName=mps Count=400\nName=shard Count=8 File=/dev/nvidia0",
        "Name=gpu File=/dev/nvidia[0-3]\nName=bandwidth Type=lustre Count=4G Flags=CountOnly",
        f"{REST}\n"
        + "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[21-22]\n" * 2,
    ],
)
def test_sound_files_pass_however_they_are_spelt(text):
    assert problems(text) == []


@pytest.mark.parametrize(
    ("line", "severity", "words"),
    [
        ("Cores=0-15", "warn", "includes cores that are far from GPU 0"),
        ("Cores=8-15", "fail", "is on another socket than GPU 0"),
        ("Cores=0-2", "fail", "does not cover whole sockets"),
        ("Cores=0-3", "warn", "l3cache_as_socket"),
        ("Cores=0-16", "fail", "goes past the last core, 15"),
        ("Cores=7-0", "fail", "is not a list"),
        ("Links=-1,12,0", "fail", "3 entries, for 4 GPUs"),
        ("Links=12,-1,0,0", "fail", "-1 in the wrong place"),
        ("Links=-1,0,12,0", "fail", "does not match its NVLinks"),
        ("Links=-1,1,0,0", "warn", "does not match its NVLinks"),
        ("Links=-1;12", "fail", "is not a list"),
        ("Count=2", "fail", "Count=2, but File names 1"),
        ("Core=0-7", "fail", "did you mean cores?"),
        ("Cores=0-3, 4-7", "fail", "'4-7' is not Key=value"),
        ("Cores=0\u20137", "fail", "not ASCII"),
    ],
)
def test_each_mistake_is_named_on_its_line(line, severity, words):
    [problem] = problems(f"# one\n{REST}\nName=gpu File=/dev/nvidia0 {line}\n")
    assert (problem.severity.value, problem.line) == (severity, 3)
    assert words in problem.summary


@pytest.mark.parametrize(
    ("text", "severity", "words"),
    [
        ("", "fail", "no line describes the GPUs of gpu017"),
        ("NodeName=gpu[1-99] Name=gpu File=/dev/nvidia[0-3]", "fail", "no line describes"),
        ("AutoDetect=nvml\nNodeName=gpu017 AutoDetect=off", "fail", "no line describes"),
        (REST, "warn", "no line has /dev/nvidia0"),
        ("Name=gpu File=/dev/nvidia[0-7]", "fail", "there is no GPU at /dev/nvidia[4-7]"),
        ("Name=gpu File=/dev/nvidia[0-1]\n" + REST, "fail", "/dev/nvidia1 is already on line 1"),
        ("Name=gpu File=/dev/nvidia[0-3] Links=-1,0,0,0", "fail", "only one File"),
        ("Name=gpu File=/dev/nvidia[0-999999999]", "fail", "more than 1024"),
        ("Name=gpu File=/dev/nvidia[0-3", "fail", "is not a list of names"),
        ('NodeName="gpu017 Name=gpu File=/dev/nvidia0"', "fail", "is not a list of names"),
        ("# old\rName=gpu File=/dev/nvidia[0-3]\r", "fail", "carriage return"),
        ("Name=gpu Count=4", "warn", "without File"),
        ("Name=gpu Count=8", "fail", "this node has 4 GPUs"),
        ("Name=gpu Type=a File=/dev/nvidia0\n" + REST, "fail", "Type on all"),
        ("AutoDetect=nvml\nName=gpu Type=a100 File=/dev/nvidia[0-3]", "fail", "Type=a100"),
        ("Include /etc/slurm/gres.%c.conf", "warn", "was not checked"),
    ],
)
def test_mistakes_of_the_whole_file(text, severity, words):
    [problem] = problems(text)
    assert problem.severity.value == severity
    assert words in problem.summary


def test_cpu_numbers_in_place_of_core_indexes_are_recognised():
    [problem] = problems(
        "Name=gpu File=/dev/nvidia[0-1]\nName=gpu File=/dev/nvidia[2-3] Cores=16-31"
    )
    assert problem.summary.endswith("these are the kernel's CPU numbers")
    assert problem.fix == "write Cores=8-15"


def test_a_numa_node_is_a_socket_only_where_slurm_is_told_so():
    text = f"{REST}\nName=gpu File=/dev/nvidia0 Cores=0-3"
    [problem] = problems(text, hardware(numa_per_socket=2))
    assert "numa_node_as_socket" in problem.summary
    assert problems(text, hardware(numa_as_socket=True, numa_per_socket=2)) == []


def test_autodetect_counts_no_link_through_a_switch():
    node, line = hardware("hgx-h100"), "AutoDetect=nvml\nName=gpu File=/dev/nvidia0 Links=-1"
    assert problems(line + ",0" * 7, node) == []
    assert [each.fix for each in problems(line + ",18" * 7, node)] == ["write Links=-1" + ",0" * 7]


def test_a_link_that_is_down_is_not_written_in_silence(rig):
    world = rig().set("gpu 3 link 0", state="down").world
    node = describe_node(snapshot_of(world, 1e9), CORES, False)
    assert node.gpus[0].links == (-1, 18, 18, 17, 18, 18, 18, 18)
    assert node.notes == ("Links leaves out the NVLinks of GPU 3 that are down; see nodevet check",)


def test_a_large_cluster_is_no_limit_but_a_flood_for_one_node_is():
    others = "".join(f"NodeName=n{n} Name=gpu File=/dev/nvidia[0-7]\n" for n in range(2000))
    assert problems(others + "NodeName=gpu017 Name=gpu File=/dev/nvidia[0-3]") == []
    with pytest.raises(InputError, match="over 512 lines"):
        problems(others.replace("NodeName=", "Name=gpu Type="))


def test_a_hostlist_holds_exactly_the_names_that_it_expands_to():
    hostlist = "r[1-2]n[08-10],login,a1[9-10]"
    names = "r1n08 r1n09 r1n10 r2n08 r2n09 r2n10 login a19 a110"
    assert expand_files(hostlist) == names.split()
    assert all(hostlist_has(hostlist, name) for name in names.split())
    assert not any(hostlist_has(hostlist, name) for name in ("r1n8", "r3n08", "a109", "login1"))


WORDS = 'Name=gpu NodeName= File=/dev/nvidia Cores= Links= Count= Type= 0 1 007 - , [ ] \\ # " ='
NODE = hardware()


@given(st.lists(st.sampled_from([*WORDS.split(), " ", " ", "\n", "\nName=gpu ", "9" * 5000])))
def test_any_text_gives_problems_on_its_own_lines_and_no_crash(words):
    text = "".join(words)
    assert all((each.line or 1) <= text.count("\n") + 1 for each in problems(text, NODE))
