"""How `probe ib --peer` asks `probe ib --serve` to start the far end of each run.

Each message is a line of JSON. A request only picks one of the runs that the server would make
itself: no word of it reaches a command line.
"""

import contextlib
import socket
import time
from collections.abc import Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct

from nodevet.agent.probes.bench import Bench
from nodevet.agent.probes.child import TIME_RAN_OUT
from nodevet.agent.probes.perftest import Lane, Perftest, Trial
from nodevet.checks.phrases import counted
from nodevet.evidence.probes.perftest import TOOL
from nodevet.model.probes import ProbeRun
from nodevet.model.reading import Missing, Reading, Why

M = TypeVar("M")
_MOST_BYTES = 4096
_RETRY_S = 0.2
_PATIENCE_S = 30.0  # For the other side to be started, or for its perftest.
_LINGER_S = 2.0  # A server that has done its run ends by itself.


class Request(Struct, frozen=True, forbid_unknown_fields=True):
    gpu: int | None  # The GPU with the same index is on the same rail.
    trial: Trial


class Reply(Struct, frozen=True):
    refusal: Missing | None = None


class Channel:
    def __init__(self, connection: socket.socket, bench: Bench) -> None:
        self._socket, self._bench = connection, bench
        self._lines = connection.makefile("rb")

    def exchange(self, message: Struct | None, answer: type[M]) -> Reading[M]:
        try:
            self._socket.settimeout(max(self._bench.seconds_left, 0.001))
            if message is not None:
                self._socket.sendall(msgspec.json.encode(message) + b"\n")
            if not (line := self._lines.readline(_MOST_BYTES)):
                return Missing(Why.ABSENT, "the other side hung up")
            return msgspec.json.decode(line, type=answer)
        except TimeoutError:
            return TIME_RAN_OUT
        except OSError as error:
            return Missing(Why.FAILED, f"lost the other side: {error.strerror}")
        except (msgspec.DecodeError, UnicodeDecodeError):
            return Missing(Why.FAILED, "the other side is not nodevet probe ib")

    def close(self) -> None:
        self._lines.close()
        self._socket.close()


def connect(bench: Bench, host: str, port: int) -> Reading[tuple[Channel, str]]:
    """With the address that answered. Both sides are often started at once, so it waits."""
    end = time.monotonic() + min(_PATIENCE_S, bench.seconds_left / 2)
    while True:
        connection = socket.socket()
        try:
            connection.settimeout(max(end - time.monotonic(), _RETRY_S))
            connection.connect((host, port))
            return Channel(connection, bench), connection.getpeername()[0]
        except OSError as error:
            connection.close()
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() >= end:
                return Missing(
                    Why.FAILED,
                    f"cannot reach {host} on TCP port {port}: {error.strerror or error}",
                    "on that node, run: nodevet probe ib --serve ADDRESS",
                )
        time.sleep(_RETRY_S)


def serve(bench: Bench, tool: Perftest, lanes: list[Lane], address: str, port: int) -> ProbeRun:
    """For one client. perftest listens on the next port up."""
    run = ProbeRun(probe="ib", tool=TOOL, source=f"--serve {address}")
    try:
        with socket.create_server((address, port)) as listener:
            bench.progress(f"waiting on {address}, TCP port {port}, for nodevet probe ib --peer")
            listener.settimeout(max(bench.seconds_left, 0.001))
            connection, (client, _) = listener.accept()
    except TimeoutError:
        trouble = Missing(Why.TIMED_OUT, "no peer called", "raise --timeout to wait longer")
        return msgspec.structs.replace(run, trouble=trouble)
    except OSError as error:
        reason = f"cannot listen on {address}, TCP port {port}: {error.strerror}"
        return msgspec.structs.replace(run, trouble=Missing(Why.FAILED, reason))
    served, own_address = 0, connection.getsockname()[0]
    with contextlib.closing(Channel(connection, bench)) as channel:
        request = channel.exchange(None, Request)
        while not isinstance(request, Missing):
            with _far_end(bench, tool, lanes, request, own_address, port + 1) as reply:
                served += reply.refusal is None
                request = channel.exchange(reply, Request)
    note = f"served {counted(served, 'run')} to {client}, whose report has the figures"
    ended_well = request.why is Why.ABSENT and served
    return msgspec.structs.replace(run, notes=(note,), trouble=None if ended_well else request)


@contextlib.contextmanager
def _far_end(
    bench: Bench, tool: Perftest, lanes: list[Lane], request: Request, address: str, port: int
) -> Iterator[Reply]:
    lane = next((lane for lane in lanes if lane.gpu.index == request.gpu), None)
    trial = msgspec.structs.replace(request.trial, far=False)  # Only the sender moves.
    if lane is None:
        yield Reply(Missing(Why.ABSENT, f"it has no GPU {request.gpu} to load"))
    elif (lack := tool.lacks(trial)) is not None:
        yield Reply(lack)
    else:
        bench.progress(f"serving {lane.gpu.label} with {lane.label}")
        with tool.server(lane, trial, address, port, _PATIENCE_S) as server:
            yield Reply(server if isinstance(server, Missing) else None)
            if not isinstance(server, Missing):
                server.finish(_LINGER_S)
