"""The wheel and a git URL both install, and run outside the checkout."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import nodevet

CHECKOUT = Path(__file__).parents[2]


def sh(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the working tree, so that a build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("clone")
    sources = [
        "agent",
        "checks",
        "rules",
        "tui",
        "nodevet",
        "pyproject.toml",
        "README.md",
        "LICENSE",
    ]
    sh("cp", "-a", *sources, folder, cwd=CHECKOUT)
    return folder


def wheel(clone):
    sh(sys.executable, "-m", "build", "--outdir", clone / "dist", clone)  # By way of the sdist.
    return next((clone / "dist").glob("*.whl"))


def git_url(clone):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        sh("git", *command, cwd=clone)
    return f"git+file://{clone}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.system)])
def test_it_installs_and_runs_elsewhere(source, clone, tmp_path, node):
    target = tmp_path / "site"
    sh(sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, source(clone))
    # Without `site`, the dependencies are found but the editable checkout is not.
    environment = {**node.environment(), "PYTHONPATH": f"{target}:{sysconfig.get_path('purelib')}"}

    def installed(*arguments):
        command = [sys.executable, "-S", str(target / "bin" / "nodevet"), *map(str, arguments)]
        return subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )

    assert json.loads(installed("check", "--json", "--root", node.root).stdout)["verdict"] == "pass"
    assert "Xid 48" in installed("check", "--demo").stdout
    assert "gpu.lost" in installed("rules").stdout
    assert (target / "nodevet" / "py.typed").exists()
    assert {path.name for path in target.iterdir() if not path.name.startswith("nodevet")} == {
        "bin"
    }


def test_the_public_python_api_is_declared():
    assert nodevet.__all__ == ["__version__"]
