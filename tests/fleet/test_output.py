"""The screen, the lists for Slurm and the page."""

import os
import subprocess
from html.parser import HTMLParser

import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fleet import measure
from nodevet.fleet.names import fold
from tests.fleet.reports import Fleet, report, setting, text, write
from tests.rig.command import run

NAMES = st.sets(
    st.builds(
        "{}{:0{}}{}".format,
        st.sampled_from(["gpu", "r1n", "r02n", "10.0.0.", ""]),
        st.sampled_from([0, 1, 2, 8, 9, 10, 11, 99, 100, 101]),
        st.integers(1, 3),
        st.sampled_from(["", "", "-ib", ".example.org"]),
    ),
    min_size=1,
    max_size=40,
)
HOSTILE = "<script>alert(1)</script>\x1b[2J\u202e"


@pytest.fixture(scope="module")
def drifted(tmp_path_factory, healthy):
    nodes = {f"gpu{number:02}": healthy for number in range(1, 65)}
    nodes |= dict.fromkeys(("gpu07", "gpu19"), report(setting("nic *", firmware="28.39.1002")))
    nodes["gpu33"] = report(setting("gpu * slot", acs_redirect=True))
    return write(tmp_path_factory.mktemp("reports"), **nodes)


def test_drift_is_shown_minority_first(drifted):
    result = run("fleet", drifted)
    assert result.stdout.startswith("WARN 64 nodes (simulated): 1 warn, 63 pass; 3 odd\n")
    assert (
        ": 61 alike; odd ones out:\n"
        "  gpu33 ACS on, others off (GPU 0-7)\n"
        "  gpu[07,19] HCA firmware 28.39.1002, others 28.41.1000 (mlx5_0-7)\n"
    ) in result.stdout
    assert result.stdout.endswith("Healthy (64): --nodelist='gpu[01-64]'\nThe rest (0): none\n")
    assert result.returncode == 0


def test_strict_fails_on_drift_alone_and_excludes_it(drifted):
    files = [drifted / f"gpu0{number}.json" for number in (5, 6, 7)]
    result = run("fleet", *files, "--strict", "--print", "exclude")
    assert (result.returncode, result.stdout) == (1, "gpu07\n")
    result = run("fleet", *files[:2], "--strict", "--print", "nodelist")
    assert (result.returncode, result.stdout) == (0, "gpu[05-06]\n")


def test_a_fleet_full_of_trouble_fits_one_screen_and_verbose_drops_nothing(tmp_path, failing):
    for n in range(60):
        finding = failing["findings"][0] | {"rule": f"area.rule-{n}"}
        configuration = failing["configuration"] | {"bios": {"host": f"v{n}"}}
        document = failing | {"findings": [finding], "configuration": configuration}
        (tmp_path / f"gpu{n * 7:03}.json").write_text(text(document, f"gpu{n * 7:03}"))
        (tmp_path / f"gpu{n * 7 + 2:03}.json").write_text(f"reason {n}")
    screen = measure(tmp_path)[2]
    assert sum(max(-(-len(line) // 80), 1) for line in screen.splitlines()) <= 23
    assert screen.count("; --verbose shows all") == 3
    assert all(sign in screen for sign in ("FAIL[area", "UNKNOWN[", "BIOS", "--print exclude"))
    whole = run("fleet", tmp_path, "--verbose").stdout
    assert [whole.count(sign) for sign in ("FAIL[area", "UNKNOWN[", " BIOS ")] == [60, 60, 59]


@given(NAMES, st.booleans())
def test_a_folded_set_holds_just_its_nodes(names, for_slurm):
    assert set(NodeSet(fold(names, for_slurm))) == names


@pytest.mark.system
def test_slurm_reads_the_lists(tmp_path):
    (tmp_path / "slurm.conf").write_text("ClusterName=test\nSlurmctldHost=localhost\n")
    numbers = [f"{n:0{width}}" for n in (*range(12), 98, 99, 100, 101) for width in (1, 2, 3)]
    names = {f"{a}{n}{b}" for a in ("gpu", "r1n", "r2n") for n in numbers for b in ("", "-ib")}
    result = subprocess.run(
        ["scontrol", "show", "hostnames", fold(names, for_slurm=True)],
        env={**os.environ, "SLURM_CONF": str(tmp_path / "slurm.conf")},
        capture_output=True,
        text=True,
        check=True,
    )
    assert sorted(result.stdout.split()) == sorted(names)


@pytest.fixture
def hostile(tmp_path, healthy, failing):
    finding = dict.fromkeys(("rule", "device", "summary", "action", "advice"), HOSTILE)
    marked = healthy | {"configuration": healthy["configuration"] | {"bios": {"host": HOSTILE}}}
    folder = write(tmp_path / "reports", n1=healthy, n2=healthy, n3=marked)
    (folder / "x").write_text(text(failing | {"findings": [finding]}, f'n4" $(id) {HOSTILE}'))
    return folder


def test_outside_text_stays_text_and_out_of_the_lists(hostile):
    shown = run("fleet", hostile, "--verbose").stdout
    assert "<script>alert(1)</script>\\x1b[2J\\u202e" in shown
    assert not {"\x1b", "\u202e"} & set(shown)
    fleet = Fleet(hostile)
    assert (fleet.exit_code, fleet.lists, fleet.notes[0][0]) == (1, ("n[1-3]", ""), "misnamed")


def test_the_page_needs_nothing_else(hostile):
    page, tags = run("fleet", hostile, "--html", "-").stdout, []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {tag for tag, _ in tags} & {"script", "img", "iframe", "a"}
    assert [a[key] for _, a in tags for key in ("src", "href") if key in a] == ["data:,"]
    assert sum(tag == "i" and "title" in attributes for tag, attributes in tags) == 4
    assert all(part in page for part in ("default-src 'none'", "simulated", "&lt;script&gt;"))
    assert "8238" not in page  # The mark that reverses text.


def test_the_page_does_not_overwrite_a_report(hostile):
    before = (hostile / "n1.json").read_text()
    assert run("fleet", "--html", hostile / "n1.json", hostile / "n2.json").returncode == 2
    assert (hostile / "n1.json").read_text() == before
