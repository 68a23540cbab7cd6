"""Which paths root accepts, on real files with real owners."""

import os
import pwd
import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from nodevet.agent.store.paths import require_trusted_database
from nodevet.agent.trusted_programs import find_program, require_trusted_command
from nodevet.model.errors import InputError
from nodevet.rules.trusted_paths import UntrustedPathError, require_trusted

pytestmark = pytest.mark.system
NOBODY = pwd.getpwnam("nobody")
_REQUIRE = """
import sys
from nodevet.rules.trusted_paths import require_trusted
{}
require_trusted(sys.argv[1], "the config")
"""


@pytest.fixture(autouse=True)
def _laid_out(tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)
    monkeypatch.chdir(tmp_path)
    shell("mkdir -p a/b other && touch a/b/f other/f")


def shell(script):
    subprocess.run(["sh", "-ec", f"umask 022; {script}"], check=True)


REFUSED = [
    ("chmod 666 a/b/f", "a/b/f", "every user can write to {}/a/b/f;"),
    ("chmod 664 a/b/f", "a/b/f", "group root can write to {}/a/b/f;"),
    ("chown nobody a/b/f", "a/b/f", "{}/a/b/f belongs to user nobody;"),
    ("chown 54321 a/b/f", "a/b/f", "{}/a/b/f belongs to uid 54321;"),
    ("chmod 777 a/b", "a/b/f", "every user can write to {}/a/b;"),
    ("chmod 775 a", "a/b/f", "group root can write to {}/a;"),
    ("chown nobody a; chmod 555 a", "a/b/f", "{}/a belongs to user nobody;"),
    ("chown nobody a; chmod 1777 a", "a/b/f", "{}/a belongs to user nobody;"),
    ("chmod 1777 a; chown nobody a/b", "a/b/f", "{}/a/b belongs to user nobody;"),
    ("ln -s ../other/f a/l; chmod 777 other", "a/l", "every user can write to {}/other;"),
    ("ln -s $PWD/other/f a/l; chmod 777 a", "a/l", "every user can write to {}/a;"),
    ("ln -s ../a/b/f other/l; ln -s other/l l; chmod 777 other", "l", "write to {}/other;"),
    ("chmod 1777 a; ln -s b a/l; chown -h nobody a/l", "a/l/f", "{}/a/l belongs to user nobody;"),
    ("ln -s a/b l; touch a/f f; chmod 666 a/f", "l/../f", "every user can write to {}/a/f;"),
    ("chmod 777 other", "other/../a/b/f", "every user can write to {}/other;"),
    ("mkfifo -m 666 p", "p", "every user can write to {}/p;"),
    ("touch 'a; b'; chmod 666 'a; b'", "a; b", "every user can write to {}/a; b;"),
    ("ln -s b a/..data; chmod 777 a", "a/b/f", "every user can write to {}/a;"),
]


@pytest.mark.parametrize(("setup", "path", "words"), REFUSED, ids=[each[0] for each in REFUSED])
def test_a_refusal_names_the_step_at_fault_and_a_fix_that_works(tmp_path, setup, path, words):
    shell(setup)
    with pytest.raises(UntrustedPathError) as refusal:
        require_trusted(path, "the config")
    assert words.format(tmp_path) in str(refusal.value)
    shell(str(refusal.value).partition("run: ")[2])
    require_trusted(path, "the config")


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("chmod 1777 a", "a/b/f"),
        ("chmod 1777 a/b", "a/b/f"),
        ("chgrp 54321 a a/b/f", "a/b/f"),
        ("ln -s b/f a/l; chown -h nobody a/l", "a/l"),
        ("ln -s a/b l", "./l//../b/f"),
        (":", "/dev/null"),
    ],
)
def test_what_only_root_can_change_is_accepted_until_that_ends(setup, path):
    shell(setup)
    require_trusted(path, "the config")
    shell("chmod 666 a/b/f")
    with pytest.raises(UntrustedPathError):
        require_trusted("a/b/f" if path == "/dev/null" else path, "the config")


def test_a_loop_and_an_absent_file_get_the_usual_words():
    shell("ln -s loop loop")
    with pytest.raises(InputError, match="loop: Too many levels of symbolic links"):
        require_trusted("loop", "the config", may_be_new=True)
    with pytest.raises(InputError, match="a/new: No such file"):
        require_trusted("a/new", "the config")


def test_the_callers_pipe_is_accepted_and_a_named_file_behind_a_descriptor_is_followed():
    reader, writer = os.pipe()
    with open(reader), open(writer, "w"), open("a/b/f") as named:
        require_trusted(f"/dev/fd/{reader}", "the config")
        shell("chmod 666 a/b/f")
        with pytest.raises(UntrustedPathError, match="a/b/f"):
            require_trusted(f"/dev/fd/{named.fileno()}", "the config")


