"""What turns the Debian root into a node: its configuration, and the script of the one finishing boot."""

from __future__ import annotations

import json
from pathlib import Path

from .architectures import Architecture
from .archives import File, Folder, Link, Tree
from .binaries import NODE_PROGRAMS
from .bundle import PAUSE_IMAGES

ROOT_LABEL = "machinist-root"
FINISH_PATH = "/usr/share/machinist/finish"
FINISHED = "machinist: the image is finished"

# Cloud-init imports every listed module at each boot, so these are the ones in common use.
CLOUD_INIT = {
    "users": ["default"],
    "disable_root": True,
    "ssh_genkeytypes": ["ed25519"],
    "ssh_quiet_keygen": True,
    "cloud_init_modules": [
        *("bootcmd", "write_files", "growpart", "resizefs", "disk_setup", "mounts", "set_hostname"),
        *("update_hostname", "update_etc_hosts", "ca_certs", "users_groups", "ssh", "set_passwords"),
    ],
    "cloud_config_modules": ["ntp", "timezone", "runcmd"],
    "cloud_final_modules": [
        *("package_update_upgrade_install", "write_files_deferred", "scripts_vendor", "scripts_per_boot"),
        *("scripts_user", "final_message", "power_state_change"),
    ],
    "system_info": {
        "distro": "debian",
        "default_user": {
            "name": "debian",
            "lock_passwd": True,
            "sudo": ["ALL=(ALL) NOPASSWD:ALL"],
            "shell": "/bin/bash",
        },
        "network": {"renderers": ["networkd"], "activators": ["networkd"]},
        "ssh_svcname": "ssh",
    },
}

CONTAINERD = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE_IMAGES[0]}"

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"
  conf_dir = "/etc/cni/net.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""

KUBELET_UNIT = """\
[Unit]
Description=Kubernetes node agent
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""

KUBELET_DROP_IN = """\
[Unit]
# kubeadm writes this file before it starts the kubelet, which until then would only fail in a loop.
ConditionPathExists=/var/lib/kubelet/config.yaml

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"""

MASKED_UNITS = (
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "e2scrub_all.timer"),
    *("e2scrub_reap.service", "systemd-firstboot.service", "systemd-pstore.service", "getty-static.service"),
    *("getty@tty1.service", "sys-kernel-config.mount", "modprobe@drm.service", "modprobe@efi_pstore.service"),
    *("grub-common.service", "systemd-binfmt.service", "cloud-init-hotplugd.socket"),
)

# Process 1 of the finishing boot. The second disk holds the container images.
FINISH = f"""\
#!/bin/bash
export PATH=/usr/sbin:/usr/bin
trap 'sync; echo o > /proc/sysrq-trigger; sleep 60' EXIT
set -eu
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs run /run
mount -t tmpfs tmp /tmp
mount -t cgroup2 cgroup /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
mount -o ro /dev/vdb /mnt
modprobe -a overlay vfat
hostname localhost

install_boot_loader() {{
    if [ -d /usr/lib/grub/i386-pc ]; then grub-install --target=i386-pc /dev/vda; fi
    mkfs.vfat -n EFI /dev/vda2
    mkdir -p /boot/efi
    mount /dev/vda2 /boot/efi
    grub-install --target="$machinist_efi" --removable --no-nvram --no-uefi-secure-boot
    umount /boot/efi
}}
install_boot_loader &
boot_loader=$!

