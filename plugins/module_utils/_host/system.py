"""The phase `host`: swap, kernel modules and settings, SELinux and the firewall."""

from __future__ import annotations

from ipaddress import IPv4Network

from .._model.pod_networks import CHARTS
from .._model.spec import ClusterSpec, PoolSpec
from .._model.values import API_PORT
from .network import TUNNEL_PORT
from .preparation import BASICS, PACKAGE_MANAGER
from .script import Script

MODULES = ("overlay", "br_netfilter")
SYSCTLS = ("net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables")
CONTROL_PLANE_PORTS = (f"{API_PORT}/tcp", "2379-2380/tcp")
PORTS = ("10250/tcp", "10256/tcp", "30000-32767/tcp", "30000-32767/udp")

_POD_POLICY = """\
<?xml version="1.0" encoding="utf-8"?>
<policy target="CONTINUE">
  <ingress-zone name="ANY"/>
  <egress-zone name="ANY"/>
  <rule family="ipv4"><destination address="{pod_range}"/><accept/></rule>
</policy>
"""

_FILES = """
SWAP_DROP_IN=/etc/systemd/system/kubelet.service.d/20-machinist-swap.conf
POD_POLICY_FILE=/etc/firewalld/policies/machinist-pods.xml
"""

_HOST = r"""
if [ -n "$SWAP_OFF" ]; then
  swap_line='^[[:space:]]*[^#[:space:]]+[[:space:]]+[^[:space:]]+[[:space:]]+swap([[:space:]]|$)'
  read_file /proc/swaps
  if [[ $content == */* ]] || grep -qsE "$swap_line" /etc/fstab; then
    # The mask also covers swap that fstab does not list, such as zram.
    [ ! -L /etc/systemd/system/swap.target ] || note_change swap.target masked
    note_change swap.target free
    while read -r device _; do [[ $device != /* ]] || note_change "swap:$device" on; done <<< "$content"
    systemctl -q mask swap.target
    # zram-tools and dphys-swapfile turn theirs on without that target.
    set_file $SWAP_DROP_IN $'[Service]\nExecStartPre=-swapoff -a\n' 644 units
    [ ! -f /etc/fstab ] || sed -i -E --follow-symlinks "/$swap_line/s/^/# machinist: /" /etc/fstab
    swapoff -a
  fi
fi

set_file /etc/modules-load.d/machinist.conf "$MODULES" 644
for module in $MODULES; do
  if [ -d "/sys/module/$module" ] || modprobe "$module"; then continue; fi
  # Cloud images of EL 10 lack this package. Without a version, dnf would install that of a newer kernel.
  [ "$family" = redhat ] && unattended dnf -y install "kernel-modules-extra-$(uname -r)" && modprobe "$module" ||
    fail "The kernel module $module cannot be loaded. Install the running kernel's modules, or update it and reboot."
done
# Named to come after 99-sysctl.conf, where hardened images turn forwarding off.
set_file /etc/sysctl.d/99-zz-machinist.conf "$SYSCTLS" 644
has sysctl || install_packages procps
while read -r name _; do
  read_file "/proc/sys/${name//.//}"
  [ "$content" != $'0\n' ] || note_change "sysctl:$name" 0
done <<< "$SYSCTLS"
sysctl -q -p /etc/sysctl.d/99-zz-machinist.conf

if [ "$SELINUX" = permissive ] && has getenforce; then
  if grep -qs '^SELINUX=enforcing' /etc/selinux/config; then
    note_change selinux-config enforcing
    sed -i --follow-symlinks 's/^SELINUX=enforcing/SELINUX=permissive/' /etc/selinux/config
  fi
  if [ "$(getenforce)" = Enforcing ]; then note_change selinux enforcing; setenforce 0; fi
fi

if grep -qsx ENABLED=yes /etc/ufw/ufw.conf; then
  warn "ufw is on, and we leave it to you. It must admit $PORTS from other nodes and from pods."
fi

firewall_rules() { firewall-cmd "$@" --list-all-zones | sed -e 's/ (.*)$//' -e '/interfaces:/d'; }
# Both sets of rules are changed, because a reload would drop those that others made at run time.
if has firewall-cmd && firewall-cmd -q --state; then
  # No zone's rule covers what is forwarded, such as another node's call to a pod, and a policy takes a reload.
  if [ -n "$POD_RANGE" ] && ! firewall-cmd -q --info-policy=machinist-pods &> /dev/null; then
    set_file $POD_POLICY_FILE "$POD_POLICY" 644
    if [ "$(firewall_rules)" = "$(firewall_rules --permanent)" ]; then
      firewall-cmd -q --reload
    else
      warn "firewalld has rules that are not permanent, so we did not reload it." \
        "Until you do, other nodes cannot reach its pods."
    fi
  fi
  for scope in --permanent ""; do
    open=" $(firewall-cmd $scope --list-ports) "
    for port in $PORTS; do
      [[ $open != *" $port "* ]] || continue
      note_change "firewall$scope:--remove-port=$port" ""
      firewall-cmd -q $scope "--add-port=$port"
    done
    if [[ -n $POD_RANGE && " $(firewall-cmd $scope --zone=trusted --list-sources) " != *" $POD_RANGE "* ]]; then
      note_change "firewall$scope:--remove-source=$POD_RANGE" --zone=trusted
      firewall-cmd -q $scope --zone=trusted "--add-source=$POD_RANGE"
    fi
  done
fi
"""

