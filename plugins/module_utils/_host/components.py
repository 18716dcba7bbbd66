"""Bash functions that restart what runs on a node, and wait until it is healthy. They need NODE and PATIENCE."""

from __future__ import annotations

from .._model.values import API_PORT

CONTAINERS = r"""
K=/etc/kubernetes KUBELET_PEM=/var/lib/kubelet/pki/kubelet-client-current.pem
COMPONENTS="etcd kube-apiserver kube-controller-manager kube-scheduler kube-vip"
containers() { # NAME
  ctr -n k8s.io containers list -q \
    "labels.\"io.kubernetes.pod.name\"==\"$1-$NODE\",labels.\"io.kubernetes.container.name\"==\"$1\",labels.\"io.kubernetes.pod.namespace\"==kube-system"
}
running_among() { # IDS
  local id
  for id in $(ctr -n k8s.io tasks list | sed -n 's/ .* RUNNING *$//p'); do [[ $1 != *"$id"* ]] || echo "$id"; done
}
# The kubelet starts others. Unlike a manifest that is moved, they cannot stay away.
stop_containers() { # IDS
  local left id signal started=$SECONDS
  while left=$(running_among "$1"); [ -n "$left" ]; do
    ((SECONDS < started + PATIENCE)) || fail "Waited $PATIENCE s for the containers $left to stop."
    # An API server waits a minute for its watches, and for good without etcd.
    if ((SECONDS < started + 20)); then signal=TERM; else signal=KILL; fi
    for id in $left; do ctr -n k8s.io tasks kill --signal SIG$signal "$id" || true; done
    sleep 5
  done
}
"""

HEALTH = rf"""
ask() {{ curl --silent --fail --noproxy '*' --connect-timeout 5 --max-time 30 "$@"; }}
ask_api() {{ # PATH OPTION...
  ask --cacert $K/pki/ca.crt --connect-to kubernetes:443:127.0.0.1:{API_PORT} "${{@:2}}" "https://kubernetes$1"
}}
flag_of() {{ sed -n "s/^ *- --$2=//p" "$K/manifests/$1.yaml" | tail -n 1 | grep . || echo "$3"; }} # NAME FLAG DEFAULT
answers() {{ # NAME
  local port=10257 address
  case $1 in
    etcd) ask --cacert $K/pki/etcd/ca.crt --cert $K/pki/etcd/healthcheck-client.crt \
      --key $K/pki/etcd/healthcheck-client.key https://127.0.0.1:2379/health ;;
    kube-apiserver)
      ask_api /readyz --cert $K/pki/apiserver-kubelet-client.crt --key $K/pki/apiserver-kubelet-client.key ;;
    kube-vip) [ -n "$(running_among "$(containers kube-vip)")" ] ;;
    *) [ "$1" != kube-scheduler ] || port=10259
      address=$(flag_of "$1" bind-address 127.0.0.1)
      [[ $address != 0.0.0.0 && $address != :: ]] || address=127.0.0.1
      ask --insecure "https://$address:$(flag_of "$1" secure-port $port)/healthz" ;;
  esac > /dev/null
}}
last_words() {{ # NAME; of its latest container that has said anything
  local file latest=''
  for file in /var/log/pods/kube-system_"$1-$NODE"_*/"$1"/*.log; do
    if [ -s "$file" ] && [[ -z $latest || $file -nt $latest ]]; then latest=$file; fi
  done
  if [ -n "$latest" ] && [[ -z ${{UNDO:-}} || $latest -nt $UNDO/begun ]]; then
    grep -v '^[^ ]* [a-z]* . *$' "$latest" | tail -n 12 | cut -d ' ' -f 4- | cut -c 1-400
  fi
  journalctl -u kubelet -n 200 -o cat 2> /dev/null | grep '^E' | grep -F "$1" | tail -n 2 | cut -c 1-400 || true
}}
# Right after a change the old process still answers, and a new one may answer before it fails.
# Each start leaves a log, and counting those costs a busy machine nothing.
await_component() {{ # NAME OLD_IDS [MOST_STARTS]
  local started=$SECONDS good=0 starts=0 last_start=$SECONDS old=$2 file logs
  logs=$(echo /var/log/pods/kube-system_"$1-$NODE"_*/"$1"/*.log)
  echo "Waiting for $1."
  while true; do
    [ -z "$old" ] || old=$(running_among "$old")
    if [ -z "$old" ] && answers "$1"; then good=$((good + 1)); else good=0; fi
    ((good < 3)) || return 0
    for file in /var/log/pods/kube-system_"$1-$NODE"_*/"$1"/*.log; do
      [[ $logs != *"$file"* ]] || continue
      # One that ran for a while may only have been short of processor time, and has until the deadline.
      ((SECONDS < last_start + 75)) || starts=0
      logs+=" $file" starts=$((starts + 1)) last_start=$SECONDS
    done
    if ((good == 0)); then
      ((starts <= ${{3:-1000}})) || fail "$1 keeps failing. Its last words:"$'\n'"$(last_words "$1")"
      ((SECONDS < started + PATIENCE)) || fail "Waited $PATIENCE s for $1. Its last words:"$'\n'"$(last_words "$1")"
    fi
    sleep 4
  done
}}
lease() {{
  local server
  server=$(sed -n 's/^ *server: //p' $K/kubelet.conf 2> /dev/null) || return
  ask --cacert $K/pki/ca.crt --cert $KUBELET_PEM \
    "$server/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/$NODE" |
    grep -o '"renewTime": *"[^"]*"'
}}
kubelet_answers() {{
  local port
  port=$(sed -n 's/^healthzPort: //p' /var/lib/kubelet/config.yaml 2> /dev/null || true)
  systemctl -q is-active kubelet && {{ [ "${{port:-0}}" = 0 ] || ask "http://127.0.0.1:$port/healthz" > /dev/null; }}
}}
# With HAD_LEASE it could reach the API before, and must do so again.
await_kubelet() {{
  local started=$SECONDS first now crashes
  echo "Waiting for the kubelet."
  first=$(lease || true) crashes=$(systemctl show -p NRestarts --value kubelet)
  until kubelet_answers && {{ [ -z "${{HAD_LEASE:-}}" ] || {{ now=$(lease) && [ "$now" != "$first" ]; }}; }}; do
    if ((SECONDS > started + PATIENCE || $(systemctl show -p NRestarts --value kubelet) > crashes + 1)); then
      fail "The kubelet is not healthy, or does not reach the API. Its last words:"$'\n'"$(
        journalctl _SYSTEMD_UNIT=kubelet.service -n 10 -o cat | cut -c 1-400)"
    fi
    sleep 2
  done
}}
require_containerd() {{
  local plugins
  has ctr || return 0
  plugins=$(ctr --connect-timeout 2m plugins ls) && ! grep -qE '(cri\.v1|grpc\.v1 +cri) .* error *$' <<< "$plugins" ||
    fail "containerd does not serve the kubelet. Its last words:"$'\n'"$(
      journalctl -u containerd -n 100 -o cat | grep -v level=info | tail -n 10 | cut -c 1-400)"
}}
"""
