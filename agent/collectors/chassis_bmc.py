"""Asks this machine's BMC through ipmitool, for no longer than it is given."""

import contextlib
import os
import select
import subprocess
import time
from collections.abc import Iterator
from typing import NamedTuple

from nodevet.agent.collectors.tasks import entering
from nodevet.agent.trusted_programs import find_program
from nodevet.evidence.ipmi_events import events_of, parse_entry, parse_stamp
from nodevet.evidence.ipmi_sensors import parse_row, sensor_of
from nodevet.model.chassis import Chassis, Sensor, SensorEvent
from nodevet.model.errors import InputError
from nodevet.model.reading import Missing, Reading, Why

_USUAL_PATH = "/usr/bin:/bin:/usr/sbin:/usr/local/bin"  # Schedulers give their scripts none.
_LOG_ENTRIES = 100
_MOST_BYTES = 1 << 20
_NO_PROGRAM = Missing(Why.ABSENT, "there is a BMC, but no ipmitool to ask it", "install ipmitool")
# Not TIMED_OUT, which would leave the whole node unjudged.
_SLOW = Missing(
    Why.FAILED, "the BMC was too slow to tell all", "raise --timeout, or run nodevet agent"
)


class _Answer(NamedTuple):
    lines: list[str]
    gap: Missing | None


def read_bmc(limit_s: float) -> Iterator[Chassis]:
    """The sensors, and then the sensors with the event log."""
    entering("")  # A slow BMC is no fault of the node's.
    deadline = time.monotonic() + limit_s
    path = ":".join(filter(None, (os.environ.get("PATH"), _USUAL_PATH)))
    try:
        program, why_not = find_program("ipmitool", path), _NO_PROGRAM
    except InputError as error:
        program, why_not = None, Missing(Why.DENIED, str(error))
    if program is None:
        yield Chassis(events=why_not, gap=why_not)
        return
    # One walk of the sensor records. `sdr type` would take one for each type.
    lines, gap = _ask(program, "sdr elist", deadline)
    rows = list(filter(None, map(parse_row, lines)))
    sensors = tuple(filter(None, (sensor_of(row, "ipmitool sdr elist") for row in rows)))
    if not rows and gap is None:
        gap = Missing(Why.FAILED, "the BMC lists no sensors")
    yield Chassis(sensors=sensors, events=_SLOW, gap=gap)
    yield Chassis(sensors=sensors, events=_read_log(program, sensors, deadline), gap=gap)


def _read_log(
    program: str, sensors: tuple[Sensor, ...], deadline: float
) -> Reading[tuple[SensorEvent, ...]]:
    # `sel elist` would walk the sensor records again, for names that we have.
    lines, gap = _ask(program, f"sel list last {_LOG_ENTRIES}", deadline)
    if gap is not None:  # The oldest come first, and what is cut off may take them back.
        return gap
    entries = list(filter(None, (parse_entry(line, "ipmitool sel list") for line in lines)))
    if not events_of(entries, sensors):
        return ()
    clock = filter(None, map(parse_stamp, _ask(program, "sel time get", deadline).lines))
    return events_of(entries, sensors, now=next(clock, time.time()))


def _ask(program: str, question: str, deadline: float) -> _Answer:
    if time.monotonic() >= deadline:
        return _Answer([], _SLOW)
    try:
        reader, writer = os.openpty()  # To a pipe it would hold lines back, and die with them.
    except OSError:
        reader, writer = os.pipe()
    with open(reader, "rb", buffering=0):
        try:
            process = subprocess.Popen(
                [program, "-I", "open", *question.split()],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                env={**os.environ, "LC_ALL": "C", "TZ": "UTC"},
            )
        except OSError as error:
            return _Answer([], Missing(Why.FAILED, f"cannot run ipmitool: {error.strerror}"))
        finally:
            os.close(writer)
        output, ended = _drain(reader, deadline)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0.05) if ended else 0)
        status = process.returncode
        process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
        process.wait(0.05)
    lines = [line.strip() for line in output.decode(errors="replace").split("\n")[:-1]]
    if status is None or not ended:
        return _Answer(lines, _SLOW)
    if status == 0:
        return _Answer(lines, None)
    said = next((line for line in lines if line and "|" not in line), f"status {status}")
    return _Answer(lines, Missing(Why.FAILED, f"ipmitool failed: {said[:120]}"))


def _drain(reader: int, deadline: float) -> tuple[bytes, bool]:
    """What arrived, and whether that is all."""
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    output = b""
    while len(output) < _MOST_BYTES and (left := deadline - time.monotonic()) > 0:
        if poller.poll(min(left, 60) * 1000):
            try:
                chunk = os.read(reader, 1 << 16)
            except OSError:  # How a terminal ends.
                chunk = b""
            if not chunk:
                return output, True
            output += chunk
    return output, False
