"""node-problem-detector's plugin configs, run as it would run them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from nodevet.checks.all_rules import CHECKS
from nodevet.rules.rule_docs import matching_rules, rule_docs
from tests.rig import command
from tests.rig.agent import Agent

PACKAGING = Path(__file__).parents[2] / "packaging"
FOLDER = PACKAGING / "node-problem-detector"
HOST, POD = (json.loads((FOLDER / each / "nodevet.json").read_text()) for each in ("host", "pod"))
NAMES = ("GPU", "NVLink", "PCIe", "Network", "Storage", "Host", "Other")
UP = 'nodevet_agent_polling 1.0\nnodevet_verdict{verdict="fail"} 1.0\n'


def conditions(config, run):
    """Status and message by subsystem, where the status is not False."""
    found = {}
    for rule in config["rules"]:
        result = run(rule["path"], rule["args"])
        message = result.stdout.strip()
        assert result.stderr == ""
        assert re.fullmatch("[ -~]{1,80}", message)
        if result.returncode:
            name = rule["condition"].removeprefix("Nodevet").removesuffix("Problem")
            found[name] = ("True" if result.returncode == 1 else "Unknown", message)
    return found


def on_the_host(node):
    def run(path, arguments):
        assert path == "/usr/bin/nodevet"
        return node.run(*arguments)

    return conditions(HOST, run)


def in_the_pod(metrics):
    patch = yaml.safe_load((FOLDER / "pod/patch.yaml").read_text())["spec"]["template"]["spec"]
    mounts = {m["name"]: m["mountPath"] for m in patch["containers"][0]["volumeMounts"]}

    def run(path, arguments):
        for name, folder in (("nodevet-plugin", FOLDER / "pod"), ("nodevet-metrics", metrics)):
            arguments = [word.replace(mounts[name], str(folder)) for word in arguments]
        return subprocess.run([path, *arguments], env={}, capture_output=True, text=True)

    return conditions(POD, run)


def statuses(found):
    return {name: status for name, (status, _) in found.items()}


def selection(rule):
    [place] = (n for n, word in enumerate(rule["args"]) if word in ("--only", "--skip"))
    return rule["args"][place : place + 2]


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


def incident(rule, device="GPU 3", severity="fail"):
    labels = f'action="reboot",device="{device}",incident="4",rule="{rule}",severity="{severity}"'
    return f"nodevet_incident_opened_timestamp_seconds{{{labels}}} 1.7e+09\n"


def test_both_configs_have_the_same_conditions_and_pass_the_detectors_own_checks():
    assert HOST["conditions"] == POD["conditions"]
    assert list(map(selection, HOST["rules"])) == list(map(selection, POD["rules"]))
    for config in (HOST, POD):
        assert config["plugin"] == "custom"
        types = [condition["type"] for condition in config["conditions"]]
        assert types == [f"Nodevet{name}Problem" for name in NAMES]
        assert [rule["condition"] for rule in config["rules"]] == types
        assert {rule["type"] for rule in config["rules"]} == {"permanent"}
    for rule in HOST["rules"]:  # A hung driver must be reported before the detector gives up.
        ours = int(rule["args"][rule["args"].index("--timeout") + 1])
        assert ours + 5 <= seconds(HOST["pluginConfig"]["timeout"])


def test_the_patch_mounts_the_folder_that_the_chart_writes_to():
    values = yaml.safe_load((PACKAGING / "helm/nodevet/values.yaml").read_text())
    assert f"path: {values['hostPaths']['metrics']}\n" in (FOLDER / "pod/patch.yaml").read_text()


def test_every_rule_belongs_to_exactly_one_condition():
    """Not only those that fail by default: a site can make any rule fail."""
    known, picked = {*CHECKS, "affinity.of-the-site"}, []
    for flag, areas in map(selection, HOST["rules"]):
        matched = matching_rules([areas], known, flag)
        picked += matched if flag == "--only" else known - matched
    assert sorted(picked) == sorted(known)


def test_an_incident_in_any_area_sets_exactly_one_condition(tmp_path):
    by_area = {rule.partition(".")[0]: rule for rule in (*rule_docs(), "gpus.of-a-later-release")}
    where = {}
    for area, rule in by_area.items():
        (tmp_path / "nodevet.prom").write_text(UP + incident(rule))
        [(where[area], told)] = in_the_pod(tmp_path).items()
        assert told == ("True", f"GPU 3: {rule}; reboot; incident 4")
    expected = {"xid": "GPU", "sxid": "NVLink", "storage": "Storage", "gpus": "Other"}
    assert expected.items() <= where.items()


def test_on_the_host_a_fault_sets_its_own_condition_and_a_warning_none(node):
    node.set("gpu 3", remap_failed=True).set("nic mlx5_2 port 1", state="Init", lid=0)
    found = on_the_host(node.set("gpu 1", pcie_replays=10**6))
    assert statuses(found) == {"GPU": "True", "Network": "True"}
    assert "GPU 3: a faulty memory row" in found["GPU"][1]
    assert node.check("--only", "pcie").verdict == "warn"


def test_on_the_host_what_a_broken_driver_hides_is_unknown(node):
    found = statuses(on_the_host(node.set("driver", state="not-loaded")))
    assert (found["GPU"], found["NVLink"]) == ("True", "Unknown")


def test_in_the_pod_the_conditions_follow_the_agent(node, tmp_path):
    def shows(**wanted):
        agent.wait(lambda: statuses(in_the_pod(tmp_path)) == wanted, every_s=0.3)
        return in_the_pod(tmp_path)

    all_unknown = dict.fromkeys(NAMES, "Unknown")
    config = f"[agent]\nclear_after_s = 1\n[metrics]\ntextfile = '{tmp_path}'"
    with Agent(node, *node.config(config)) as agent:
        shows()
        node.set("nic mlx5_2 port 1", state="Down").xid(3, 48, ago=0).update()
        found = shows(GPU="True", Network="True")
        assert "GPU 3: xid.fault; reset-gpu; incident " in found["GPU"][1]
        assert command.run("pause", "--db", agent.db).returncode == 0
        shows(**{**all_unknown, "GPU": "True", "Network": "True"})
    assert statuses(in_the_pod(tmp_path)) == all_unknown


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (None, "has written no metrics"),
        ("", "is not running"),
        ("\0\xff garbage *", "is not running"),
        ("nodevet_agent_polling 1.0\n", "has no verdict"),
        (UP.replace('"fail"', '"unknown"'), "has no verdict"),
    ],
)
def test_in_the_pod_no_news_is_not_good_news(text, told, tmp_path):
    if text is not None:
        (tmp_path / "nodevet.prom").write_text(text)
    found = in_the_pod(tmp_path)
    assert statuses(found) == dict.fromkeys(NAMES, "Unknown")
    assert told in found["GPU"][1]


def test_in_the_pod_a_warning_sets_nothing_and_an_unchecked_rule_or_old_file_is_unknown(tmp_path):
    (file := tmp_path / "nodevet.prom").write_text(UP + incident("gpu.hotter", severity="warn"))
    assert in_the_pod(tmp_path) == {}
    os.utime(file, (0, 0))
    assert "silent for 2 minutes" in in_the_pod(tmp_path)["GPU"][1]
    gaps = (f'nodevet_rule_not_checked{{rule="{r}"}} 1.0\n' for r in ("nvlink.down", "pcie.acs"))
    file.write_text(UP + "".join(gaps))
    assert statuses(in_the_pod(tmp_path)) == {"NVLink": "Unknown"}
    assert {word for rule in POD["rules"] for word in rule["args"][4:]} <= set(CHECKS)


def test_in_the_pod_a_devices_name_stays_out_of_the_shell_and_the_message(tmp_path):
    odd = incident("chassis.leak", r"$(id) \x1b é\",rule=\"gpu.lost")
    (tmp_path / "nodevet.prom").write_text(UP + odd + incident("host.nvme"), "utf-8")
    told = "a part: chassis.leak; reboot; incident 4 (+1 more)"
    assert in_the_pod(tmp_path) == {"Host": ("True", told)}
