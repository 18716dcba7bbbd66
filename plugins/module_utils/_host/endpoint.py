"""Mapping the cluster's stable API name to its control planes, on each node."""

from __future__ import annotations

from collections.abc import Sequence

from .script import STATE, Script

# Go programs try each address of a name in turn, so several lines give failover. The file is written in place, as
# it may be a mount. The kubelet runs this at every start because cloud-init may rewrite /etc/hosts at boot.
_APPLY = f"""\
#!/bin/sh
set -e
hosts=$(grep -v '# machinist$' /etc/hosts || true; cat {STATE}/hosts)
[ "$hosts" = "$(cat /etc/hosts)" ] || printf '%s\\n' "$hosts" > /etc/hosts
"""

_BODY = """
chmod 755 /usr/local/sbin/machinist-hosts
/usr/local/sbin/machinist-hosts
# A reload is slow, and kubeadm does one before it first starts the kubelet.
if [[ $changed_files == *kubelet.service.d* ]] && [ -e /etc/kubernetes/kubelet.conf ]; then systemctl daemon-reload; fi
"""

UNDO_ENDPOINT = """
undo_endpoint() {
  [ -x /usr/local/sbin/machinist-hosts ] || return 0
  : > "$STATE/hosts"
  /usr/local/sbin/machinist-hosts
  rm -f /etc/systemd/system/kubelet.service.d/20-machinist-hosts.conf /usr/local/sbin/machinist-hosts
}
"""


def endpoint_script(name: str, addresses: Sequence[str]) -> Script:
    files = {
        f"{STATE}/hosts": "".join(f"{address} {name} # machinist\n" for address in addresses),
        "/usr/local/sbin/machinist-hosts": _APPLY,
        "/etc/systemd/system/kubelet.service.d/20-machinist-hosts.conf": (
            "[Service]\nExecStartPre=-/usr/local/sbin/machinist-hosts\n"
        ),
    }
    return Script("endpoint", _BODY, {"ADDRESSES": " ".join(addresses)}, files)
