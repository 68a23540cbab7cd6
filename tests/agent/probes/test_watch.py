import fcntl
import json
import os
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from tests.rig import command
from tests.rig.agent import eventually, is_running


class Watching:
    """The load says when it has started, and ends when it is told to."""

    def __init__(self, node, *options, script="echo started >&2; read line"):
        self.node = node
        words = ["watch", "--root", node.write(), "--json", *options, "--", "sh", "-c", script]
        self.process = subprocess.Popen(
            [command.NODEVET, *map(str, words)],
            env={**os.environ, **node.environment()},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            text=True,
        )
        assert self.process.stderr.readline() == "started\n"

    def sample(self):
        """Returns once each GPU has been read afresh."""

        def readings():
            text = (self.node.folder / "calls").read_text()
            return text.count("nvmlDeviceGetUtilizationRates")

        self.node.update()
        wanted = readings() + 3 * len(self.node.world.snapshot.gpus)
        eventually(lambda: readings() >= wanted)

    def finish(self, line="\n"):
        out, errors = self.process.communicate(line, timeout=60)
        done = subprocess.CompletedProcess((), self.process.returncode, out, errors)
        return command.Checked(done)


@pytest.fixture
def busy(node):
    return node.set("gpu *", utilization_percent=100)


def test_a_quiet_load_passes_and_keeps_its_own_output(busy):
    result = busy.run("watch", "--", "sh", "-c", "echo out; echo err >&2", "--json")
    assert (result.returncode, result.stderr) == (0, "err\n")
    assert result.stdout.startswith("out\nPASS")
    assert "grew: nothing" in result.stdout


def test_what_grew_flapped_and_was_logged_meanwhile(busy):
    busy.set("gpu 1", ecc_corrected=700).xid(6, 13)
    watching = Watching(busy)
    busy.set("gpu 2 link 4", state="down").set("gpu 5", temperature_c=71)
    watching.sample()
    busy.set("gpu 2 link 4", state="up").set("gpu 5", temperature_c=40)
    busy.set("gpu 1", ecc_corrected=705).set("nic mlx5_3 port 1", errors=[["symbol_error", 900]])
    busy.xid(4, 31, ago=0).update()
    result = watching.finish()
    load = result.json["load"]
    grew = {(each["device"], each["metric"], each["count"]) for each in load["grew"]}
    assert grew == {("GPU 1", "gpu.ecc_corrected", 5), ("mlx5_3", "ib.errors", 900)}
    assert [(each["device"], each["part"]) for each in load["dropped"]] == [("GPU 2", "4")]
    assert [(each["device"], each["part"]) for each in load["logged"]] == [("GPU 4", "31")]
    assert load["gpus"][5]["peak_temperature_c"] == 71
    assert set(result.problems) == {
        ("load.flapping", "warn", "GPU 2"),
        ("load.errors", "warn", "mlx5_3"),
    }


def test_a_gpu_that_falls_off_the_bus_under_load_fails_the_node(busy):
    watching = Watching(busy, script="echo started >&2; read line; exit 7")
    busy.set("gpu 3", trouble={"missing": "lost"}).xid(3, 79, ago=0).update()
    result = watching.finish()
    assert (result.exit_code, result.problems) == (1, [("gpu.lost", "fail", "GPU 3")])


def test_a_load_that_never_reached_the_gpus_says_so(node):
    result = command.Checked(node.run("watch", "--json", "--", "echo", "not JSON"))
    assert (result.exit_code, result.problems) == (0, [("load.idle", "warn", "node")])
    assert result.stderr == "not JSON\n"


def test_a_failed_command_is_no_pass_and_no_reason_to_drain(busy):
    result = busy.run("watch", "--", "sh", "-c", "exit 1")
    assert result.returncode == 3
    assert "sh exited with status 1" in result.stdout
    assert busy.run("watch", "--keep-status", "--", "sh", "-c", "exit 42").returncode == 42


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_goes_to_the_command_and_the_report_still_comes(busy, number):
    watching = Watching(busy, "--keep-status", script="echo started >&2; exec sleep 600")
    children = psutil.Process(watching.process.pid).children()
    eventually(lambda: any(child.name() == "sleep" for child in children if child.is_running()))
    watching.process.send_signal(number)
    result = watching.finish(None)
    assert (result.exit_code, result.json["load"]["exit_code"]) == (128 + number, -number)
    eventually(lambda: not any(map(is_running, children)))


def test_signals_after_the_command_has_ended_do_not_cost_the_report(busy):
    watching = Watching(busy, script="echo started >&2; exec sleep 600")
    eventually(lambda: watching.process.terminate() or watching.process.poll() is not None)
    assert watching.finish(None).json["load"]["exit_code"] == -signal.SIGTERM


def test_a_terminal_that_hangs_up_ends_the_command(busy):
    terminal, own = os.openpty()
    words = ["watch", "--root", busy.write(), "--keep-status", "--", "sh", "-c"]
    process = subprocess.Popen(
        [command.NODEVET, *words, "echo started; exec sleep 100"],
        env={**os.environ, **busy.environment()},
        **dict.fromkeys(("stdin", "stdout", "stderr"), own),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(own)
    assert os.read(terminal, 100).startswith(b"started")
    os.close(terminal)
    assert process.wait(60) == 128 + signal.SIGHUP


def test_the_commands_arguments_stay_out_of_the_report(busy):
    result = busy.run("watch", "--json", "--", sys.executable, "-c", "pass", "--token=hunter2")
    assert "hunter2" not in result.stdout
    assert json.loads(result.stdout)["load"]["program"] == os.path.basename(sys.executable)


@pytest.mark.parametrize(
    ("words", "message"),
    [([], "no command"), (["--", "no-such-load"], "not found"), (["--", "/etc"], "cannot be run")],
)
def test_a_command_that_cannot_run_is_a_usage_error(node, words, message):
    result = node.run("watch", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
