"""Keeps root from obeying, running or writing to a path that another user can change.

Once every step of a path is root's alone, nobody else can swap it between the check and the use.
Other users are never refused: their files give nobody more power than they have themselves.
"""

import errno
import os
import stat
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nodevet.model.errors import InputError

_MOST_LINKS = 40  # As in the kernel.
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


class UntrustedPathError(InputError):
    """The message holds the fix too, since a log or a monitor shows only that."""


class _Step(NamedTuple):
    path: str
    status: os.stat_result
    folder: os.stat_result | None  # The one that holds it.


def require_trusted(path: str, what: str, *, also: str = "", may_be_new: bool = False) -> None:
    """`what` is its part, such as "the config". `also` names one more user to trust."""
    if os.geteuid() != 0:
        return
    owners = _owners(also)
    try:
        for step in _walk(path):
            if fault := _fault(step, owners):
                _refuse(what, path, *fault)
    except OSError as error:
        # Whatever is not there now may be another's by the time that it is opened.
        if not may_be_new or error.errno == errno.ELOOP:
            raise InputError(f"{path}: {error.strerror}") from None


def require_private_folder(folder: str, what: str, path: str) -> None:
    """For a `path` that has files beside it, which the sticky bit stops nobody from adding."""
    if os.geteuid() != 0 or not os.path.isdir(folder):
        return
    status = os.stat(folder)
    if status.st_mode & stat.S_ISVTX and (who := _other_writers(folder, status, _owners())):
        own = os.path.join(folder, "nodevet", os.path.basename(path))
        problem = f"{who} can add files beside it in {folder}"
        _refuse(what, path, problem, f"give it a folder of its own, such as {_quoted(own)}")


def is_trusted(path: str) -> bool:
    try:
        require_trusted(path, "")
    except InputError:
        return False
    return True


def resolve_own_links(path: str, what: str) -> str:
    """The real path of something that may be another's, reached through no link of theirs."""
    if os.geteuid() != 0:
        return os.path.realpath(path)
    real, owners = "/", _owners()
    for step in _walk(path):
        if stat.S_ISLNK(step.status.st_mode) and step.status.st_uid not in owners:
            problem = f"the link {step.path} belongs to {_user(step.status.st_uid)}"
            _refuse(what, path, problem, "name the folder that it leads to")
        real = step.path
    return real


def forget_sudo_user() -> None:
    """For a command that prepares a later run, which no sudo will have started."""
    os.environ.pop("SUDO_UID", None)


def _owners(also: str = "") -> set[int]:
    """Whoever ran sudo is no other user: the command line is theirs already."""
    invoker = os.environ.get("SUDO_UID", "")
    owners = {0, int(invoker)} if invoker.isascii() and invoker.isdigit() else {0}
    if also:
        import contextlib
        import pwd

        with contextlib.suppress(KeyError):
            owners.add(pwd.getpwnam(also).pw_uid)
    return owners


def _walk(path: str) -> Iterator[_Step]:
    """Each folder, link and file that the kernel passes on its way, in that order."""
    if "\0" in path or not path:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    here = [_Step("/", os.lstat("/"), None)]
    yield here[0]
    names = (path if os.path.isabs(path) else f"{os.getcwd()}/{path}").split("/")[::-1]
    links = 0
    while names:
        if (name := names.pop()) in ("", "."):
            continue
        if name == "..":
            here = here[:-1] or here
            yield here[-1]
            continue
        found = os.path.join(here[-1].path, name)
        yield (step := _Step(found, os.lstat(found), here[-1].status))
        if not stat.S_ISLNK(step.status.st_mode):
            here.append(step)
            continue
        if not names and here[-1].path == f"/proc/{os.getpid()}/fd" and not _has_name(found):
            return  # Our caller's pipe or here-document, as in --config <(...).
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        target = os.readlink(found)
        names += target.split("/")[::-1]
        if os.path.isabs(target):
            here = here[:1]
        yield here[-1]


def _has_name(descriptor_link: str) -> bool:
    return os.readlink(descriptor_link).startswith("/") and os.stat(descriptor_link).st_nlink > 0


def _fault(step: _Step, owners: Collection[int]) -> tuple[str, str] | None:
    """The problem and its fix."""
    path, status, folder = step
    is_link = stat.S_ISLNK(status.st_mode)
    # Only in a shared folder can a link's owner replace it.
    if is_link and not (folder and folder.st_mode & _OTHERS_WRITE):
        return None
    if status.st_uid not in owners:
        fix = f"chown {'-h ' * is_link}root {_quoted(path)}"
        return f"{path} belongs to {_user(status.st_uid)}", _or_move(fix, status)
    if is_link or stat.S_ISCHR(status.st_mode):  # Such as /dev/null.
        return None
    if stat.S_ISDIR(status.st_mode) and (status.st_mode & stat.S_ISVTX or _is_kubelets(step)):
        return None
    if who := _other_writers(path, status, owners):
        return f"{who} can write to {path}", _or_move(f"chmod go-w {_quoted(path)}", status)
    return None


def _or_move(command: str, status: os.stat_result) -> str:
    """A folder on the way may be somebody's home, which should stay as it is."""
    elsewhere = "use a folder that is root's alone, or " * stat.S_ISDIR(status.st_mode)
    return f"{elsewhere}run: {command}"


def _other_writers(path: str, status: os.stat_result, owners: Collection[int]) -> str | None:
    if status.st_mode & stat.S_IWOTH:
        return "every user"
    if not status.st_mode & stat.S_IWGRP:
        return None
    import grp
    import pwd

    try:
        os.getxattr(path, "system.posix_acl_access")
        return "users in an access control list"  # The group's bits are then the list's mask.
    except OSError:
        pass
    try:
        group = grp.getgrgid(status.st_gid)
        user = pwd.getpwuid(status.st_uid)
    except KeyError:
        return f"group {status.st_gid}"
    # Many systems give each user a group of their own, and a umask that lets it write.
    private = (group.gr_name, group.gr_gid) == (user.pw_name, user.pw_gid)
    alone = private and set(group.gr_mem) <= {user.pw_name} and status.st_uid in owners
    return None if alone and status.st_uid != 0 else f"group {group.gr_name}"


def _is_kubelets(step: _Step) -> bool:
    """A ConfigMap's volume has mode 0777, and only root can reach it on the host.

    Being read-only is not enough: under systemd's ProtectSystem everything is, to us alone.
    """
    if not step.status.st_mode & _OTHERS_WRITE:
        return False
    try:
        mark = os.lstat(os.path.join(step.path, "..data"))
        read_only = bool(os.statvfs(step.path).f_flag & os.ST_RDONLY)
    except OSError:
        return False
    return read_only and stat.S_ISLNK(mark.st_mode) and mark.st_uid == 0


def _is_root_in_name_only() -> bool:
    """Enroot and `unshare -r` call an ordinary user root, and the real root nobody."""
    try:
        with open("/proc/self/uid_map") as file:
            words = file.read().split()
    except OSError:
        return False
    return len(words) == 3 and words[1] != "0" and words[2] == "1"


def _refuse(what: str, path: str, problem: str, fix: str) -> None:
    if not _is_root_in_name_only():
        raise UntrustedPathError(f"root will not use {what} {path}: {problem}; {fix}")


def _user(uid: int) -> str:
    import pwd

    try:
        return f"user {pwd.getpwuid(uid).pw_name}"
    except KeyError:
        return f"uid {uid}"


def _quoted(path: str) -> str:
    import shlex

    return shlex.quote(path)
