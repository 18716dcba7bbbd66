"""Undoing what kubeadm and the pod network did to a machine, and nothing that was there before."""

from __future__ import annotations

# Before kubeadm first runs. A given host's claim has noted the same, so this adds what has come since.
NOTE_NETWORK = r"""
note_network() {
  mkdir -p "$STATE/found"
  {
    printf '%s\n' /etc/cni/net.d/* /var/lib/cni/* /var/lib/cni/networks/* /sys/class/net/*
    iptables-save || true
    ip6tables-save || true
  } >> "$STATE/found/network" 2>/dev/null
}
"""

# With no kubeconfig, kubeadm asks no API server, which may be gone. We remove etcd members ourselves.
UNDO_KUBEADM = r"""
undo_kubeadm() {
  local skip=remove-etcd-member tasks vip=/etc/kubernetes/manifests/kube-vip.yaml
  local socket=unix:///run/containerd/containerd.sock
  [ ! -s "$STATE/cri-socket" ] || socket=$(<"$STATE/cri-socket")
  # That phase empties /var/lib/etcd on any machine, whosever it is.
  if [ -e /etc/kubernetes/manifests/etcd.yaml ]; then : > "$STATE/etcd-is-ours"; skip=; fi
  if [ -f $vip ]; then
    sed -n '/"name": "address"/{n;s/.*"value": "\([0-9.]*\)".*/\1/p}' $vip > "$STATE/virtual-address"
  fi
  if command -v kubeadm >/dev/null; then
    kubeadm reset --force --cleanup-tmp-dir --kubeconfig=/nonexistent --ignore-preflight-errors=all \
      --cri-socket="$socket" ${skip:+"--skip-phases=$skip"}
  fi
  systemctl stop kubelet 2>/dev/null || true
  if command -v ctr >/dev/null; then
    # kubeadm gives up on a container that is slow to stop; it would keep its ports.
    mapfile -t tasks < <(ctr -n k8s.io tasks list -q 2>/dev/null)
    [ -z "${tasks[*]}" ] || ctr -n k8s.io tasks delete --force "${tasks[@]}" >/dev/null 2>&1 || true
  fi
  rm -rf /etc/kubernetes/{manifests/*,pki,tmp}
  rm -f /etc/kubernetes/{admin,super-admin,kubelet,bootstrap-kubelet,controller-manager,scheduler}.conf
  if [ -e "$STATE/etcd-is-ours" ]; then rm -rf /var/lib/etcd/member; rm "$STATE/etcd-is-ours"; fi
  # kube-vip is killed before it can give its address up.
  if [ -s "$STATE/virtual-address" ]; then ip -4 address flush to "$(< "$STATE/virtual-address")/32"; fi
  rm -f "$STATE/virtual-address"
  put_back_files
}
put_back_files() {
  local name
  for name in etc/kubernetes var/lib/kubelet; do
    if [ -d "$STATE/found/$name" ]; then cp -au "$STATE/found/$name" "/${name%/*}/"; fi
  done
}
"""

# From iptables-save to what iptables-restore --noflush needs to take out the chains of Kubernetes and of common pod
# networks, and the rules that lead to them. Plain POSIX, for mawk.
_OUR_RULES = r"""
BEGIN {
  while ((getline line < ENVIRON["FOUND"]) > 0) { split(line, word, " "); before[line]; before[word[1]] }
  chains = "^(KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|NODE-PORT|POSTROUTING|MARK-MASQ|MARK-DROP|FORWARD|FIREWALL"
  chains = chains "|LOAD-BALANCER|SOURCE-RANGES-FIREWALL|KUBELET-CANARY|PROXY-(CANARY|FIREWALL)|IPVS-(OUT-)?FILTER)$"
  chains = chains "|KUBE-IPTABLES-HINT$|KUBE-(SVC|SVL|SEP|EXT|FW|XLB)-[A-Z0-9]+$"
  chains = chains "|CNI-(HOSTPORT|DN)-|MACHINIST-|FLANNEL-|cali-|(OLD_)?CILIUM_)"
}
/^\*/ { split("", gone); flush = remove = ""; print }
/^:/ && substr($1, 2) ~ chains && !($1 in before) {
  name = substr($1, 2); gone[name]; flush = flush "-F " name "\n"; remove = remove "-X " name "\n"
}
/^-A/ && !($2 in gone) {
  ours = /--comment "?(MACHINIST|cali:|flanneld )/ && !($0 in before)
  for (i = 3; i < NF; i++) if (($i == "-j" || $i == "-g") && ($(i + 1) in gone)) ours = 1
  if (ours) print "-D" substr($0, 3)
}
/^COMMIT/ { printf "%s%s", flush, remove; print }
"""

UNDO_NETWORK = rf"""
was_found() {{ grep -qsxF -- "$1" "$STATE/found/network"; }}
undo_network() {{
  local path link family rules
  systemctl disable --now machinist-network.service 2>/dev/null || true
  rm -rf /etc/systemd/system/machinist-network.service /usr/local/sbin/machinist-network /etc/machinist-network \
    /etc/cni/net.d/10-machinist.conflist /run/machinist-network /run/cni-ipam
  for path in /etc/cni/net.d/* /var/lib/cni/networks/* /var/lib/cni/*; do
    case $path in
      *podman* | *nerdctl*) ;;
      /var/lib/cni/networks | /var/lib/cni/results) was_found "$path" || rmdir "$path" 2>/dev/null || true ;;
      *) was_found "$path" || rm -rf "$path" ;;
    esac
  done
  ip route flush proto 177 2>/dev/null || true
  for link in cni0 machinist0 flannel.1 kube-ipvs0 vxlan.calico cilium_host cilium_net cilium_vxlan; do
    was_found "/sys/class/net/$link" || ip link delete "$link" 2>/dev/null || true
  done
  for family in iptables ip6tables; do
    rules=$("$family-save" 2>/dev/null) || continue
    [ -z "$rules" ] || FOUND=$STATE/found/network awk '{_OUR_RULES}' <<<"$rules" | "$family-restore" --noflush
  done
  for family in ip ip6; do nft delete table "$family" kube-proxy 2>/dev/null || true; done
  nft delete table inet kube-network-policies 2>/dev/null || true
}}
"""
