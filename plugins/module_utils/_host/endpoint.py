"""Mapping the cluster's stable API name to its control planes, on each node."""

from __future__ import annotations

from collections.abc import Sequence

from .._model.values import API_PORT
from .script import STATE, Script

# Go programs try each address of a name in turn, so several lines give failover. The file is written in place, as
# it may be a mount. The kubelet runs this at every start because cloud-init may rewrite /etc/hosts at boot.
# A load balancer's name is looked up each time; if that fails, the lines stay.
_APPLY = f"""\
#!/bin/sh
set -e
ours() {{
  while read -r host name _; do
    case $host in
      *[a-z]*) getent ahostsv4 "$host" | sed -n "s/ .*STREAM.*/ $name # machinist/p" | sort -u | grep . || return ;;
      *) echo "$host $name # machinist" ;;
    esac
  done < {STATE}/hosts
}}
lines=$(ours)
hosts=$(grep -v '# machinist$' /etc/hosts || true; echo "$lines")
[ "$hosts" = "$(cat /etc/hosts)" ] || printf '%s\\n' "$hosts" > /etc/hosts
"""

_BODY = """
chmod 755 /usr/local/sbin/machinist-hosts
/usr/local/sbin/machinist-hosts
# A reload is slow, and kubeadm does one before it first starts the kubelet.
if [[ $changed_files == *kubelet.service.d* ]] && [ -e /etc/kubernetes/kubelet.conf ]; then systemctl daemon-reload; fi
"""

_ANSWERS = f"""
curl --silent --show-error --output /dev/null --noproxy '*' --max-time 20 \\
  --cacert /etc/kubernetes/pki/ca.crt --connect-to "kubernetes:443:$FRONT:{API_PORT}" https://kubernetes/version
"""

UNDO_ENDPOINT = """
undo_endpoint() {
  [ -x /usr/local/sbin/machinist-hosts ] || return 0
  : > "$STATE/hosts"
  /usr/local/sbin/machinist-hosts
  rm -f /etc/systemd/system/kubelet.service.d/20-machinist-hosts.conf /usr/local/sbin/machinist-hosts
}
"""


def front_script(host: str) -> Script:
    """It fails unless this cluster's API answers there."""
    return Script("front", _ANSWERS, {"FRONT": host}, writes=False)


def endpoint_script(name: str, addresses: Sequence[str]) -> Script:
    files = {
        f"{STATE}/hosts": "".join(f"{address} {name} # machinist\n" for address in addresses),
        "/usr/local/sbin/machinist-hosts": _APPLY,
        "/etc/systemd/system/kubelet.service.d/20-machinist-hosts.conf": (
            "[Service]\nExecStartPre=-/usr/local/sbin/machinist-hosts\n"
        ),
    }
    return Script("endpoint", _BODY, {"ADDRESSES": " ".join(addresses)}, files)
