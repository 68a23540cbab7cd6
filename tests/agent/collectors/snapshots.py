"""Takes a live snapshot in a process of its own, for tests of the readings themselves."""

import os
import pickle
import subprocess
import sys

_PROGRAM = """
import pickle, sys, time
from nodevet.agent.collectors.live import take_snapshot
from nodevet.agent.collectors.tree import DirectoryTree
snapshot = take_snapshot(DirectoryTree(sys.argv[1]), 60, time.monotonic())
sys.stdout.buffer.write(pickle.dumps(snapshot))
"""


def snapshot_of(root, env=None, prefix=()):
    command = [*prefix, sys.executable, "-c", _PROGRAM, str(root)]
    output = subprocess.check_output(command, env={**os.environ, **(env or {})})
    snapshot = pickle.loads(output)
    assert snapshot.crashes == ()
    return snapshot
