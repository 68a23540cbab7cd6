"""The .deb and the .rpm, through their whole life on a node that has no Python and no network."""

import json
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from nodevet import __version__
from nodevet.cli.app import COMMANDS
from nodevet.rules.config import load_config
from nodevet.rules.service_config import load_service_config
from nodevet.rules.settings import Settings
from tests.packaging.bare_root import BareRoot, Dpkg, Rpm, sh
from tests.rig import command
from tests.rig.agent import eventually

PACKAGING = Path(__file__).parents[2] / "packaging"
BUILD = PACKAGING.parent / "scripts/build-packages"
CONFIG = "/etc/nodevet/config.toml"
SITE_CONFIG = "[expect]\ngpus = 9\n[agent]\ndb = '/var/lib/nodevet/nodevet.db'\n"
DROPPED = "usr/lib/nodevet/lib/python3.13/this.py"
ON_THE_RIG = ("--root", "/rig/root", "--config", CONFIG)
OTHER_PYTHON = {"PYTHONPATH": "/tmp", "PYTHONHOME": "/tmp"}  # As in many a job's environment.
IMPORT_ALL = """
import importlib, pkgutil, nodevet, cuda.bindings.driver
for module in pkgutil.walk_packages(nodevet.__path__, "nodevet."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


@pytest.mark.system
def test_each_package_installs_runs_upgrades_and_goes(tmp_path, rig):
    """One test, so that parallel workers do not each pay for a build."""
    tree, out = tmp_path / "tree", tmp_path / "out"
    sh(BUILD, "--fast", "--output", out, "--keep-tree", tree, umask=0o077)
    check_completions(tree)
    # The next release drops a file, and changes the default config.
    (tree / DROPPED).unlink()
    with open(tree / CONFIG[1:], "a") as config:
        config.write("# New.\n")
    sh(BUILD, "--fast", "--output", out, "--from-tree", tree, "--release", "2")

    for kind in (Dpkg, Rpm):
        root = BareRoot(tmp_path / kind.suffix, rig().xid(3, 48))
        manager = kind(root)
        first, second = sorted(out.glob(f"*.{kind.suffix}"))
        manager.install(first)
        assert root.systemctl_calls() == ["daemon-reload", "try-restart nodevet.service"]
        check_files(root, manager)
        check_commands(root)
        (root / CONFIG).write_text(SITE_CONFIG)
        record_an_incident(root)
        assert manager.changed_files() == [CONFIG]

        assert (root / DROPPED).exists()
        manager.install(second)
        assert manager.release() == f"{__version__}-2"
        assert root.systemctl_calls() == ["daemon-reload", "try-restart nodevet.service"]
        assert not (root / DROPPED).exists()
        assert (root / CONFIG).read_text() == SITE_CONFIG
        assert "Xid 48" in root.run("nodevet", "incidents").stdout
        assert "gpu.count" in root.run("nodevet", "check", *ON_THE_RIG).stdout

        manager.remove()
        assert root.systemctl_calls() == ["disable --now nodevet.service", "daemon-reload"]
        assert list((root / "usr").rglob("*nodevet*")) == []
        assert (root / "var/lib/nodevet/nodevet.db").stat().st_size
        assert SITE_CONFIG in [file.read_text() for file in (root / "etc/nodevet").iterdir()]


def check_files(root, manager):
    for path in (path for path in (root / "usr").rglob("*") if not path.is_symlink()):
        status = path.stat()
        assert (status.st_uid, status.st_mode & 0o7026) == (0, 0o004), path
    folders = ("slurm", "nhc", "prometheus", "grafana", "node-problem-detector")
    sources = [path for name in folders for path in (PACKAGING / name).rglob("*")]
    assert any(path.is_file() and path.stat().st_mode & stat.S_IXUSR for path in sources)
    for source in (path for path in sources if "__pycache__" not in path.parts):
        copy = root / f"usr/share/nodevet/{source.relative_to(PACKAGING)}"
        assert copy.stat().st_mode & stat.S_IXUSR == source.stat().st_mode & stat.S_IXUSR, copy
    unit = (root / "usr/lib/systemd/system/nodevet.service").read_text()
    assert "\nExecStart=/usr/bin/nodevet agent\n" in unit
    assert "nodevet check" in sh("man", "--local-file", root / "usr/share/man/man1/nodevet.1.gz")
    notices = (root / manager.notices).read_text()
    for words in ("PYTHON SOFTWARE FOUNDATION", "\nopenssl ", "\nmsgspec ", "GNU LESSER GENERAL"):
        assert words in notices


def check_commands(root):
    (root / "tmp/msgspec.py").write_text("raise SystemExit(99)")
    report = root.run("nodevet", "check", "--json", *ON_THE_RIG, **OTHER_PYTHON)
    assert command.Checked(report).problems == [("xid.fault", "fail", "GPU 3")]
    assert json.loads(report.stdout)["inventory"]["gpus"] == 8
    imported = root.run("/usr/lib/nodevet/bin/python3.13", "-c", IMPORT_ALL)
    assert (imported.returncode, imported.stderr) == (0, "")
    unit = root.run("nodevet", "service", "install", "--print").stdout
    assert "\nExecStart=/usr/bin/nodevet agent\n" in unit


def record_an_incident(root):
    words = root.command("nodevet", "agent", *ON_THE_RIG, **OTHER_PYTHON)
    with subprocess.Popen(words) as agent:
        try:
            eventually(lambda: "Xid 48" in root.run("nodevet", "incidents").stdout, every_s=0.5)
        finally:
            agent.terminate()
    assert agent.returncode == 0


def check_completions(tree):
    """In the real shells, which the bare root lacks, with this checkout's command."""
    share = tree / "usr/share"
    options = {"env": {"PATH": f"{Path(command.NODEVET).parent}:/usr/bin", "HOME": tree.parent}}
    bash = 'source "$0"; COMP_WORDS=(nodevet inc); COMP_CWORD=1; _nodevet_completion nodevet'
    script = share / "bash-completion/completions/nodevet"
    assert sh("bash", "-c", f'{bash}; echo "$COMPREPLY"', script, **options) == "incidents\n"
    fish = "source $argv[1]; complete -C 'nodevet check --only gpu.remap-f'"
    script = share / "fish/vendor_completions.d/nodevet.fish"
    assert sh("fish", "-c", fish, script, **options).split()[0] == "gpu.remap-failed"
    zsh = 'fpath=($0 $fpath); autoload compinit; compinit -uD; _arguments() { echo "$@" }'
    first_tab = "words=(nodevet inc) CURRENT=2; $_comps[nodevet]"
    folder = share / "zsh/vendor-completions"
    assert '"incidents"' in sh("zsh", "-fc", f"{zsh}; {first_tab}", folder, **options)