UNDO_HOST = (
    _FILES
    + r"""
undo_host() {
  local name value words
  if has_note swap.target || grep -qs '^# machinist: ' /etc/fstab; then
    grep -qsx 'swap.target masked' "$STATE/changes" || systemctl -q unmask swap.target
    [ ! -f /etc/fstab ] || sed -i --follow-symlinks 's/^# machinist: //' /etc/fstab
    notes swap | while read -r name _; do swapon "$name" 2>/dev/null || true; done
  fi
  rm -f /etc/modules-load.d/machinist.conf /etc/sysctl.d/99-zz-machinist.conf $SWAP_DROP_IN
  # Docker and Podman need forwarding too, and set it only when they start.
  if ! has dockerd && ! has podman; then
    notes sysctl | while read -r name value; do sysctl -q -e -w "$name=$value"; done
  fi
  if has_note selinux-config; then
    sed -i --follow-symlinks 's/^SELINUX=permissive/SELINUX=enforcing/' /etc/selinux/config
  fi
  if has_note selinux && [ "$(getenforce)" = Permissive ]; then setenforce 1; fi
  if has firewall-cmd && firewall-cmd -q --state; then
    notes firewall | while read -ra words; do firewall-cmd -q "${words[@]}"; done
    notes firewall--permanent | while read -ra words; do firewall-cmd -q --permanent "${words[@]}"; done
    # Without a zone the policy is idle until the next reload, which forgets it.
    firewall-cmd -q --policy=machinist-pods --remove-ingress-zone=ANY 2> /dev/null || true
  elif has firewall-offline-cmd; then
    notes firewall--permanent | while read -ra words; do firewall-offline-cmd -q "${words[@]}"; done
  fi
  rm -f $POD_POLICY_FILE
}
"""
)


def host_script(cluster: ClusterSpec, pool: PoolSpec, pod_range: IPv4Network | None) -> Script:
    cni = cluster.network.cni
    tunnel = CHARTS[cni].ports if cni in CHARTS else [f"{TUNNEL_PORT}/udp"] * (cni == "builtin")
    variables = {
        "SWAP_OFF": "" if cluster.kubelet_setting(pool, "failSwapOn") is False else "yes",
        "MODULES": "".join(f"{module}\n" for module in MODULES),
        "SYSCTLS": "".join(f"{name} = 1\n" for name in SYSCTLS),
        "SELINUX": pool.selinux,
        "PORTS": " ".join((*CONTROL_PLANE_PORTS * pool.is_control_plane, *PORTS, *tunnel)),
        "POD_RANGE": str(pod_range or ""),
        "POD_POLICY": _POD_POLICY.format(pod_range=pod_range),
    }
    return Script("host", BASICS + PACKAGE_MANAGER + _FILES + _HOST, variables)
