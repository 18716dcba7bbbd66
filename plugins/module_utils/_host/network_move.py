"""Taking a running node off the built-in network."""

from __future__ import annotations

from .network import AGENT_FILES
from .script import STATE, Script

# Its routes stay behind those of the new network, as the way to nodes that have not moved yet.
_STAND_BACK = r"""
[ -f /etc/machinist-network ] || exit 0
sed -i '/^METRIC=/d' /etc/machinist-network
[ -z "$METRIC" ] || echo "METRIC=$METRIC" >> /etc/machinist-network
systemctl stop machinist-network.service
ip route flush proto 177
systemctl start --no-block machinist-network.service
"""

_SWITCH = r"""
has_another() {
  local file
  for file in /etc/cni/net.d/*.{conf,conflist,json}; do
    [[ -s $file && $file != *machinist* && $file != *podman* && $file != *nerdctl* ]] || continue
    grep -qsxF -- "$file" "$STATE/found/network" || return 0
  done
  return 1
}
until has_another; do
  if ((SECONDS > PATIENCE)); then
    echo "Waited $PATIENCE s for the new network's file in /etc/cni/net.d. See the pod of its DaemonSet on this node."
    exit 1
  fi
  sleep 2
done
# Cilium renames the files of others.
for file in /etc/cni/net.d/10-machinist.conflist*; do
  [ -f "$file" ] || continue
  ip link delete cni0 2> /dev/null || true
  rm -rf /run/cni-ipam/machinist "$file"
done
"""

_END = r"""
systemctl disable --now machinist-network.service 2> /dev/null || true
rm -rf /etc/systemd/system/machinist-network.service /usr/local/sbin/machinist-network /etc/machinist-network \
  /run/machinist-network "$STATE/phases/network"
ip route flush proto 177 2> /dev/null || true
ip link delete machinist0 2> /dev/null || true
for table in filter nat mangle; do
  rules=$(iptables -w -t $table -S)
  while read -ra words; do
    [[ ${words[0]} == -A && ${words[*]} =~ (--comment MACHINIST|-j MACHINIST-TUNNEL) ]] || continue
    iptables -w -t $table -D "${words[@]:1}"
  done <<< "$rules"
done
iptables -w -F MACHINIST-TUNNEL 2> /dev/null && iptables -w -X MACHINIST-TUNNEL || true
nft delete table inet kube-network-policies 2> /dev/null || true
"""


def stand_back_script(*, undo: bool = False) -> Script:
    return Script("stand_back", _STAND_BACK, {"METRIC": "" if undo else "2000"}, AGENT_FILES)


def switch_script(seconds: int) -> Script:
    """For a drained node. It changes nothing until the new network is there."""
    return Script("switch_network", _SWITCH, {"STATE": STATE, "PATIENCE": str(seconds)})


def end_script() -> Script:
    return Script("end_network", _END, {"STATE": STATE})
