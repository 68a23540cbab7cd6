"""One HTTP POST against a deadline, through the proxy that the environment names."""

import contextlib
import http.client
import socket
import ssl
import threading
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.error import URLError

from nodevet.agent.tell.outbox import Failure

# These reject the one message. Any other refusal may end when the receiver or its URL is mended.
_REJECTIONS = (400, 413, 422)


class _Connections(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """A socket's timeout starts again with each byte, so a deadline must cut the connection."""

    connection: http.client.HTTPConnection | None = None
    expired = False

    def do_open(self, http_class: Any, req: Any, **options: Any) -> http.client.HTTPResponse:
        def connect(*arguments: Any, **keywords: Any) -> Any:
            self.connection = http_class(*arguments, **keywords)
            return self.connection

        return super().do_open(connect, req, **options)

    def cut(self) -> None:
        self.expired = True
        if self.connection is not None and (sock := self.connection.sock) is not None:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)


def post(url: str, body: bytes, headers: Mapping[str, str], timeout_s: float) -> Failure | None:
    connections = _Connections()
    # No redirects: urllib would follow one with a GET, and call the lost message delivered.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.UnknownHandler(), connections):
        opener.add_handler(handler)
    deadline = threading.Timer(timeout_s, connections.cut)
    deadline.daemon = True
    deadline.start()
    try:
        with opener.open(
            urllib.request.Request(url, body, dict(headers)), None, timeout_s
        ) as reply:
            status, wait = reply.status, reply.headers.get("Retry-After", "").strip()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, URLError) else error
        late = connections.expired or isinstance(cause, TimeoutError)
        return Failure(f"no answer within {timeout_s:g} s" if late else _describe(cause))
    finally:
        deadline.cancel()
    if 200 <= status < 300:
        return None
    hint = " (redirects are not followed: give the final URL)" if 300 <= status < 400 else ""
    wait_s = float(wait) if wait.isdecimal() else 0
    return Failure(f"the receiver answered HTTP {status}{hint}", status in _REJECTIONS, wait_s)


def _describe(cause: object) -> str:
    """In words that cannot quote the URL, or a proxy's password."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"the receiver's certificate is not trusted ({cause.verify_message.split(',')[0]})"
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({cause.reason})"
    if isinstance(cause, OSError) and cause.strerror:
        return f"cannot reach the receiver ({cause.strerror})"
    if isinstance(cause, http.client.RemoteDisconnected):
        return "the receiver hung up"
    if isinstance(cause, http.client.HTTPException):
        return "the answer was not HTTP"
    return "cannot reach the receiver (check the proxy settings)"
