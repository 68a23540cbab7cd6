"""Metrics on a port and in a file, rendered only when one of them wants it."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping

from nodevet.agent.tell.journal import INFO, Log
from nodevet.agent.tell.listener import Listener, parse_address, spell_address
from nodevet.agent.tell.textfile import Textfile, textfile_path
from nodevet.model.errors import InputError
from nodevet.report.as_metrics import as_metrics
from nodevet.report.as_metrics_state import Deliveries, Published
from nodevet.rules.service_config import ServiceConfig

_STALE_S, _STALE_POLLS = 10, 3
_REUSE_S = 1


class Exporter:
    def __init__(self, deliveries: Callable[[], Mapping[str, Deliveries]], log: Log) -> None:
        self._deliveries, self._log = deliveries, log
        self._config = ServiceConfig()
        self._published: Published | None = None
        self.listener: Listener | None = None
        self._textfile: Textfile | None = None
        self._rendering = threading.Lock()
        self._rendered: tuple[object, float, bytes] = (None, -math.inf, b"")

    def publish(self, published: Published) -> None:
        earlier, self._published = self._published, published
        if self._textfile is not None and _gist(earlier) != _gist(published):
            self._textfile.refresh()

    def configure(self, config: ServiceConfig) -> None:
        """Changes nothing if it raises."""
        listen, textfile = config.metrics.listen, config.metrics.textfile
        path = textfile_path(textfile) if textfile else None
        self._listen(None if listen in (None, "") else parse_address(str(listen)))
        self._config = config
        if self._textfile is not None and self._textfile.path != path:
            self._textfile.remove()
            self._textfile = None
        if path is not None:
            self._textfile = self._textfile or Textfile(path, self._render_file, self._log)
            self._textfile.refresh()

    def close(self, timeout_s: float) -> None:
        self._listen(None)
        if self._textfile is not None:
            self._textfile.close(timeout_s)

    def _listen(self, wanted: tuple[str, int] | None) -> None:
        old = self.listener
        if wanted == (old and old.wanted):
            return
        # To move to another address on the same port, we must first let go of it.
        in_the_way = old is not None and wanted is not None and wanted[1] == old.address[1]
        if old is not None and in_the_way:
            old.close()
        try:
            self.listener = wanted and Listener(wanted, self._render_page, self._log)
        except InputError:
            if old is not None and in_the_way:
                self.listener = None
                with contextlib.suppress(InputError):
                    self.listener = Listener(old.address, self._render_page, self._log)
                    self.listener.wanted = old.wanted
            raise
        if old is not None:
            old.close()
        if self.listener is not None:
            address = spell_address(*self.listener.address)
            self._log(f"serving metrics on http://{address}/metrics", INFO)

    def _render_page(self) -> bytes:
        """One at a time, and once for each poll: eager clients must not starve the loop."""
        with self._rendering:
            source, now = (self._published, self._config), time.monotonic()
            if source != self._rendered[0] or now - self._rendered[1] > _REUSE_S:
                self._rendered = (source, now, self._render_file(False))
            return self._rendered[2]

    def _render_file(self, stopped: bool) -> bytes:
        stale_s = max(_STALE_S, _STALE_POLLS * self._config.agent.interval_s)
        return as_metrics(
            self._published,
            oldest=math.inf if stopped else time.monotonic() - stale_s,
            deliveries=self._deliveries(),
            dcgm_names=self._config.metrics.dcgm_names,
        )


def _gist(published: Published | None) -> object:
    """What is worth writing at once, rather than at the file's next turn."""
    if published is None:
        return None
    return published.report is None, published.state.paused, len(published.incidents)
