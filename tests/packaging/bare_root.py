"""A throw-away root with a shell and the C library: no Python, and no network."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.rig.library import build_library

_PROGRAMS = ("/bin/sh", "/bin/bash", "/usr/bin/env")
_LIBRARIES = ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1")
_CXX_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")
_BASE_RPM = """
Name: base
Version: 1
Release: 1
Summary: What the root already has
License: none
BuildArch: noarch
Provides: /bin/sh, glibc = {glibc}, libstdc++.so.6()(64bit)
%description
%files
"""
GLIBC = "2.34"  # What the root's package lists claim: RHEL 9's.


def sh(*command, **options):
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class BareRoot:
    def __init__(self, path, node):
        self.path, self._node = path, node
        needed = set(re.findall(r"(/\S+) \(0x", sh("ldd", *_PROGRAMS)))
        libc = next(Path(file) for file in needed if "/libc.so" in file)
        others = (str(libc.with_name(name)) for name in (*_LIBRARIES, *_CXX_LIBRARIES))
        for file in (*_PROGRAMS, *needed, *others):
            (self / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, self / file)
        for folder in ("run/systemd/system", "tmp", "var/tmp", "var/lib", "etc"):
            (self / folder).mkdir(parents=True)
        (self / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        (self / "etc/group").write_text("root:x:0:\n")
        (self / "usr/bin/systemctl").write_text('#!/bin/sh\necho "$*" >>/systemctl.log\n')
        (self / "usr/bin/systemctl").chmod(0o755)

    def __truediv__(self, name):
        return self.path / name.lstrip("/")

    def systemctl_calls(self):
        """Since the last time that we asked."""
        log = self / "systemctl.log"
        calls = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return calls

    def command(self, *command, **variables):
        """Runs it inside, with the rig at /rig. A signal to the process reaches the command."""
        self._node.write()
        mounts = {"proc": "/proc", "dev": "/dev", "rig": self._node.folder, "nvml": build_library()}
        script = ['root=$1; shift; mount --bind "$root" "$root"']
        for name in mounts:
            (self / name).mkdir(exist_ok=True)
            script.append(f'mount --rbind "$1" "$root/{name}"; shift')
        script.append('exec chroot "$root" /usr/bin/env -i "$@"')
        rig = {"LD_LIBRARY_PATH": "/nvml", "NVML_RIG_TABLE": "/rig/table", "PATH": "/usr/bin:/bin"}
        settings = (f"{name}={value}" for name, value in {**rig, **variables}.items())
        inside = ("sh", "-ec", "\n".join(script), "sh", self.path, *mounts.values())
        return list(map(str, ("unshare", "--mount", "--net", *inside, *settings, *command)))

    def run(self, *command, **variables):
        words = self.command(*command, **variables)
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)


class Dpkg:
    suffix, notices = "deb", "usr/share/doc/nodevet/copyright"

    def __init__(self, root):
        # A machine's own dpkg.cfg may leave out man pages.
        options = ("--path-include=*", "--log=/dev/null", "--force-unsafe-io", "--force-confold")
        self._dpkg = ("dpkg", f"--root={root.path}", *options)
        for folder in ("info", "updates"):
            (root / f"var/lib/dpkg/{folder}").mkdir(parents=True)
        (root / "var/lib/dpkg/status").write_text(
            "".join(
                f"Package: {name}\nStatus: install ok installed\nVersion: {GLIBC}\n"
                "Architecture: all\nMaintainer: none\nDescription: in the root\n\n"
                for name in ("libc6", "libstdc++6")
            )
        )

    def install(self, package):
        sh(*self._dpkg, "--install", package)

    def release(self):
        return sh(*self._dpkg, "--status", "nodevet").split("Version: ")[1].split()[0]

    def changed_files(self):
        return [line.split()[-1] for line in sh(*self._dpkg, "--verify", "nodevet").splitlines()]

    def remove(self):
        sh(*self._dpkg, "--remove", "nodevet")


class Rpm:
    suffix, notices = "rpm", "usr/share/licenses/nodevet/copyright"

    def __init__(self, root):
        self._rpm = ("rpm", f"--root={root.path}", "--dbpath=/var/lib/rpm")
        top = root.path.with_name("base-rpm")
        top.mkdir()
        (top / "spec").write_text(_BASE_RPM.format(glibc=GLIBC))
        sh("rpmbuild", "-bb", f"--define=_topdir {top}", f"--dbpath={top}/db", top / "spec")
        self.install(next(top.glob("RPMS/*/*.rpm")))

    def install(self, package):
        sh(*self._rpm, "--force-debian", "--upgrade", package)

    def release(self):
        return sh(*self._rpm, "--query", "--queryformat=%{VERSION}-%{RELEASE}", "nodevet")

    def changed_files(self):
        command = [*self._rpm, "--verify", "nodevet"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return [line.split()[-1] for line in (result.stdout + result.stderr).splitlines()]

    def remove(self):
        sh(*self._rpm, "--force-debian", "--erase", "nodevet")
