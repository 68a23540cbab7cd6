#!/bin/sh
# A node-problem-detector plugin that reports what the nodevet agent has found.
#
#   condition.sh METRICS-FILE --only|--skip AREA,AREA... [RULE]
#
# Exits 1 while a failure is open in those areas, 0 while none is, and 2 if it cannot tell, which
# includes a RULE that the agent could not check. It needs no Python and never waits for a GPU.
set -uf
export LC_ALL=C PATH="${PATH:-/usr/bin:/bin}"

finish() {
    printf '%.80s\n' "$simulated$2"
    exit "$1"
}
unknown() { finish 2 "could not judge: $1"; }

# Sets $value to that label of $first.
label() {
    value=${first#*[\{,]"$1"=\"}
    value=${value%%\"*}
    case $value in *[!A-Za-z0-9\ _.:/-]*) value="a part" ;; esac
}

simulated=""
case $#:${2-} in
[34]:--only | [34]:--skip) ;;
*) unknown "usage: condition.sh FILE --only|--skip AREA,AREA... [RULE]" ;;
esac
file=$1 mode=$2 areas=$3 needed=${4-}

[ -f "$file" ] || unknown "the nodevet agent has written no metrics"
# The agent writes every 15 s. One that was killed leaves its last file behind.
[ -n "$(find -H "$file" -mmin -2)" ] || unknown "the nodevet agent has been silent for 2 minutes"
# One reading, so that all the lines are from one version of the file.
lines=$(grep -E '^nodevet_(agent_p|verdict|incident_opened|rule_not_checked)' "$file")

polling="" paused="" verdict="" unchecked="" first="" count=0
IFS='
'
for line in $lines; do
    case $line in *'simulated="true"'*) simulated="simulated: " ;; esac
    case $line in
    nodevet_agent_polling*' 1.0') polling=1 ;;
    nodevet_agent_paused*' 1.0') paused=1 ;;
    nodevet_verdict*'verdict="unknown"'*' 1.0') ;;
    nodevet_verdict*' 1.0') verdict=1 ;;
    nodevet_rule_not_checked*"rule=\"$needed\""*) unchecked=1 ;;
    nodevet_incident_opened*'severity="fail"'*)
        rule=${line#*[\{,]rule=\"}
        case ,$areas, in *",${rule%%.*},"*) wanted_by=--only ;; *) wanted_by=--skip ;; esac
        if [ "$mode" = "$wanted_by" ]; then
            first=${first:-$line} count=$((count + 1))
        fi
        ;;
    esac
done

[ -n "$polling" ] || unknown "the nodevet agent is not running"
if [ -n "$first" ]; then
    label device && message=$value
    label rule && message="$message: $value"
    label action && message="$message; $value"
    label incident && message="$message; incident $value"
    [ "$count" = 1 ] || message="$message (+$((count - 1)) more)"
    finish 1 "$message"
fi
[ -z "$paused" ] || unknown "the nodevet agent is paused"
[ -n "$verdict" ] || unknown "the nodevet agent has no verdict; see nodevet check"
[ -z "$unchecked" ] || unknown "$needed could not be checked"
finish 0 "no fault found"
