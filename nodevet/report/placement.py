"""A placement as shell or as JSON."""

import shlex
from typing import Any

from nodevet.model.cpus import format_list
from nodevet.report.as_json import SCHEMA
from nodevet.report.inert import for_terminal
from nodevet.topology.placement import Plan


def plan_document(plan: Plan) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "local_rank": plan.rank,
        "gpus": [
            {
                "index": gpu.part.index,
                "uuid": gpu.uuid,
                "pci": gpu.part.pci,
                "numa": gpu.part.numa,
                "nic_path": gpu.nic_path and gpu.nic_path.value,
                "healthy": gpu.healthy,
                "busy": gpu.busy,
            }
            for gpu in plan.gpus
        ],
        "cpus": format_list(plan.binding.cpus) or None,
        "memory_nodes": format_list(plan.binding.memory_nodes) or None,
        "nics": plan.ports,
        "env": plan.variables,
        "notes": plan.notes,
    }


def plan_as_shell(plan: Plan) -> str:
    """The comment comes last, as an unquoted eval joins the lines."""
    variables = {
        **plan.variables,
        "NODEVET_CPUS": format_list(plan.binding.cpus),
        "NODEVET_MEMORY_NODES": format_list(plan.binding.memory_nodes),
    }
    lines = [f"export {name}={_quoted(value)}" for name, value in variables.items()]
    indexes = ",".join(str(gpu.part.index) for gpu in plan.gpus)
    return "\n".join([*lines, f"# GPU {indexes}"])


def _quoted(value: str) -> str:
    quoted = shlex.quote(for_terminal(value))
    return f"'{quoted}'" if quoted.startswith("=") else quoted  # zsh takes =word for a command.
