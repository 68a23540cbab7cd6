"""nodevet fleet DIR, on reports as people and their tools leave them."""

import gzip
import json
import os
import subprocess
import sys
import time
from itertools import zip_longest
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodevet.fleet.as_html import as_html
from nodevet.fleet.as_json import fleet_document
from nodevet.fleet.documents import Digester
from nodevet.fleet.entries import Origin, entries_of
from nodevet.fleet.roll import Terms
from nodevet.fleet.summary import summarise
from nodevet.report.as_json import iso_time
from tests.fleet.reports import Fleet, named, text, write
from tests.rig.command import run

NO_ROUTE = "ssh: connect to host gpu03 port 22: No route to host"
THREE = {"gpu01": "pass", "gpu02": "fail", "gpu03": "unknown"}
FINDING = {
    "rule": "nvlink.down",
    "severity": "fail",
    "device": "GPU 3",
    "pci": None,
    "summary": "link 7 is down",
    "evidence": [],
    "action": "reset-gpu",
    "advice": "reset it",
}


def contract(verdict="pass", findings=(), **keys):
    sections = {"findings": list(findings), "not_checked": [], "events": []}
    return {
        "schema": 1,
        "verdict": verdict,
        "inventory": {"gpus": 8, "nics": 8},
        **sections,
        **keys,
    }


def pdsh(one, two):
    pairs = zip_longest(one.splitlines(), two.splitlines())
    lines = [f"gpu0{n + 1}: {x}" for pair in pairs for n, x in enumerate(pair) if x is not None]
    lines.insert(9, "gpu01: nodevet: going on without the agent's history")
    lines += [f"gpu03: {NO_ROUTE}", "pdsh@login: gpu03: ssh exited with exit code 255"]
    return {"all.txt": "\n".join([*lines, "pdsh@login: gpu02: ssh exited with exit code 1\n"])}


def pdsh_with_its_errors_apart(one, two):
    lines = pdsh(one, two)["all.txt"].splitlines(keepends=True)
    return {"all.txt": "".join(lines[:-3]), "complaints.txt": "".join(lines[-3:])}


def dshbak(one, two):
    rule, said = "-" * 16, {"gpu03": NO_ROUTE + "\n", "gpu01": one, "gpu02": two}
    return {"all": "".join(f"{rule}\n{node}\n{rule}\n{each}" for node, each in said.items())}


def ansible_tree(one, two):
    results = {
        "gpu01": {"rc": 0, "stdout": one.strip()},
        "gpu02": {"rc": 1, "stdout": two.strip(), "failed": True, "msg": "non-zero return code"},
        "gpu03": {"unreachable": True, "msg": f"Failed to connect: {NO_ROUTE}"},
    }
    return {node: json.dumps(result) for node, result in results.items()}


def ansible_callback(one, two):
    hosts = {node: json.loads(result) for node, result in ansible_tree(one, two).items()}
    return {"play.json": json.dumps({"plays": [{"tasks": [{"hosts": hosts}]}]}, indent=4)}


def ansible_screen(one, two):
    gone = json.dumps({"msg": NO_ROUTE, "unreachable": True}, indent=4)
    return {
        "log": f"gpu03 | UNREACHABLE! => {gone}\ngpu01 | CHANGED | rc=0 >>\n{one}"
        f"gpu02 | FAILED | rc=1 >>\n{two.strip()}non-zero return code\n"
    }


def two_streams(one, two):
    said = {"out/gpu01": one, "out/gpu02": two, "out/gpu03": "", "err/gpu03": NO_ROUTE}
    return said | {"err/gpu01": "a warning\n", "err/gpu02": "", "clush.err": ""}


def a_folder_each(one, two):
    said = {"gpu01": f"Use of this {{system}} is logged.\n{one}", "gpu02": two, "gpu03": NO_ROUTE}
    return {f"{node}/tmp/report.json": each for node, each in said.items()}


@pytest.mark.parametrize(
    "layout",
    [
        pdsh,
        pdsh_with_its_errors_apart,
        dshbak,
        ansible_tree,
        ansible_callback,
        ansible_screen,
        two_streams,
        a_folder_each,
    ],
)
def test_each_tools_layout(tmp_path, healthy, failing, layout):
    reports = text(healthy, "gpu01.example.org"), text(failing, "gpu02.example.org")
    for name, content in layout(*reports).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    fleet = Fleet(tmp_path)
    assert (fleet.exit_code, fleet.verdicts) == (1, THREE)
    assert [each[:2] for each in fleet.unknown] == [("unreachable", "gpu03")]


