"""Undoing what kubeadm and the pod network did to a machine."""

from __future__ import annotations

from .script import STATE, Script

# With no kubeconfig, kubeadm asks no API server, which may be gone. We remove etcd members ourselves.
UNDO_KUBEADM = r"""
undo_kubeadm() {
  if command -v kubeadm >/dev/null; then
    kubeadm reset --force --cleanup-tmp-dir --kubeconfig=/nonexistent --ignore-preflight-errors=all \
      --cri-socket=unix:///run/containerd/containerd.sock
  fi
  systemctl stop kubelet 2>/dev/null || true
  rm -rf /etc/kubernetes/manifests/* /etc/kubernetes/pki /etc/kubernetes/*.conf /var/lib/etcd/member
  if command -v ctr >/dev/null; then
    # kubeadm gives up on a container that is slow to stop; it would keep its ports.
    tasks=$(ctr -n k8s.io tasks list -q 2>/dev/null) || tasks=
    [ -z "$tasks" ] || ctr -n k8s.io tasks delete --force $tasks >/dev/null 2>&1 || true
  fi
}
"""

UNDO_NETWORK = r"""
undo_network() {
  systemctl disable --now machinist-network.service 2>/dev/null || true
  rm -f /etc/systemd/system/machinist-network.service /usr/local/sbin/machinist-network /etc/machinist-network
  rm -rf /etc/cni/net.d/* /var/lib/cni
  ip route flush proto 177 2>/dev/null || true
  for link in cni0 flannel.1 kube-ipvs0 vxlan.calico cilium_host cilium_net cilium_vxlan; do
    ip link delete "$link" 2>/dev/null || true
  done
  for family in iptables ip6tables; do
    rules=$("$family-save" 2>/dev/null) || continue
    [ -z "$rules" ] || grep -Ev 'KUBE-|CNI-|MACHINIST|FLANNEL|cali-|cali:|CILIUM' <<<"$rules" | "$family-restore"
  done
  for family in ip ip6; do nft delete table "$family" kube-proxy 2>/dev/null || true; done
}
"""

# The record goes last, so a reset that is cut off is repeated. A host that we never made a node is left as it is.
_RESET = r"""
[ -d "$STATE" ] || exit 0
exec 9>>"$STATE/lock"
flock -w 1800 9
grep -qsF -- "$CLAIM" "$STATE/machine.json" || exit 0
if [ -e "$STATE/intent" ]; then
  rm -f "$STATE/joined" "$STATE/phases/kubeadm" "$STATE/phases/network"
  undo_kubeadm
  undo_network
  rm -rf /run/cluster-api /etc/kubernetes/patches
fi
if [ -x /usr/local/sbin/machinist-hosts ]; then
  : > "$STATE/hosts"
  /usr/local/sbin/machinist-hosts
  rm -f /usr/local/sbin/machinist-hosts /etc/systemd/system/kubelet.service.d/20-machinist-hosts.conf
  systemctl daemon-reload
fi
rm -rf "$STATE"/{phases,logs,intent,hosts,format}
rm -f "$STATE/machine.json"
"""


def reset_script(uid: str) -> Script:
    """It does nothing on a host that has been claimed anew while it waited for the lock."""
    return Script("reset", UNDO_KUBEADM + UNDO_NETWORK + _RESET, {"STATE": STATE, "CLAIM": uid})