def test_whoever_ran_sudo_is_trusted_with_their_own_group_but_no_list(monkeypatch):
    me = pwd.getpwnam("daemon")  # Its group has its name, and no other member.
    shell("chown -R daemon:daemon a; chmod -R g+w a")
    monkeypatch.setenv("SUDO_UID", str(NOBODY.pw_uid))
    with pytest.raises(UntrustedPathError, match="belongs to user daemon"):
        require_trusted("a/b/f", "the config")
    monkeypatch.setenv("SUDO_UID", str(me.pw_uid))
    require_trusted("a/b/f", "the config")
    # Tag, permissions and id of: the owner, nobody, the group, the mask and the rest.
    entries = [(1, 6, -1), (2, 6, NOBODY.pw_uid), (4, 4, -1), (16, 6, -1), (32, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr("a/b/f", "system.posix_acl_access", acl)
    with pytest.raises(UntrustedPathError, match="access control list"):
        require_trusted("a/b/f", "the config")


def run_elsewhere(path, *prefix, first=""):
    command = [*prefix, sys.executable, "-c", _REQUIRE.format(first), str(path)]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_other_users_are_never_refused_even_when_a_container_calls_them_root():
    become = f"import os, ctypes; os.setgid({NOBODY.pw_gid}); os.setuid({NOBODY.pw_uid})"
    # As enroot does. A process must be dumpable to write its own map.
    remap = "c = ctypes.CDLL(None); c.prctl(4, 1, 0, 0, 0); assert c.unshare(0x10000000) == 0; "
    remap += f"f = open('/proc/self/uid_map', 'w'); f.write('0 {NOBODY.pw_uid} 1'); f.close(); "
    remap += "assert os.geteuid() == 0"
    with tempfile.NamedTemporaryFile() as file:
        os.chmod(file.name, 0o666)
        assert "every user can write" in run_elsewhere(file.name)
        assert run_elsewhere(file.name, first=become) == ""
        assert run_elsewhere(file.name, first=f"import grp, pwd, shlex; {become}; {remap}") == ""


def test_a_configmap_is_accepted_but_not_any_folder_that_is_read_only_to_us(tmp_path):
    mount = 'mount --bind a a && mount -o remount,bind,ro a && exec "$@"'
    read_only = ("unshare", "--mount", "sh", "-c", mount, "sh")
    shell("chmod 777 a")
    assert "every user can write" in run_elsewhere("a/b/f", *read_only)
    shell("ln -s b a/..data; ln -s ..data/f a/config.toml")
    assert run_elsewhere("a/config.toml", *read_only) == ""


def test_a_database_needs_a_folder_where_nobody_can_add_a_side_file(tmp_path):
    shell("chmod 1777 a")
    require_trusted_database("a/b/new/nodevet.db")
    require_trusted_database("a/new/nodevet.db")
    with pytest.raises(UntrustedPathError, match=f"such as {tmp_path}/a/nodevet/x.db"):
        require_trusted_database("a/x.db")
    for suffix in ("-wal", "-shm", "-journal", ".pause"):
        shell(f"touch a/b/f{suffix}; chown nobody a/b/f{suffix}")
        with pytest.raises(UntrustedPathError, match=f"f{suffix} belongs to"):
            require_trusted_database("a/b/f")
        Path(f"a/b/f{suffix}").unlink()


def test_a_program_is_refused_for_its_folder_or_its_interpreter(tmp_path):
    shell('cp /bin/true other/shell; echo "#!$PWD/other/shell" > a/tool; chmod 755 a/tool')
    assert find_program("tool", "other:a") == f"{tmp_path}/a/tool"
    assert find_program("absent", "other:a") is None
    shell("chmod 777 other")
    with pytest.raises(UntrustedPathError, match="the interpreter"):
        find_program("tool", "a")
    with pytest.raises(UntrustedPathError, match="the program"):
        find_program("shell", "other")


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        ("/bin/sh -e a/b/f", True),
        ("/usr/bin/env python3 -u a/b/f", True),
        ("/usr/bin/timeout 5 other/f", True),
        ("/usr/bin/tee -a a/b/f", False),
        ("/bin/sh -c 'cat >> $0' a/b/f", False),
    ],
)
def test_a_hooks_script_is_checked_and_its_data_is_not(command, refused):
    shell("chmod 755 other/f; chown nobody a/b/f other/f")
    try:
        require_trusted_command(shlex.split(command))
    except UntrustedPathError:
        assert refused
    else:
        assert not refused
