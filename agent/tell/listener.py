"""Serves /metrics.

prometheus-client's own server starts a thread for every client and waits on each for ever.
"""

import contextlib
import errno
import gzip
import io
import re
import socket
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from nodevet.agent.tell.journal import ERROR, Log
from nodevet.model.errors import InputError

MAX_CLIENTS = 16
_CLIENT_TIMEOUT_S = 10
_REQUEST_BYTES = 16384
_ADDRESS = re.compile(
    r"(?:(?:\[(?P<v6>[^\s\]]+)\]|(?P<host>[\w.-]*)):)?(?P<port>\d{1,5})", re.ASCII
)
_BIND_HELP = {
    errno.EADDRINUSE: "choose another port, or see what holds this one: ss -ltnp",
    errno.EADDRNOTAVAIL: "give one of this machine's addresses, or 0.0.0.0 for all of them",
    errno.EACCES: "choose a port from 1024 up",
}


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match["port"]) > 0xFFFF:
        raise InputError(
            f"cannot listen on {text!r}: expected [ADDR:]PORT, with a port up to 65535",
            help="such as 9835 (loopback only), 0.0.0.0:9835 or [::]:9835",
        )
    return match["v6"] or match["host"] or "127.0.0.1", int(match["port"])


def spell_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    failure = f"cannot listen on {spell_address(host, port)}"
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # A name that has both kinds of address is most often scraped over IPv4.
        family, *_, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        both = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(f"{failure}: {cause}", help=_BIND_HELP.get(error.errno or 0, "")) from None
    except ValueError:
        raise InputError(f"{failure}: that is not a host name") from None


class Listener:
    def __init__(self, wanted: tuple[str, int], render: Callable[[], bytes], log: Log) -> None:
        self.wanted, self.render, self.log = wanted, render, log
        self._socket = _listen(*wanted)
        self.address: tuple[str, int] = self._socket.getsockname()[:2]
        self._clients: list[socket.socket] = []
        self._lock = threading.Lock()
        self._closed = False
        threading.Thread(target=self._accept, name="metrics", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with self._lock:
            for each in (self._socket, *self._clients):
                _hang_up(each)
        self._socket.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                client, _ = self._socket.accept()
                with self._lock:
                    # The oldest makes way, so that idle clients cannot lock a scraper out.
                    if len(self._clients) >= MAX_CLIENTS:
                        _hang_up(self._clients.pop(0))
                    self._clients.append(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
            except (OSError, RuntimeError):  # Closed, or out of descriptors or threads for now.
                time.sleep(0.1)

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            _Handler(client, ("", 0), self)  # type: ignore[arg-type]
        with self._lock:
            if client in self._clients:
                self._clients.remove(client)
            client.close()


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: Any
    timeout = _CLIENT_TIMEOUT_S

    def handle(self) -> None:
        # http.server would take 6 MB of headers from each client.
        head = b""
        while not head.endswith((b"\n\r\n", b"\n\n")):
            if not (line := self.rfile.readline(_REQUEST_BYTES - len(head))):
                return
            head += line
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        self.handle_one_request()

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/metrics", "/"):
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        try:
            body = self.server.render()
        except Exception as error:
            self.server.log(f"cannot render the metrics: {error!r}", ERROR)
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("X-Content-Type-Options", "nosniff")
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def version_string(self) -> str:
        return "nodevet"

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape is no news."""
