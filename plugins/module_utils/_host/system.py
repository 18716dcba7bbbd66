"""The phase `host`: swap, kernel modules and settings, SELinux and the firewall."""

from __future__ import annotations

from .._model.spec import ClusterSpec
from .preparation import BASICS, PACKAGE_MANAGER
from .script import Script

MODULES = ("overlay", "br_netfilter")
SYSCTLS = ("net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables")
PORTS = ("6443/tcp", "2379-2380/tcp", "10250/tcp", "10256/tcp", "30000-32767/tcp", "30000-32767/udp")

_HOST = r"""
if [ -n "$SWAP_OFF" ]; then
  swap_line='^[[:space:]]*[^#[:space:]]+[[:space:]]+[^[:space:]]+[[:space:]]+swap([[:space:]]|$)'
  read_file /proc/swaps
  if [[ $content == */* ]] || grep -qsE "$swap_line" /etc/fstab; then
    # The mask also covers swap that fstab does not list, such as zram.
    systemctl -q mask swap.target
    [ ! -f /etc/fstab ] || sed -i -E --follow-symlinks "/$swap_line/s/^/# machinist: /" /etc/fstab
    swapoff -a
  fi
fi

set_file /etc/modules-load.d/machinist.conf "$MODULES" 644
for module in $MODULES; do
  [ -d "/sys/module/$module" ] || modprobe "$module" ||
    fail "The kernel module $module cannot be loaded. Install the modules of the running kernel, or reboot."
done
# Named to come after 99-sysctl.conf, where hardened images turn forwarding off.
set_file /etc/sysctl.d/99-zz-machinist.conf "$SYSCTLS" 644
has sysctl || install_packages procps
sysctl -q -p /etc/sysctl.d/99-zz-machinist.conf

if has getenforce; then
  if grep -qs '^SELINUX=enforcing' /etc/selinux/config; then
    sed -i --follow-symlinks 's/^SELINUX=enforcing/SELINUX=permissive/' /etc/selinux/config
  fi
  if [ "$(getenforce)" = Enforcing ]; then setenforce 0; fi
fi

# Both sets of rules are changed, because a reload would drop those that others made at run time.
if has firewall-cmd && firewall-cmd -q --state; then
  for scope in --permanent ""; do
    open=" $(firewall-cmd $scope --list-ports) "
    for port in $PORTS; do [[ $open == *" $port "* ]] || firewall-cmd -q $scope "--add-port=$port"; done
    trusted=" $(firewall-cmd $scope --zone=trusted --list-sources) "
    for range in $RANGES; do
      [[ $trusted == *" $range "* ]] || firewall-cmd -q $scope --zone=trusted "--add-source=$range"
    done
  done
fi
"""


def host_script(cluster: ClusterSpec) -> Script:
    variables = {
        "SWAP_OFF": "" if cluster.kubeadm.kubelet_configuration.get("failSwapOn") is False else "yes",
        "MODULES": "".join(f"{module}\n" for module in MODULES),
        "SYSCTLS": "".join(f"{name} = 1\n" for name in SYSCTLS),
        "PORTS": " ".join(PORTS),
        "RANGES": f"{cluster.network.pod_cidr} {cluster.network.service_cidr}",
    }
    return Script("host", BASICS + PACKAGE_MANAGER + _HOST, variables)
