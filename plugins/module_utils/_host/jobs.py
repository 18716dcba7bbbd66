"""Phases on a machine: they hold its lock, outlive their connection and leave a condition behind."""

from __future__ import annotations

from .checksums import CHECKSUMS
from .script import STATE, STATE_FORMAT, WARNING, Script

# The runner is a session of its own and owns the lock, so neither a dropped connection nor a killed controller ends it.
# A second caller queues behind it, finds the condition and runs nothing. Its children do not inherit the lock.
_RUNNER = (
    CHECKSUMS
    + r"""
state=$1 phase=$2 digest=$3 failure=$4 work=$5
trap 'rm -rf "$work"' EXIT
exec 9>>"$state/lock"
flock 9
[ -d "$state/phases" ] || exit 1  # The machine was reset meanwhile.
condition=$state/phases/$phase
if [ "$(cat "$condition" 2>/dev/null)" = "Done $digest" ]; then exit 0; fi
sums=$(sums_now)
note() { echo "$1 $digest" > "$condition.new"; sync "$condition.new"; mv -f "$condition.new" "$condition"; }
note Waiting
: > "$state/logs/$phase"
for part in before main after; do
  [ -s "$work/$part" ] || continue
  bash -e "$work/$part" >> "$state/logs/$phase" 2>&1 9>&- && continue
  status=$?
  [ $part = main ] || echo "The $part hook of phase $phase failed." >> "$state/logs/$phase"
  note_sums "$sums"
  note "$failure"
  exit $status
done
note_sums "$sums"
sync
note Done
"""
)

_LAUNCHER = r"""
install -d -m 700 "$STATE" "$STATE/phases" "$STATE/logs"
[ -e "$STATE/format" ] || echo "$FORMAT" > "$STATE/format"
work=$(mktemp -d /run/machinist-job.XXXXXX)
printf %s "$RUNNER" > "$work/runner"
printf %s "$BEFORE" > "$work/before"
printf %s "$MAIN" > "$work/main"
printf %s "$AFTER" > "$work/after"
status=0
setsid -w bash "$work/runner" "$STATE" "$PHASE" "$DIGEST" "$FAILURE" "$work" </dev/null >/dev/null 2>&1 || status=$?
if [ $status = 0 ]; then grep -as "^$WARNING" "$STATE/logs/$PHASE" || true; else tail -n 60 "$STATE/logs/$PHASE"; fi
exit $status
"""


def program(script: Script) -> str:
    """What bash must read to run `script`, as a job if it is one."""
    if script.job is None:
        return script.text()
    variables = {
        "STATE": STATE,
        "FORMAT": str(STATE_FORMAT),
        "PHASE": script.name,
        "DIGEST": script.job.digest,
        "FAILURE": script.job.failure,
        "WARNING": WARNING,
        "RUNNER": _RUNNER,
        "BEFORE": script.job.hook.before,
        "MAIN": script.text(),
        "AFTER": script.job.hook.after,
    }
    return Script(script.name, _LAUNCHER, variables).text()