def test_the_man_page_has_every_command_and_option():
    page = sh(sys.executable, PACKAGING / "native/manual.py").replace("\\-", "-")
    sections = dict(re.findall(r'\.SS "\\&nodevet ([\w -]+)"(.*?)(?=\n\.S[SH])', page, re.S))
    assert set(sections) >= {*COMMANDS, "baseline save", "service install"}
    options = set(re.findall(r"--[a-z]+", command.run("check", "--help").stdout)) - {"--help"}
    assert "--format" in options
    assert options <= set(re.findall(r"--[a-z]+", sections["check"]))


@pytest.mark.system
def test_groff_has_no_complaint_about_the_man_page():
    page = sh(sys.executable, PACKAGING / "native/manual.py")
    result = subprocess.run(
        ["groff", "-man", "-ww", "-z", "-Tutf8"], input=page, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_the_default_config_sets_nothing_and_its_examples_are_valid(tmp_path):
    default = PACKAGING / "native/config.toml"
    assert load_config(str(default)) == Settings()
    (uncommented := tmp_path / "all.toml").write_text(re.sub(r"#(?! )", "", default.read_text()))
    assert load_config(str(uncommented)).expect.gpus == 8
    assert load_service_config(str(uncommented)).metrics.listen == "0.0.0.0:9835"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--only", "rpm"], "needs micromamba"),
        (["--release", "1-2"], "--release must be like"),
        (["--maintainer", "%(id) <a@b>"], "--maintainer must be"),
        (["--keep-tree", "."], "exists"),
        (["--from-tree", "."], "is not a tree"),
    ],
)
def test_a_build_that_cannot_work_says_why_at_once(arguments, told, tmp_path):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    environment = {"PATH": str(tmp_path), "PYTHON": sys.executable}
    result = subprocess.run(
        [BUILD, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode != 0
    assert told in result.stderr.splitlines()[-1]
