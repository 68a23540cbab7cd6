"""A dcgmi for --tools, and results in the layouts of DCGM 2, 3 and 4."""

import json
import sys

_PROGRAM = """
import argparse, json, pathlib, sys
folder = pathlib.Path(sys.argv[0]).parent
with open(folder / "dcgmi.calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
parser = argparse.ArgumentParser(allow_abbrev=False)
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("discovery").add_argument("-l", action="store_true", required=True)
diag = commands.add_parser("diag")
diag.add_argument("-r", required=True, choices=["1", "2", "3", "4", "diagnostic"])
diag.add_argument("-p", choices=[f"diagnostic.test_duration={n}" for n in range(1, 999)])
diag.add_argument("-i", type=lambda ids: [int(n) for n in ids.split(",")])
diag.add_argument("-j", action="store_true", required=True)
text, code = json.loads((folder / "dcgmi.json").read_text())[parser.parse_args().command]
print(text)
sys.exit(code)
"""
_RULE = f"+{'-' * 27}+{'-' * 48}+"


class Dcgmi:
    """`folder` is for --tools. Its engine numbers the node's GPUs from `first_id`."""

    def __init__(self, node, folder=None, first_id=0):
        self.folder = folder or node.folder / "tools"
        self.folder.mkdir(exist_ok=True)
        (self.folder / "dcgmi").write_text(f"#!{sys.executable} -S{_PROGRAM}")
        (self.folder / "dcgmi").chmod(0o755)
        gpus = node.world.snapshot.gpus
        listing = "".join(
            f"| {first_id + gpu.index:<6} | Name: {gpu.name} |\n"
            f"|        | PCI Bus ID: 0000{gpu.pci} |\n|        | Device UUID: {gpu.uuid} |\n"
            for gpu in gpus
        )
        self._answers = {"discovery": (listing, 0)}
        self.answer(as_json(4, len(gpus)))

    def answer(self, text, code=0, command="diag"):
        self._answers[command] = (text, code)
        (self.folder / "dcgmi.json").write_text(json.dumps(self._answers))
        return self

    def calls(self):
        return (self.folder / "dcgmi.calls").read_text().splitlines()


def as_json(version, gpus, failures=None, test="memory"):
    """`failures` holds the error's id and words by GPU."""

    def result(gpu):
        code, words = (failures or {}).get(gpu, (None, None))
        found = {
            2: {"gpu_ids": str(gpu)},
            3: {"gpu_id": str(gpu)},
            4: {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu},
        }[version] | {"status": "Fail" if code else "Pass"}
        warnings = words if version == 2 else [{"error_id": code, "warning": words}]
        return found | ({"warnings": warnings} if code else {})

    entry = {"name": test, "results": [result(gpu) for gpu in range(gpus)]}
    if version == 4:
        entry["test_summary"] = {"status": "Fail" if failures else "Pass"}
    body = {"test_categories": [{"category": "Hardware", "tests": [entry]}]}
    key = "DCGM Diagnostic" if version == 4 else "DCGM GPU Diagnostic"
    return json.dumps({key: body}, indent="\t", separators=(",", " : ")) + "\n"


def as_table(version, gpus, failures=None, test="memory"):
    failures = failures or {}

    def message(label, gpu):
        words = failures[gpu][1]
        return [(label * (not at), words[at : at + 45]) for at in range(0, len(words), 45)]

    if version == 4:
        rows = [(test, "Fail" if failures else "Pass")]
        for gpu in range(gpus):
            rows.append(("", f"GPU{gpu}: {'Fail' if gpu in failures else 'Pass'}"))
            rows += message(f"Warning: GPU{gpu}", gpu) if gpu in failures else []
    elif len(failures) in (0, gpus):
        rows = [(test, "Fail - All" if failures else "Pass - All")]
    else:
        good = ", ".join(str(gpu) for gpu in range(gpus) if gpu not in failures)
        bad = f"Fail - GPU{'s' * (len(failures) > 1)}: {', '.join(map(str, failures))}"
        rows = [(test, f"Pass - GPUs: {good}"), ("", bad)]
    if version < 4:
        rows += [row for gpu in failures for row in message("Warning", gpu)]
    lines = [
        _RULE,
        f"| {'Diagnostic':25} | {'Result':46} |",
        _RULE.replace("-", "="),
        f"+-----  Hardware  {'-' * 10}+{'-' * 48}+",
        *(f"| {name:25} | {cell:46} |" for name, cell in rows),
        _RULE,
    ]
    return "\n".join(lines) + "\n"
