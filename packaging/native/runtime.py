"""Puts a private Python, nodevet and its libraries in one folder that needs only glibc."""

import shutil
from pathlib import Path

from binaries import binaries, libraries_needed
from tools import CHECKOUT, BuildError, link, run, write

PREFIX = "/usr/lib/nodevet"
_VERSION = "3.13"
PYTHON = f"bin/python{_VERSION}"
_STDLIB = f"lib/python{_VERSION}"
SITE = f"{_STDLIB}/site-packages"
_SOURCES = ("nodevet", "pyproject.toml", "README.md", "LICENSE")
_UNUSED = (
    *("__pycache__", "site-packages", "config-*", "*.orig", "ensurepip", "venv", "pydoc_data"),
    *("test", "_test*", "_ctypes_test*", "_xx*", "xx*", "idlelib", "turtle*"),
    *("tkinter", "_tkinter*", "curses", "_curses*", "readline*", "_pyrepl", "_uuid*"),
)
# Where this Python looks for what the node keeps up to date. A link may dangle.
_THE_NODES_OWN = {
    "ssl/certs": "/etc/ssl/certs",
    "ssl/cert.pem": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "share/zoneinfo": "/usr/share/zoneinfo",
}
_CXX_LIBRARIES = {"libstdc++.so.6", "libgcc_s.so.1"}  # apt and dnf need them: every node has them.
_COMMAND = f"""#!{PREFIX}/{PYTHON} -I
from nodevet.cli.main import main

if __name__ == "__main__":
    main()
"""


def fetch_python(environment: Path) -> None:
    create = ("micromamba", "create", "--yes", "--quiet", "--no-pyc", "--prefix", environment)
    channel = ("--override-channels", "--channel", "conda-forge")
    run(*create, "--relocate-prefix", PREFIX, *channel, f"python={_VERSION}", "pip")


def bundle(environment: Path, runtime: Path, scratch: Path, cuda: bool) -> None:
    (runtime / "bin").mkdir(parents=True)
    shutil.copy(environment / PYTHON, runtime / PYTHON)
    unused = shutil.ignore_patterns(*_UNUSED)
    shutil.copytree(environment / _STDLIB, runtime / _STDLIB, ignore=unused)
    _copy_libraries(environment, runtime)
    # Before the wheels arrive: strip can break a library that auditwheel has patched.
    run("strip", "--strip-unneeded", *binaries(runtime))
    _install_nodevet(environment, runtime / SITE, scratch, cuda)
    _check_nothing_is_left_to_the_node(runtime)
    # With this file Python ignores PYTHONPATH, PYTHONHOME, ~/.local and the current folder, which
    # a job's environment fills with other versions of our libraries. That covers our workers too.
    paths = (_STDLIB, f"{_STDLIB}/lib-dynload", SITE)
    write(runtime / f"{PYTHON}._pth", "".join(f"../{path}\n" for path in paths))
    write(runtime / "bin/nodevet", _COMMAND, 0o755)
    for name, target in _THE_NODES_OWN.items():
        link(runtime / name, target)
    # Never checked against the source's time, so never written again on the node.
    compile_all = ("-m", "compileall", "-qf", "-j0", "--invalidation-mode", "unchecked-hash")
    run(runtime / PYTHON, "-B", *compile_all, "-s", runtime, "-p", PREFIX, runtime / "lib")


def _copy_libraries(environment: Path, runtime: Path) -> None:
    files = binaries(runtime)
    while files:
        wanted = [runtime / "lib" / name for name in sorted(libraries_needed(files))]
        files = [file for file in wanted if not file.exists()]
        for file in files:
            shutil.copyfile(environment / "lib" / file.name, file)


def _install_nodevet(environment: Path, site: Path, scratch: Path, cuda: bool) -> None:
    # From a copy, since setuptools would build in the checkout and reuse what it left there.
    (source := scratch / "source").mkdir()
    run("cp", "-RL", *(CHECKOUT / name for name in _SOURCES), source)
    pip = (environment / PYTHON, "-s", "-m", "pip", "install", "--no-compile", "--prefer-binary")
    # CUDA 12's bindings work with later drivers too, and CUDA 13's with no earlier one.
    wanted = (f"{source}[cuda]", "cuda-bindings<13") if cuda else (source,)
    run(*pip, "--constraint", CHECKOUT / "packaging/constraints.txt", "--target", site, *wanted)
    # The libraries' own commands and manuals, and pip, which only sqlite-utils' command uses.
    for pattern in ("bin", "etc", "share", "pip", "pip-*.dist-info"):
        for folder in list(site.glob(pattern)):
            shutil.rmtree(folder)
    for record in site.glob("*.dist-info/direct_url.json"):  # It names the scratch folder.
        record.unlink()


def _check_nothing_is_left_to_the_node(runtime: Path) -> None:
    files = binaries(runtime)
    if foreign := libraries_needed(files) - {file.name for file in files} - _CXX_LIBRARIES:
        raise BuildError(
            f"a bundled wheel needs {', '.join(sorted(foreign))}, which nodes may lack"
        )
