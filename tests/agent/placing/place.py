"""Runs `nodevet place` on a rig, whatever launcher the tests themselves run under."""

import json
import os
import subprocess

from tests.rig.command import NODEVET

LAUNCHERS = ("CUDA_", "NCCL_", "UCX_", "SLURM_", "OMPI_", "MPI_", "LOCAL_RANK")


def command_line(node, *arguments):
    return [NODEVET, "place", "--root", str(node.write()), *map(str, arguments)]


def environment(node, **variables):
    own = {name: value for name, value in os.environ.items() if not name.startswith(LAUNCHERS)}
    return {**own, **node.environment(), **variables}


def place(node, *arguments, under=(), env=None, **options):
    result = subprocess.run(
        [*under, *command_line(node, *arguments)],
        env=environment(node, **env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert "Traceback" not in result.stderr
    assert "nodevet itself failed" not in result.stderr
    return result


def printed(node, *arguments, **options):
    result = place(node, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def uuids(node, *indexes):
    return ",".join(node.world.snapshot.gpus[index].uuid for index in indexes)
