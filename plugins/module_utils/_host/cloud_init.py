"""Waiting for cloud-init on a machine."""

from __future__ import annotations

from .script import Script

RUNCMD_UNIT = "machinist-runcmd.service"  # Runs the commands of a cloud-config where cloud-init does not.

# Its result file says what `cloud-init status` says, without starting Python for each look.
_WAIT = r"""
if [ -e "/etc/systemd/system/$UNIT" ] && ! timeout "$TIMEOUT" systemctl start "$UNIT"; then
  journalctl -u "$UNIT" -n 12 -o cat || true
  echo "runcmd failed, or took over $TIMEOUT s. If that does no harm, add cloud_init to skip_phases."
  exit 1
fi
result=/run/cloud-init/result.json
[ -e /run/cloud-init/status.json ] || exit 0
until [ -s "$result" ]; do
  if [ "$SECONDS" -ge "$TIMEOUT" ]; then
    tail -n 20 /var/log/cloud-init-output.log || true
    echo "Waited $TIMEOUT s for cloud-init to finish."
    exit 1
  fi
  sleep 1
done
text=$(<"$result")
case ${text//[$' \n']/} in *'"errors":[]'*) exit 0 ;; esac
tail -n 12 /var/log/cloud-init-output.log || true
echo "cloud-init failed: ${text//$'\n'/}. If that does no harm, add cloud_init to skip_phases."
exit 1
"""


def cloud_init_script(timeout: int) -> Script:
    return Script("cloud_init", _WAIT, {"TIMEOUT": str(timeout), "UNIT": RUNCMD_UNIT})
