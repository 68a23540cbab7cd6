"""Writes a file that the user named, whole or not at all."""

import contextlib
import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterator

from nodevet.model.errors import InputError

STDOUT = "-"


def require_writable(path: str, option: str, example: str) -> None:
    """Before the work, which can take long."""
    if is_stdout(path):
        return
    with _explained(path, option):
        if os.path.isdir(path) or not os.path.basename(path):
            hint = f"such as {os.path.join(path, example)}"
            raise InputError(f"{option} needs a file's name, not {path!r}", help=hint)
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISBLK(os.stat(path).st_mode):
                raise InputError(f"{path} is a disk", help=f"name a file with {option}")
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()


def is_stdout(path: str) -> bool:
    return path in (STDOUT, "/dev/stdout")


def write_whole(path: str, content: bytes, option: str, private: bool) -> None:
    """A private file is for its owner alone. Any other gets what the umask allows."""
    with _explained(path, option):
        if is_stdout(path) or _is_stream(path):
            with open(os.dup(sys.stdout.fileno()) if is_stdout(path) else path, "wb") as stream:
                stream.write(content)
            return
        real = os.path.realpath(path)
        descriptor, scratch = tempfile.mkstemp(prefix=".nodevet-", dir=os.path.dirname(real))
        try:
            with open(descriptor, "wb") as file:
                if not private:
                    os.umask(mask := os.umask(0o077))
                    os.fchmod(descriptor, 0o666 & ~mask)
                file.write(content)
                file.flush()
                os.fsync(descriptor)  # The node may be about to go down.
            os.replace(scratch, real)
        except BaseException:
            os.unlink(scratch)
            raise


def _is_stream(path: str) -> bool:
    """A pipe or /dev/null is written to, and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _explained(path: str, option: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        hint = f"give {option} another place"
        raise InputError(f"cannot write {path}: {reason}", help=hint) from None
