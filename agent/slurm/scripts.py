"""The scripts that Slurm and NHC run. Those under packaging/ are these, for `nodevet` on PATH."""

import shlex
from collections.abc import Sequence

# Not 1, which is also how a broken Python ends. That must not drain a cluster.
TAKE_OUT_OF_SERVICE = 10
MARK = "# Part of nodevet. Its settings are the [slurm] table of /etc/nodevet/config.toml."
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PURPOSES = {
    "healthcheck": "HealthCheckProgram: drains a failing node, and may resume a healthy one",
    "prolog": "Prolog: keeps a job off a failing node",
    "epilog": "Epilog: drains a failing node, and tells the job's owner",
}
_SLURM = """\
#!/bin/sh
{mark}
# Slurm's {purpose}.
export PATH={path} # Slurm sets none.
said=$({command} 2>&1)
status=$?
case $status in
0) exit 0 ;;
{out}) exit 1 ;;
esac
# A bad config or a broken installation is no fault of the node.
logger -t nodevet -p daemon.err -- "{name}: the node was not checked (exit $status): $said"
exit 0
"""
_NHC = """\
# shellcheck shell=bash
{mark}
# For /etc/nhc/scripts. In nhc.conf:  * || check_nodevet

function check_nodevet() {{
    local FAILING=${{NODEVET_NHC_FAILING:-/var/lib/nodevet/nhc-failing}} LINE STATUS=0
    LINE=$(PATH={path} {command} "$@") || STATUS=$?
    if [[ $STATUS -eq 0 ]]; then
        rm -f -- "$FAILING"
        return 0
    elif [[ $STATUS -eq {out} ]]; then
        mkdir -p -- "${{FAILING%/*}}" && touch -- "$FAILING"
    else
        # A bad config or a broken installation must neither drain a node nor resume one.
        LINE="the node was not checked (exit $STATUS)"
        syslog "check_nodevet: $LINE"
        [[ -e $FAILING ]] || return 0
        LINE="failed before, and $LINE"
    fi
    die 1 "check_nodevet: $LINE"
    return 1
}}
"""


def scripts(program: Sequence[str] = ("nodevet",), options: Sequence[str] = ()) -> dict[str, str]:
    """Each one's text, by its file's name."""

    def fill(template: str, name: str) -> str:
        return template.format(
            mark=MARK,
            name=name,
            purpose=_PURPOSES.get(name),
            path=_PATH,
            command=shlex.join([*program, "slurm", name, *options]),
            out=TAKE_OUT_OF_SERVICE,
        )

    return {**{name: fill(_SLURM, name) for name in _PURPOSES}, "nodevet.nhc": fill(_NHC, "nhc")}
