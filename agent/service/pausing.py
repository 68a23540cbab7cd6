"""How `nodevet pause` and the agent agree, through two files beside the database.

The pause file holds the time at which the pause ends: by the wall clock, and then by the uptime of
this boot, which no step of the clock can move. The driver file is locked for as long as a process
of ours may have NVML open.
"""

import contextlib
import fcntl
import math
import os
import time

from nodevet.model.errors import InputError


class Pause:
    def __init__(self, database: str) -> None:
        path = os.path.realpath(database)
        self._pause, self._driver = f"{path}.pause", f"{path}.driver"

    def until(self) -> float | None:
        """None unless a pause is in force."""
        try:
            with open(self._pause, "rb", buffering=0) as file:
                wall, *steady = file.read(256).decode().split()
            until = float(wall)
            if len(steady) == 2 and steady[0] == _boot_id():
                until = time.time() + float(steady[1]) - _uptime_s()
        except (OSError, ValueError):
            return None
        return until if time.time() < until < math.inf else None

    def begin(self, until: float) -> None:
        scratch = f"{self._pause}.{os.getpid()}"
        try:
            with open(scratch, "x") as file:
                os.fchmod(file.fileno(), 0o644)
                file.write(f"{until:.3f} {_boot_id()} {_uptime_s() + until - time.time():.3f}\n")
                file.flush()
                os.fsync(file.fileno())  # The maintenance may well be a reboot.
            os.replace(scratch, self._pause)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(scratch)
            raise self._refusal(error) from None

    def end(self) -> None:
        try:
            os.unlink(self._pause)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: OSError) -> InputError:
        advice = (
            "run it as the agent's user, usually root" if isinstance(error, PermissionError) else ""
        )
        return InputError(f"cannot write {self._pause}: {error.strerror}", help=advice)

    def take_driver(self) -> int:
        """The locked file. Raises BlockingIOError while another process holds it."""
        # Whoever can open it can hold it, so it is private.
        lock = os.open(self._driver, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
            raise
        return lock

    def driver_is_free(self) -> bool:
        try:
            if os.path.exists(self._driver):
                os.close(self.take_driver())
        except BlockingIOError:
            return False
        except OSError as error:
            raise self._refusal(error) from None
        return True


def _uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _boot_id() -> str:
    """Of the kernel whose clock we read, whatever --root says."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return ""
