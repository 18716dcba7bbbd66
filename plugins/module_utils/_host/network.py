"""The built-in pod network: a bridge on each node, and a route to every other node's pods.

Each node follows the list of Nodes itself, so adding one needs no login to the others.
"""

from __future__ import annotations

from .script import Script

_AGENT = r"""#!/bin/bash
set -uo pipefail
. /etc/machinist-network
export PATH="$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin"

rule() { # TABLE CHAIN RULE...
  local table=$1; shift
  set -- "$@" -m comment --comment MACHINIST
  iptables -w -t "$table" -C "$@" 2>/dev/null || iptables -w -t "$table" -A "$@"
}

configure_bridge() { # RANGE ADDRESS
  local link mtu
  link=$(ip -o -4 address show to "$2" | awk '{ print $2; exit }')
  mtu=$(cat "/sys/class/net/$link/mtu" 2>/dev/null) || mtu=1500
  mkdir -p /etc/cni/net.d
  # Written in place: containerd reloads on a write, and not on a file that is moved in.
  cat > /etc/cni/net.d/10-machinist.conflist <<EOF
{"cniVersion": "1.0.0", "name": "machinist", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": $mtu,
   "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "ranges": [[{"subnet": "$1"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
EOF
}

rule nat POSTROUTING -s "$POD_CIDR" ! -d "$POD_CIDR" -j MASQUERADE
rule filter FORWARD -s "$POD_CIDR" -j ACCEPT
rule filter FORWARD -d "$POD_CIDR" -j ACCEPT

declare -A known
fields='{.type} {.object.metadata.name} {.object.spec.podCIDR}'
fields+=' {.object.status.addresses[?(@.type=="InternalIP")].address}'
kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /run/machinist-network get nodes \
    --watch --output-watch-events -o "jsonpath=$fields{\"\n\"}" | while read -r event name range address _; do
  [[ $range == */* && -n $address ]] || continue
  if [ "$event" = DELETED ]; then
    ip route delete "$range" via "$address" proto 177 2>/dev/null
    unset 'known[$range]'
  elif [ "${known[$range]:-}" != "$name $address" ]; then
    if [ "$name" = "$NODE_NAME" ]; then
      ip route delete "$range" proto 177 2>/dev/null
      configure_bridge "$range" "$address"
    else
      ip route replace "$range" via "$address" proto 177 || { echo "$name is not on this node's subnet"; continue; }
    fi
    known[$range]="$name $address"
  fi
done
"""

_UNIT = """\
[Unit]
Description=Pod network of machinist.k8s
After=kubelet.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash /usr/local/sbin/machinist-network
Restart=always
RestartSec=5

[Install]
WantedBy=multi-user.target
"""

_BODY = """
# What `systemctl enable` does, without its slow reload of all units.
mkdir -p /etc/systemd/system/multi-user.target.wants
ln -sf /etc/systemd/system/machinist-network.service /etc/systemd/system/multi-user.target.wants/
systemctl restart --no-block machinist-network.service
"""


def network_script(node_name: str, pod_cidr: str) -> Script:
    files = {
        "/etc/machinist-network": f"NODE_NAME={node_name}\nPOD_CIDR={pod_cidr}\n",
        "/usr/local/sbin/machinist-network": _AGENT,
        "/etc/systemd/system/machinist-network.service": _UNIT,
    }
    return Script("network", _BODY, files=files)
