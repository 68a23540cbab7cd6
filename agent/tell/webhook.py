"""A webhook's settings. The URL is a secret, so no message quotes any of it."""

import base64
import json
import os
import threading
from urllib.parse import quote, unquote_to_bytes, urlsplit

from nodevet import __version__
from nodevet.agent.tell.notice import Notice, as_document, as_slack
from nodevet.agent.tell.outbox import Failure
from nodevet.model.errors import InputError
from nodevet.rules.service_config import NotifyConfig
from nodevet.rules.trusted_paths import require_trusted
from nodevet.rules.user_toml import read_text

_ALREADY_FINE = "%/:?=&@+,;$!*'()[]"


def url_of(config: NotifyConfig) -> str:
    if not (path := config.webhook_file):
        return config.webhook or ""
    if config.webhook:
        raise InputError("give notify.webhook or notify.webhook_file, not both")
    if not os.path.isabs(path) or "\0" in path:
        raise InputError("notify.webhook_file must be the full path of a file that holds the URL")
    require_trusted(path, "notify.webhook_file")
    return read_text(path)


class Webhook:
    repeatable = True

    def __init__(self, url: str, format: str, timeout_s: float) -> None:
        self._word = as_slack if format == "slack" else as_document
        self._timeout_s = timeout_s
        self._headers = {"Content-Type": "application/json", "User-Agent": f"nodevet/{__version__}"}
        url = url.strip()
        try:
            parts = urlsplit(url)
            login, _, host = parts.netloc.rpartition("@")
            (parts.hostname or "").encode("idna")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not url.isprintable() or " " in url:
            raise InputError(
                "notify.webhook is not an http:// or https:// URL",
                help="give the whole URL, with no spaces; being a secret, it is not shown here",
            )
        if login:
            pair = unquote_to_bytes(login if ":" in login else f"{login}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        path, query = quote(parts.path, _ALREADY_FINE), quote(parts.query, _ALREADY_FINE)
        self._url = parts._replace(netloc=host, path=path, query=query, fragment="").geturl()

    def send(self, notice: Notice, stop: threading.Event) -> Failure | None:
        # HTTP and TLS cost 8 MB, which a node that stays healthy never pays.
        from nodevet.agent.tell.posting import post

        headers = {**self._headers, "Idempotency-Key": notice.id}
        return post(self._url, json.dumps(self._word(notice)).encode(), headers, self._timeout_s)
