"""What Nagios and node-problem-detector get: an exit code and one line, whatever happens."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.rig.agent import eventually
from tests.rig.command import NODEVET, run

NAGIOS_LINE = re.compile(
    r"NODEVET (OK|WARNING|CRITICAL|UNKNOWN) - [ -:<-{}~]+( \|( [a-z_]+=(\d+|U);;;0)+)?\n"
)


def assert_unknown(result, output):
    if output == "nagios":
        assert (result.returncode, NAGIOS_LINE.fullmatch(result.stdout)[1]) == (3, "UNKNOWN")
    else:
        assert result.returncode == 2
        assert re.fullmatch("could not judge: [ -~]{1,63}\n", result.stdout)


@pytest.mark.parametrize("output", ["nagios", "npd"])
@pytest.mark.parametrize(
    "mistake", [["--bogus"], ["--timeout", "x"], ["--config", "/no/such|\n;é" * 30]]
)
def test_wrong_usage_is_unknown(output, mistake):
    assert_unknown(run("check", *mistake, f"--format={output}"), output)


@pytest.mark.parametrize("output", ["nagios", "npd"])
def test_our_own_crash_is_unknown(tmp_path, output):
    (tmp_path / "typer.py").write_text("raise RuntimeError('a broken installation')")
    assert_unknown(run("check", "--format", output, env={"PYTHONPATH": str(tmp_path)}), output)


def test_what_was_not_read_is_not_graphed_as_zero(rig):
    node = rig("desktop").change("gpu *", call="*", answer="NO_PERMISSION")
    result = node.run("check", "--format", "nagios")
    assert_unknown(result, "nagios")
    assert " faults=U;" in result.stdout


def test_a_long_finding_keeps_its_part_rule_and_action(node):
    node.set("edac mc0", uncorrected=1, failed_dimms=["é|;\n" * 100])
    node.set("gpu 3", remap_failed=True)
    nagios = node.run("check", "--format", "nagios", "--only", "host").stdout
    assert (NAGIOS_LINE.fullmatch(nagios)[1], len(nagios) < 400) == ("CRITICAL", True)
    npd = node.run("check", "--format", "npd").stdout.strip()
    assert re.fullmatch(r"GPU 3: a faulty .*\.\.\. \[gpu.remap-failed\]; replace-gpu .*", npd)
    assert len(npd.encode()) == 80


_MAIN = """\
cfg_file={0}/objects.cfg
status_file={0}/status.dat
log_file={0}/nagios.log
lock_file={0}/lock
object_cache_file={0}/objects.cache
temp_file={0}/scratch
temp_path={0}
check_result_path={0}
query_socket=query
nagios_user=root
nagios_group=root
use_syslog=0
check_workers=1
check_external_commands=0
retain_state_information=0
interval_length=1
status_update_interval=2
service_inter_check_delay_method=n
illegal_macro_output_chars=`~$&|'"<>
"""
_TEMPLATES = """
define command {
    command_name nothing
    command_line /bin/true
}
define contact {
    contact_name nobody
    host_notification_commands nothing
    service_notification_commands nothing
}
define host {
    host_name gpu017
    max_check_attempts 1
}
define hostgroup {
    hostgroup_name gpu-nodes
    members gpu017
}
define service {
    name generic-service
    register 0
    max_check_attempts 1
    check_interval 2
}
"""


@pytest.mark.system
def test_real_nagios_reads_the_state_the_text_and_the_figures(node, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/nagios.md").read_text()
    [objects] = re.findall(r"```text\n(define .*?)```", manual, re.DOTALL)
    plugin = f"command_line {NODEVET} check --format nagios --root {node.root}"
    (tmp_path / "objects.cfg").write_text(_TEMPLATES + re.sub("command_line .*", plugin, objects))
    (tmp_path / "nagios.cfg").write_text(_MAIN.format(tmp_path))
    (status := tmp_path / "status.dat").touch()

    def service(word):
        text = status.read_text().partition("servicestatus {")[2]
        found = dict(re.findall(r"\t(\w+)=(.*)", text))
        return found.get("plugin_output", "").startswith(f"NODEVET {word}") and found

    command = ["unshare", "-npf", "--kill-child", "/usr/sbin/nagios4", tmp_path / "nagios.cfg"]
    with subprocess.Popen(
        command, env={**os.environ, **node.environment()}, cwd=tmp_path
    ) as nagios:
        try:
            assert eventually(lambda: service("OK"), patience_s=90)["current_state"] == "0"
            node.xid(3, 79, ago=0).update()
            seen = eventually(lambda: service("CRITICAL"), patience_s=90)
        finally:
            nagios.kill()
    assert seen["current_state"] == "2"
    assert f"\n{seen['plugin_output']} | gpus=8;;;0 faults=1;;;0 " in manual
    assert seen["performance_data"].startswith("gpus=8;;;0 faults=1;;;0 ")


@pytest.mark.parametrize(
    ("more", "state"), [((), (1, "WARNING")), (("--strict",), (2, "CRITICAL"))]
)
def test_the_word_for_nagios_agrees_with_the_exit_code(node, more, state):
    result = node.set("gpu 7", power_limit_w=500.0).run("check", "--format", "nagios", *more)
    assert (result.returncode, NAGIOS_LINE.fullmatch(result.stdout)[1]) == state
