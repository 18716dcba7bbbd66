"""The built-in pod network: a bridge on each node, and a route to every other node's pods.

Each node follows the list of Nodes itself, so adding one needs no login to the others.
"""

from __future__ import annotations

from .script import Script

TUNNEL_PORT = 4177  # Not VXLAN's usual ones, which another overlay on the host may have.
TUNNEL_LINK = "machinist0"
RULES_SECONDS = 30

# A change that running nodes need goes with a new NETWORK_REVISION.
_AGENT = r"""#!/bin/bash
set -uo pipefail
. /etc/machinist-network
export PATH="$PATH:/usr/local/bin:/usr/local/sbin:/usr/sbin:/sbin"
tunnel=$TUNNEL_LINK own_range='' own_address='' mtu=1500 routes_due=0 rules_due=0
declare -A peers=() far=() # By pod range: the address of each other node, and of those that are not on our subnet.

rule() { # TABLE CHAIN RULE...; last, but before a rule that turns away all that is left
  local table=$1 chain=$2 line number=0
  set -- "${@:3}" -m comment --comment MACHINIST
  if iptables -w -t "$table" -C "$chain" "$@" 2>/dev/null; then return; fi
  while read -r line; do
    [[ $line == -A* ]] || continue
    [[ ! $line =~ ^-A\ $chain\ -j\ (REJECT|DROP) ]] || break
    number=$((number + 1))
  done < <(iptables -w -t "$table" -S "$chain")
  iptables -w -t "$table" -I "$chain" $((number + 1)) "$@"
}

set_rules() {
  rule nat POSTROUTING -s "$POD_CIDR" ! -d "$POD_CIDR" -j MASQUERADE
  rule filter FORWARD -s "$POD_CIDR" -j ACCEPT
  rule filter FORWARD -d "$POD_CIDR" -j ACCEPT
  [ -d /sys/class/net/$tunnel ] || return 0
  admit_peers
  rule mangle FORWARD -o $tunnel -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --clamp-mss-to-pmtu
}

# VXLAN has no login, so only nodes may send to its port.
admit_peers() {
  local address guard=(INPUT -p udp --dport "$TUNNEL_PORT" -j MACHINIST-TUNNEL)
  {
    printf '%s\n' '*filter' ':MACHINIST-TUNNEL - [0:0]'
    for address in "${far[@]}"; do echo "-A MACHINIST-TUNNEL -s $address -j ACCEPT"; done
    printf '%s\n' '-A MACHINIST-TUNNEL -j DROP' COMMIT
  } | iptables-restore -w --noflush
  iptables -w -C "${guard[@]}" 2>/dev/null || iptables -w -I "${guard[@]}"
}

configure_bridge() {
  local link
  read -r _ link _ < <(ip -o -4 address show to "$own_address")
  # In a routed fabric the address is on lo, whose MTU no bridge can have.
  if [ "$link" = lo ] && [[ $(ip -o -4 route show default) =~ dev\ ([^[:space:]]+) ]]; then link=${BASH_REMATCH[1]}; fi
  [ "$link" != lo ] && mtu=$(cat "/sys/class/net/$link/mtu" 2>/dev/null) || mtu=1500
  mkdir -p /etc/cni/net.d
  # Written in place: containerd reloads on a write, and not on a file that is moved in.
  cat > /etc/cni/net.d/10-machinist.conflist <<EOF
{"cniVersion": "1.0.0", "name": "machinist", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": $mtu,
   "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "ranges": [[{"subnet": "$own_range"}]]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
EOF
}

# A node's end of the tunnel follows from its pod range, so that nodes have nothing to tell each other.
end_of() { # RANGE; sets `end` and `mac`
  local parts
  end=${1%/*}
  IFS=. read -ra parts <<< "$end"
  printf -v mac '02:b1:%02x:%02x:%02x:%02x' "${parts[@]}"
}

open_tunnel() {
  local end mac
  end_of "$own_range"
  if [ ! -d /sys/class/net/$tunnel ]; then
    admit_peers || return
    ip link add $tunnel address "$mac" mtu $((mtu - 50)) \
      type vxlan id 177 dstport "$TUNNEL_PORT" local "$own_address" nolearning || return
  fi
  ip address replace "$end/32" dev $tunnel && ip link set $tunnel up
}

route_to() { # RANGE
  local end mac address=${peers[$1]}
  if [ -z "$ALWAYS_TUNNEL" ] && ip route replace "$1" via "$address" proto 177 metric "${METRIC:-0}" 2>/dev/null; then
    unset 'far[$1]'
    return
  fi
  far[$1]=$address rules_due=0
  [ -n "$own_range" ] && open_tunnel || return 0
  end_of "$1"
  ip neighbour replace "$end" lladdr "$mac" dev $tunnel nud permanent
  bridge fdb replace "$mac" dev $tunnel dst "$address" self permanent
  ip route replace "$1" via "$end" dev $tunnel onlink proto 177 metric "${METRIC:-0}"
}

forget() { # RANGE
  [ -z "${far[$1]:-}" ] || rules_due=0
  unset 'peers[$1]' 'far[$1]'
  ip route delete "$1" proto 177 2>/dev/null
}

take() { # EVENT NAME RANGE ADDRESS
  local range=${3:-} address=${4:-}
  [[ $range =~ ^[0-9.]+/[0-9]+$ && $address =~ ^[0-9.]+$ ]] || return 0
  if [ "$2" != "$NODE_NAME" ]; then
    if [ "$1" = DELETED ]; then
      [ "${peers[$range]:-}" != "$address" ] || forget "$range"
    elif [ "${peers[$range]:-}" != "$address" ]; then
      peers[$range]=$address
      route_to "$range"
    fi
  elif [ "$1" != DELETED ] && [ "$own_range $own_address" != "$range $address" ]; then
    if [ -n "$own_range" ]; then ip link delete $tunnel 2>/dev/null; fi
    own_range=$range own_address=$address routes_due=0
    forget "$range"
    # A route from before the start would hide that these still lack their tunnel.
    for range in "${!far[@]}"; do route_to "$range"; done
    [ -n "${METRIC:-}" ] || configure_bridge # With a METRIC, the node is moving to another network.
  fi
}

# networkd removes routes that it did not make when it restarts, and a firewall's reload removes rules.
mend() {
  local routes range
  if ((SECONDS >= routes_due)); then
    routes=$'\n'$(ip -4 route show proto 177)
    for range in "${!peers[@]}"; do [[ $routes == *$'\n'"$range "* ]] || route_to "$range"; done
    routes_due=$((SECONDS + 5))
  fi
  if ((SECONDS >= rules_due)); then set_rules; rules_due=$((SECONDS + RULES_SECONDS)); fi
}

follow() {
  local line='' part status words
  while true; do
    IFS= read -r -t 5 part
    status=$? line+=$part
    if ((status == 0)); then
      read -ra words <<< "$line"
      take "${words[@]}"
      line=
    elif ((status <= 128)); then
      return
    fi
    # Not in the middle of a burst of events, unless it has no end.
    if ! read -r -t 0 || ((SECONDS > routes_due + 5)); then mend; fi
  done
}

fields='{.type} {.object.metadata.name} {.object.spec.podCIDR}'
fields+=' {.object.status.addresses[?(@.type=="InternalIP")].address}'
while true; do
  mend
  follow < <(kubectl --kubeconfig /etc/kubernetes/kubelet.conf --cache-dir /run/machinist-network get nodes \
    --watch --output-watch-events -o "jsonpath=$fields{\"\n\"}")
  sleep 5
done
"""

AGENT_FILES = {"/usr/local/sbin/machinist-network": _AGENT}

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


def network_script(node_name: str, pod_cidr: str, *, tunnel: bool = False) -> Script:
    settings = {
        "NODE_NAME": node_name,
        "POD_CIDR": pod_cidr,
        "ALWAYS_TUNNEL": "yes" * tunnel,
        "TUNNEL_LINK": TUNNEL_LINK,
        "TUNNEL_PORT": TUNNEL_PORT,
        "RULES_SECONDS": RULES_SECONDS,
    }
    files = {
        "/etc/machinist-network": "".join(f"{name}={value}\n" for name, value in settings.items()),
        **AGENT_FILES,
        "/etc/systemd/system/machinist-network.service": _UNIT,
    }
    return Script("network", _BODY, files=files)
