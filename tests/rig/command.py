"""Runs the installed nodevet command."""

import json
import os
import subprocess
import sys
from pathlib import Path

NODEVET = str(Path(sys.executable).with_name("nodevet"))


def run(*arguments, env=None, **options):
    command = [NODEVET, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    result = subprocess.run(command, env={**os.environ, **(env or {})}, check=False, **options)
    assert "Traceback" not in str(result.stderr), result.stderr
    return result


class Checked:
    """The result of `nodevet check --json`."""

    def __init__(self, result):
        assert result.stdout, result.stderr
        self.exit_code = result.returncode
        self.stderr = result.stderr
        self.json = json.loads(result.stdout)
        self.verdict = self.json["verdict"]
        self.findings = self.json["findings"]

    @property
    def problems(self):
        """Rule, severity and device of each finding above info."""
        serious = (finding for finding in self.findings if finding["severity"] != "info")
        return [(finding["rule"], finding["severity"], finding["device"]) for finding in serious]

    def finding(self, rule):
        [finding] = (finding for finding in self.findings if finding["rule"] == rule)
        return finding

    def status(self, rule):
        return self.json["rules"][rule]

    def gaps(self, rule):
        return [gap for gap in self.json["not_checked"] if gap["rule"] == rule]


def check(*arguments, **options):
    return Checked(run("check", "--json", *arguments, **options))