def test_a_long_transcript_of_nodes_that_answer_at_once(healthy, failing):
    said = {f"gpu{n:02}": text(failing if n == 28 else healthy, "x") for n in range(1, 31)}
    said["spare-node"] = text(healthy, "y")
    labelled = [[f"{node}: {x}\n" for x in each.splitlines()] for node, each in said.items()]
    waves = (zip_longest(*labelled[n : n + 8], fillvalue="") for n in range(0, 31, 8))
    lines = "".join(line for wave in waves for row in wave for line in row)
    fleet = Fleet("-", input=f"{lines}gpu31: Killed\npdsh@login: gpu32: command timeout\n")
    assert fleet.lists == ("gpu[01-27,29-30],spare-node", "gpu[28,31-32]")


@pytest.mark.parametrize("options", [(), ("-b",)])
def test_real_clush_through_a_pipe(tmp_path, healthy, failing, options):
    folder = write(tmp_path, gpu01=healthy, gpu02=failing)
    clush = [Path(sys.executable).with_name("clush"), *options, "-R", "exec", "-w", "gpu[01-03]"]
    said = subprocess.run(
        [*clush, f"cat {folder}/%h.json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert Fleet("-", input=said.stdout).verdicts == THREE


def test_files_as_they_get_saved(tmp_path, healthy):
    def own(number):
        return text(healthy, f"n{number}")

    contents = [
        own(1).encode("utf-16"),
        own(2).replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(own(3).encode()),
        f"\x1b[1mmotd\x1b[0m {own(4)}Connection to n4 closed.".encode(),
        "".join(json.dumps(named(healthy, host)) + "\n" for host in ("n5", "n6")).encode(),
        json.dumps([named(healthy, "n7"), named(healthy, "n8")], indent=1).encode(),
    ]
    for name, content in zip("abcdef", contents, strict=True):
        (tmp_path / name).write_bytes(content)
    fleet = Fleet(tmp_path)
    assert (fleet.exit_code, fleet.lists) == (0, ("n[1-8]", ""))


def test_bad_files_are_named_and_only_nodes_reach_slurm(tmp_path, healthy):
    write(tmp_path, gpu01=healthy)
    (tmp_path / "gpu02.json").write_text("")
    (tmp_path / "gpu03.json").write_text(text(healthy, "gpu03")[:-40])
    (tmp_path / "gpu04.json").write_text('{"schema": 1, "gpus": []}')
    (tmp_path / "gpu05.json").symlink_to("gone")
    (tmp_path / "deep.json").write_text('{"a":' * 50_000)
    (tmp_path / "photo").write_bytes(bytes(range(256)) * 8)
    os.mkfifo(tmp_path / "pipe")
    fleet = Fleet(tmp_path, "--expect", "gpu[01-06]")
    assert (fleet.exit_code, fleet.lists) == (3, ("gpu01", "gpu[02-06]"))
    reasons = {Path(s).name: x["reason"] for x in fleet.json["unknown"] for s in x["sources"]}
    assert reasons == {
        "gpu02.json": "the file is empty",
        "gpu03.json": "the report is cut short or damaged",
        "gpu04.json": "it is JSON, but not that of nodevet check",
        "gpu05.json": "it cannot be read: No such file or directory",
        "gpu06": "there is no report",
        "deep.json": "it holds no report",
        "photo": "it is not text",
        "pipe": "it is not a plain file",
    }
    shown = run("fleet", tmp_path).stdout
    assert all(name in shown for name in ("gpu02", "gpu03", "gpu05", "deep.json", "photo", "pipe"))


def test_a_cut_report_does_not_hide_the_next_or_pass_unnoticed(healthy, failing):
    fleet = Fleet("-", input=text(failing, "n1")[:700] + "\n" + text(healthy, "n2"))
    assert (fleet.exit_code, fleet.verdicts) == (3, {"n2": "pass"})


def test_captures_are_judged(rig, tmp_path):
    folder = tmp_path / "captures"
    folder.mkdir()
    node = rig(hostname="gpu01").set("gpu 2", remap_failed=True)
    node.run("capture", "-o", folder / "one.tar.gz")
    rig(hostname="gpu02").run("capture", "-o", tmp_path / "two")
    subprocess.run(["tar", "-xf", tmp_path / "two", "-C", folder], check=True)
    (folder / "gpu03.tar.gz").write_bytes((tmp_path / "two").read_bytes()[:3000])
    fleet = Fleet(folder)
    assert fleet.verdicts == {"gpu01": "fail", "gpu02": "pass", "gpu03": "unknown"}
    assert [each["rule"] for each in fleet.json["findings"]] == ["gpu.remap-failed"]
    assert (fleet.json["platforms"][0]["alike"], fleet.notes) == (2, [])


def test_reports_of_the_contract_and_of_other_releases(tmp_path, healthy):
    older = {key: value for key, value in healthy.items() if key not in ("configuration", "probes")}
    newer = {**healthy, "schema": 2, "inventory": [], "time": 5, "more": {"verdict": 1}}
    write(
        tmp_path,
        n1=healthy,
        n2=older,
        n3=newer,
        n4=contract(),
        n5=contract("fail", [FINDING]),
        n6=contract("degraded"),
        n7=contract("pass", [FINDING]),
    )
    fleet = Fleet(tmp_path)
    assert fleet.lists == ("n[1-4]", "n[5-7]")
    assert fleet.unknown == [("unjudged", "n6", "this release knows no verdict 'degraded'")]
    assert [each["nodeset"] for each in fleet.json["findings"]] == ["n[5,7]"]
    assert (fleet.json["counts"]["odd"], fleet.notes) == (0, [("newer", ["n3"])])


@pytest.mark.parametrize("listed", [True, False])
def test_a_report_on_several_hosts(listed):
    findings = [FINDING | {"host": "n1"}, FINDING | {"host": "n2", "severity": "warn"}]
    hosts = [{"host": "n1", "verdict": "fail"}, {"host": "n2", "verdict": "warn"}] * listed
    document = contract("fail", findings, host=None, hosts=hosts)
    assert Fleet("-", input=json.dumps(document)).verdicts == {"n1": "fail", "n2": "warn"}


def test_a_report_with_no_host_goes_by_its_file(tmp_path):
    (tmp_path / "n1.json").write_text(json.dumps(contract(host=None)))
    (tmp_path / "n2.json").write_text(json.dumps(contract(host="localhost.localdomain")))
    assert Fleet(tmp_path).lists == ("n[1-2]", "")


def test_domains_go_unless_they_tell_nodes_apart(tmp_path, healthy):
    write(tmp_path, **dict.fromkeys(("n1.east", "n1.west", "n2.east", "10.0.0.1"), healthy))
    assert Fleet(tmp_path).lists[0] == "10.0.0.1,n1.east,n1.west,n2"
    assert "n2.east" in Fleet(tmp_path, "--keep-domain").verdicts


def test_duplicates_are_listed_and_never_hide_a_standing_fault(tmp_path, healthy, failing):
    def save(name, document, host, age, **keys):
        when = None if age is None else iso_time(time.time() - age)
        (tmp_path / name).write_text(text(document, host, time=when, **keys))

    newer = {
        "repaired": healthy,
        "narrow": {**healthy, "rules": {"ib.rate": "pass"}},
        "probed": {**healthy, "measurements": {"first_read": 5e9}},
        "blind": {**healthy, "verdict": "unknown"},
    }
    for host, document in newer.items():
        save(f"{host}-a", document, host, 60)
        save(f"{host}-b", failing, host, 600)
    save("undated-a", healthy, "undated", 60)
    save("undated-b", failing, "undated", None)
    fleet = Fleet(tmp_path)
    assert fleet.lists == ("repaired", "blind,narrow,probed,undated")
    listed = sorted(name for kind, names in fleet.notes if kind == "duplicate" for name in names)
    assert listed == ["blind", "narrow", "repaired", "undated"]


def test_old_reports_are_listed_and_since_stops_trusting_them(tmp_path, healthy, failing):
    old = {"time": iso_time(time.time() - 3 * 86400)}
    write(tmp_path, n1=healthy, n2=healthy | old, n3=failing | old)
    fleet = Fleet(tmp_path)
    assert (fleet.lists, fleet.notes) == (("n[1-2]", "n3"), [("old", ["n2", "n3"])])
    assert Fleet(tmp_path, "--since", "2h").verdicts == {
        "n1": "pass",
        "n2": "unknown",
        "n3": "fail",
    }


def test_our_own_output_among_the_reports_is_no_node(tmp_path, healthy):
    write(tmp_path, n1=healthy)
    summary = run("fleet", tmp_path, "--json", "--html", tmp_path / "fleet.html").stdout
    (tmp_path / "fleet.json").write_text(summary)
    fleet = Fleet(tmp_path)
    assert (fleet.exit_code, fleet.verdicts) == (0, {"n1": "pass"})
    assert [kind for kind, _ in fleet.notes] == ["skipped", "skipped"]


KEYS = (
    "host hosts verdict severity rule device name value unit setup measurements gpus gpu_models"
    " platform gpu product clique nvlink_domain memory_gib reason"
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=8,
)
SECTIONS = "schema host hosts time findings not_checked inventory configuration probes rules events"


@given(st.dictionaries(st.sampled_from([*SECTIONS.split(), "measurements"]), ANYTHING, max_size=4))
def test_whatever_else_changes_shape_a_failure_stays_one(changes):
    own = {"host": "n1", "hosts": None, "node": None}
    documents = [contract("fail") | changes | own, contract(host="n2") | changes]
    entries = entries_of(documents, Origin("file", "n3"), Digester())
    summary = summarise(entries, Terms(time.time()))
    assert fleet_document(summary)["verdict"] == "fail"
    assert as_html(summary).endswith("</html>\n")
