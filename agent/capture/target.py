"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterator

from nodevet.model.errors import InputError

STDOUT = "-"


def require_writable(path: str) -> None:
    """Before the node is read, which can take the whole timeout."""
    if is_stdout(path):
        if sys.stdout is None or sys.stdout.isatty():
            raise InputError("a capture is not text", help="name a file with -o, or use a pipe")
        return
    with _explained(path):
        if os.path.isdir(path) or not os.path.basename(path):
            example = os.path.join(path, "node.tar.gz")
            raise InputError(f"-o needs a file's name, not {path!r}", help=f"such as {example}")
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISBLK(os.stat(path).st_mode):
                raise InputError(f"{path} is a disk", help="name a file with -o")
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()


def is_stdout(path: str) -> bool:
    return path in (STDOUT, "/dev/stdout")


def write_whole(path: str, content: bytes) -> None:
    """A new file is for its owner alone: it holds what only root may read."""
    with _explained(path):
        if is_stdout(path) or _is_stream(path):
            with open(os.dup(sys.stdout.fileno()) if is_stdout(path) else path, "wb") as stream:
                stream.write(content)
            return
        real = os.path.realpath(path)
        descriptor, scratch = tempfile.mkstemp(prefix=".nodevet-", dir=os.path.dirname(real))
        try:
            with open(descriptor, "wb") as file:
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
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        raise InputError(f"cannot write {path}: {reason}", help="give -o another place") from None
