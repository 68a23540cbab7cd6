"""Builds nodevet's .deb and .rpm for this machine's architecture, each with its own Python."""

import argparse
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

from binaries import glibc_needed
from formats import ARCHITECTURES, Release, build_deb, build_rpm
from runtime import PREFIX, PYTHON
from tools import CHECKOUT, BuildError, require, run
from tree import lay_out

_FORMATS = {"deb": ("dpkg-deb", build_deb), "rpm": ("rpmbuild", build_rpm)}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/build-packages", description=__doc__)
    add = parser.add_argument
    add("--output", type=Path, default=CHECKOUT / "dist", metavar="DIR", help="default: dist")
    add("--only", choices=_FORMATS, help="build one of the two")
    add("--release", default="1", metavar="N", help="raise it to rebuild a version; default: 1")
    add("--maintainer", default="nodevet <root@localhost>", metavar="'NAME <ADDRESS>'")
    add("--no-cuda", action="store_true", help="leave out what nodevet probe gpu needs")
    add("--fast", action="store_true", help="compress quickly, into larger files")
    trees = parser.add_mutually_exclusive_group().add_argument
    trees("--keep-tree", type=Path, metavar="DIR", help="leave the files to install in a new DIR")
    trees("--from-tree", type=Path, metavar="DIR", help="package a kept tree, with no download")
    options = parser.parse_args()
    if not re.fullmatch(r"[0-9][0-9A-Za-z.+~]*", options.release):
        parser.error(f"--release must be like 2 or 1.site3, not {options.release!r}")
    if not re.fullmatch(r"[^%<>\n]+ <[^%<>\s]+>", options.maintainer):
        parser.error(f"--maintainer must be 'NAME <ADDRESS>', not {options.maintainer!r}")
    if options.keep_tree and options.keep_tree.exists():
        parser.error(f"--keep-tree: {options.keep_tree} exists")
    if options.from_tree and not (options.from_tree / PREFIX.lstrip("/") / PYTHON).exists():
        parser.error(f"--from-tree: {options.from_tree} is not a tree that --keep-tree left")
    return options


def build(options: argparse.Namespace, scratch: Path) -> None:
    if sys.platform != "linux" or platform.machine() not in ARCHITECTURES:
        raise BuildError("build on Linux, on x86-64 or arm64 as the nodes are")
    formats = [_FORMATS[options.only]] if options.only else list(_FORMATS.values())
    fetching = () if options.from_tree else ("micromamba", "strip")
    require((*fetching, "readelf", *(program for program, _ in formats)))
    options.output.mkdir(parents=True, exist_ok=True)
    tree = (options.from_tree or options.keep_tree or scratch / "tree").resolve()
    if not options.from_tree:
        print("Gathering Python and the libraries", file=sys.stderr)
        lay_out(tree, scratch, cuda=not options.no_cuda)
    runtime = tree / PREFIX.lstrip("/")
    version = run(runtime / PYTHON, runtime / "bin/nodevet", "--version").split()[-1]
    version = re.sub(r"\.?(a|b|rc|dev)(?=\d)", r"~\1", version)  # ~ sorts before the release.
    about = Release(
        version, options.release, glibc_needed(runtime), options.maintainer, options.fast
    )
    for program, wrap in formats:
        print(f"Running {program}", file=sys.stderr)
        package = wrap(tree, about, scratch)
        print(shutil.move(package, options.output / package.name), flush=True)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        with tempfile.TemporaryDirectory(prefix="nodevet-packages-") as folder:
            build(parse(), Path(folder))
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
