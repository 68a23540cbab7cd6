"""Lays out the files that both packages install."""

import gzip
import shutil
from pathlib import Path

import licences
from runtime import PREFIX, PYTHON, bundle, fetch_python
from tools import CHECKOUT, HERE, link, run, write

_NOT_FOR_NODES = ("native", "systemd", "helm", "container")  # Of the folders in packaging/.
_COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/nodevet",
    "zsh": "usr/share/zsh/vendor-completions/_nodevet",
    "fish": "usr/share/fish/vendor_completions.d/nodevet.fish",
}


def lay_out(tree: Path, scratch: Path, cuda: bool) -> None:
    environment, runtime = scratch / "python", tree / PREFIX.lstrip("/")
    fetch_python(environment)
    bundle(environment, runtime, scratch, cuda)
    link(tree / "usr/bin/nodevet", "../lib/nodevet/bin/nodevet")
    write(tree / "etc/nodevet/config.toml", (HERE / "config.toml").read_bytes())
    unit = CHECKOUT / "packaging/systemd/nodevet.service"
    write(tree / "usr/lib/systemd/system/nodevet.service", unit.read_bytes())
    _add_help(tree, runtime)
    for folder in (CHECKOUT / "packaging").iterdir():
        if folder.is_dir() and folder.name not in _NOT_FOR_NODES:
            _copy(folder, tree / "usr/share/nodevet" / folder.name)
    docs = tree / "usr/share/doc/nodevet"
    _copy(CHECKOUT / "docs", docs)
    bundled = licences.components(environment, runtime)
    write(docs / "components.txt", licences.table(bundled))
    write(docs / "copyright", licences.notices(bundled))
    # Whatever the builder's umask: root runs these files, and every user reads them.
    run("chmod", "-R", "u=rwX,go=rX,a-s", tree)


def _add_help(tree: Path, runtime: Path) -> None:
    page = run(runtime / PYTHON, HERE / "manual.py")
    write(tree / "usr/share/man/man1/nodevet.1.gz", gzip.compress(page.encode(), mtime=0))
    for shell, path in _COMPLETIONS.items():
        script = run(runtime / PYTHON, runtime / "bin/nodevet", _NODEVET_COMPLETE=f"source_{shell}")
        if shell == "zsh":  # It looks at the first line only, and loads the rest at the first Tab.
            script = f'{script.strip()}\n_nodevet_completion "$@"\n'
        write(tree / path, script)


def _copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
