"""Steps one agent's clock, turns its disk read-only and weighs its heap. See mishaps.c."""

import struct

from tests.rig.library import preloadable

# Garbage, and the 4,096 names in the interpreter's cache of attributes, would pass for a leak.
_SWEEPER = """
import gc, sys, threading, time
def sweep():
    while True:
        time.sleep(0.5)
        getattr(sys, "_clear_internal_caches", getattr(sys, "_clear_type_cache", None))()
        gc.collect()
threading.Thread(target=sweep, daemon=True).start()
"""


class Mishaps:
    def __init__(self, node):
        self.clock_s = 0
        self._folder = node.folder
        (node.folder / "switches").write_bytes(bytes(16))
        self.env = {
            "LD_PRELOAD": f"{preloadable('mishaps')} {node.environment()['LD_PRELOAD']}",
            "MISHAPS": str(node.folder),
            "MISHAPS_DISK": f"{node.folder.resolve()}/state/",
        }

    def _set(self, position, number):
        with open(self._folder / "switches", "r+b", buffering=0) as switches:
            switches.seek(8 * position)
            switches.write(struct.pack("q", number))

    def step_clock(self, seconds):
        self.clock_s += seconds
        self._set(0, self.clock_s)

    def read_only(self, on):
        self._set(1, on)

    def weigh_heaps(self):
        """Call it before the agent starts. Python's own allocator would hide small objects."""
        (site := self._folder / "site").mkdir()
        (site / "sitecustomize.py").write_text(_SWEEPER)
        self.env |= {"MISHAPS_HEAP": "1", "PYTHONMALLOC": "malloc", "PYTHONPATH": str(site)}

    def heap(self, pid):
        """Bytes in use, twenty times a second since the process began."""
        return [int(line) for line in (self._folder / f"heap.{pid}").read_text().split()]
