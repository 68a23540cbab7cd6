"""Wraps a tree of files as a .deb or an .rpm."""

import hashlib
import platform
import shutil
from pathlib import Path
from typing import NamedTuple

from tools import HERE, run, write

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Release(NamedTuple):
    version: str
    release: str
    glibc: str
    maintainer: str
    fast: bool


def build_deb(tree: Path, about: Release, scratch: Path) -> Path:
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    architecture = ARCHITECTURES[platform.machine()]
    size_kib = sum(path.stat().st_size for path in files) // 1024
    sums = (
        f"{hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()}  "
        f"{path.relative_to(tree)}\n"
        for path in files
        if not path.is_relative_to(tree / "etc")
    )
    package = scratch / f"nodevet_{about.version}-{about.release}_{architecture}.deb"
    # Debian 11's dpkg cannot read zstd.
    compression = ("-Zgzip", "-z1") if about.fast else ("-Zxz",)
    control = tree / "DEBIAN"
    try:
        write(control / "md5sums", "".join(sums))
        text = _filled("deb/control", about, architecture=architecture, size=str(size_kib))
        write(control / "control", text)
        write(control / "conffiles", "/etc/nodevet/config.toml\n")
        for script in ("postinst", "prerm", "postrm"):
            write(control / script, (HERE / "deb" / script).read_bytes(), 0o755)
        run("dpkg-deb", "--root-owner-group", *compression, "--build", tree, package)
    finally:
        shutil.rmtree(control)
    return package


def build_rpm(tree: Path, about: Release, scratch: Path) -> Path:
    top = scratch / "rpm"
    payload = "w1.gzdio" if about.fast else "w6T0.xzdio"
    write(spec := top / "nodevet.spec", _filled("rpm/nodevet.spec", about, payload=payload))
    # Left to itself, Debian's rpmbuild makes a database in the builder's home.
    folders = (f"--define=_topdir {top}", f"--dbpath={top}/db")
    run("rpmbuild", "-bb", "--quiet", *folders, spec, NODEVET_TREE=str(tree))
    return next(top.glob("RPMS/*/*.rpm"))


def _filled(template: str, about: Release, **more: str) -> str:
    text = (HERE / template).read_text("utf-8")
    for key, value in {**about._asdict(), **more}.items():
        text = text.replace(f"@{key}@", str(value))
    return text