containerd --log-level error &
containerd=$!
until [ -S /run/containerd/containerd.sock ]; do kill -0 $containerd; sleep 0.2; done
ctr() {{ command ctr --connect-timeout 5m -n k8s.io "$@"; }}
for archive in /mnt/*.tar; do ctr images import "$archive"; done

version=$(grep -Po '"kubernetes_version": "\\K[^"]+' /usr/share/machinist/image.json)
pause=$(kubeadm config images list --kubernetes-version "$version" | grep /pause:)
if [ "$pause" != {PAUSE_IMAGES[0]} ]; then
    ctr images tag --force {PAUSE_IMAGES[0]} "$pause"
    sed -i "s|{PAUSE_IMAGES[0]}|$pause|" /etc/containerd/config.toml
fi
# With the disk nearly full the kubelet deletes unused images, and these cannot be pulled again.
for image in $(ctr images list -q | grep -v ^sha256:); do
    ctr images label "$image" io.cri-containerd.pinned=pinned > /dev/null
done
kill $containerd
wait $containerd || true
wait $boot_loader

cp -l /usr/lib/cni/* /opt/cni/bin/
systemctl enable systemd-networkd.service kubelet.service
/usr/lib/systemd/systemd-update-done
# Another shell takes over, because a deleted file that is still open keeps the file system from closing cleanly.
exec sh -c 'rm {FINISH_PATH} && mount -o remount,ro / && echo {FINISHED}; echo o > /proc/sysrq-trigger; sleep 60'
"""


def kernel_arguments(architecture: Architecture) -> str:
    """For every way of booting. The last two skip checks that fail or crawl under emulation."""
    return f"root=LABEL={ROOT_LABEL} rw console={architecture.console} quiet no_timer_check cryptomgr.notests"


def node_files(bundle: Path, architecture: Architecture) -> Tree:
    arguments = kernel_arguments(architecture)
    return {
        **{f"/usr/bin/{name}": File(bundle / "bin" / name, 0o755) for name in NODE_PROGRAMS},
        **{f"/etc/systemd/system/{unit}": Link("/dev/null") for unit in MASKED_UNITS},
        FINISH_PATH: File(FINISH, 0o755),
        "/usr/share/machinist/image.json": File(bundle / "image.json"),
        "/boot/grub/grub.cfg": File(
            f"search --label --set=root {ROOT_LABEL}\nlinux /vmlinuz {arguments}\ninitrd /initrd.img\nboot\n"
        ),
        "/etc/default/grub.d/machinist.cfg": File(f'GRUB_TIMEOUT=0\nGRUB_CMDLINE_LINUX="{arguments}"\n'),
        "/etc/fstab": File(f"LABEL={ROOT_LABEL} / ext4 noatime 0 0\n"),
        # Empty, not missing: systemd then makes an ID without also enabling every unit.
        "/etc/machine-id": File("", 0o444),
        "/etc/hostname": File("localhost\n"),
        "/etc/hosts": File("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n"),
        # The true servers, if any, and not the stub on loopback, which pods cannot use.
        "/etc/resolv.conf": Link("/run/systemd/resolve/resolv.conf"),
        "/etc/systemd/resolved.conf.d/machinist.conf": File("[Resolve]\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n"),
        # Routes to other nodes' pods are not networkd's, and must outlive its restarts.
        "/etc/systemd/networkd.conf.d/machinist.conf": File(
            "[Network]\nManageForeignRoutes=no\nManageForeignRoutingPolicyRules=no\n"
        ),
        "/etc/cloud/cloud.cfg": File(json.dumps(CLOUD_INIT, indent=2) + "\n"),
        "/etc/cloud/cloud.cfg.d/90_datasources.cfg": File("datasource_list: [NoCloud, ConfigDrive, None]\n"),
        "/etc/containerd/config.toml": File(CONTAINERD),
        "/etc/modules-load.d/kubernetes.conf": File("overlay\nbr_netfilter\n"),
        "/etc/sysctl.d/90-kubernetes.conf": File("net.ipv4.ip_forward = 1\n"),
        "/usr/lib/systemd/system/kubelet.service": File(KUBELET_UNIT),
        "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf": File(KUBELET_DROP_IN),
        "/etc/kubernetes/manifests": Folder(),
        "/etc/cni/net.d": Folder(),
        "/opt/cni/bin": Folder(),
    }
