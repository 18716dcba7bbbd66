"""The Debian system that the images of all Kubernetes versions share.

Its folder holds root.tar, vmlinuz, initrd, and parts/ with the programs that container images are made of.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .._base.errors import MachinistError
from .._base.progress import Progress
from .apt_settings import acquire_settings, mirror_of
from .architectures import Architecture
from .cache import build_once, recipe_folder
from .programs import require_program, run_program

SUITE = "trixie"
MIRROR_VARIABLE = "MACHINIST_DEBIAN_MIRROR"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
SUBJECT = "Debian 13"

PACKAGES = (
    "systemd systemd-sysv systemd-resolved systemd-timesyncd libnss-myhostname udev dbus kmod procps "
    "initramfs-tools zstd grub2-common dosfstools e2fsprogs fdisk cloud-init cloud-guest-utils qemu-guest-agent "
    "openssh-server sudo python3 curl ca-certificates less netbase iproute2 iptables nftables ipset conntrack ethtool "
    "containerd runc containernetworking-plugins busybox-static etcd-server etcd-client"
)

# Unpacking these takes time and serves nobody on a node. Licences stay.
DPKG_OPTIONS = (
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
)

# For direct kernel boot. Debian's own initrd starts udev, which takes many seconds under emulation.
INITRD_INIT = """\
#!/bin/busybox sh
export PATH=/bin
busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do busybox insmod "$module"; done
tries=0
until root=$(busybox findfs LABEL=machinist-root); do
    tries=$((tries + 1))
    [ $tries -lt 600 ] || { echo "No disk is labelled machinist-root."; exit 1; }
    busybox sleep 0.1
done
busybox mount -t ext4 -o noatime "$root" /root
busybox mount -o move /dev /root/dev
exec busybox switch_root /root "${machinist_init:-/sbin/init}"
"""

# Runs inside the new system, and leaves in /out what the later steps need.
EXTRACT_PARTS = r"""
set -eu
mkdir -p /out/parts
libraries() { ldd "$@" 2>/dev/null | sed -n 's|^\t[^/]*\(/[^ ]*\) (0x.*|\1|p' | sort -u; }
pack() { name=$1; shift; tar -chf "/out/parts/$name.tar" -C / $(printf '%s\n' "$@" | sed 's|^/||'); }

libc=$(dirname "$(libraries /bin/true | grep /libc.so)")
pack libc $(libraries /bin/true) $libc/libpthread.so.0 $libc/libdl.so.2 $libc/libresolv.so.2 \
    /etc/ssl/certs/ca-certificates.crt
etcd=$(ls /usr/bin/etcd*)
pack etcd $etcd $(libraries $etcd | grep -v -e /libc.so -e /ld-linux || true)
tools="/usr/sbin/xtables-nft-multi /usr/sbin/nft /usr/sbin/ipset /usr/sbin/conntrack"
pack netfilter $tools /usr$libc/xtables /etc/protocols \
    $(libraries $tools /usr$libc/xtables/*.so | grep -v -e /libc.so -e /ld-linux)
cp /usr/bin/busybox /out/parts/busybox
busybox --list > /out/parts/busybox-applets
dpkg-query -W -f '${source:Upstream-Version}' etcd-server > /out/parts/etcd-version
dpkg --purge etcd-server etcd-client
rm -rf /var/lib/etcd

kernel=$(ls /usr/lib/modules)
cp "/boot/vmlinuz-$kernel" /out/vmlinuz
mkdir -p /tmp/initrd/bin /tmp/initrd/dev /tmp/initrd/proc /tmp/initrd/root /tmp/initrd/modules
cd /tmp/initrd
cp /usr/bin/busybox bin/
printf %s "$1" > init
chmod 755 init
number=10
for module in $(modprobe -S "$kernel" -a --show-depends virtio_pci virtio_blk crc32c_generic ext4 |
        awk '$1 == "insmod" && !seen[$2]++ {print $2}'); do
    number=$((number + 1))
    case $module in *.xz) busybox xzcat "$module" ;; *) cat "$module" ;; esac > "modules/$number.ko"
done
find . | busybox cpio -o -H newc > /out/initrd
cd /
rm -rf /tmp/initrd

python3 -m compileall -q -j 0 /usr/lib/python3* || true
rm -f /etc/ssh/ssh_host_* /var/lib/dbus/machine-id
"""


def ensure_debian_root(architecture: Architecture, progress: Progress) -> Path:
    folder = recipe_folder("debian", SUITE, architecture.name)
    return build_once(folder, lambda draft: _bootstrap(draft, architecture, progress), progress)


@contextlib.contextmanager
def bootstrap_arguments(suite: str, target: Path) -> Iterator[list[str]]:
    """The last ones of mmdebstrap. The controller's apt settings are in a file, and do not stay in the new system."""
    with tempfile.TemporaryDirectory() as scratch:
        settings, there = Path(scratch, "apt.conf"), "/etc/apt/apt.conf.d/90controller"
        settings.write_text(acquire_settings(), encoding="utf-8")
        hooks = [f"--setup-hook=upload {shlex.quote(str(settings))} {there}", f'--customize-hook=rm "$1{there}"']
        yield [*hooks, suite, str(target), *_sources(suite, Path(scratch, "release"))]


def _sources(suite: str, scratch: Path) -> list[str]:
    if mirror := os.environ.get(MIRROR_VARIABLE):
        return [f"deb {mirror} {suite} main"]
    return [
        f"deb {mirror_of(label, name, scratch) or f'http://deb.debian.org/{label.lower()}'} {name} main"
        for label, name in (("Debian", suite), ("Debian-Security", f"{suite}-security"))
    ]


def _bootstrap(draft: Path, architecture: Architecture, progress: Progress) -> None:
    if sys.platform != "linux":
        raise MachinistError(
            "The node image can be built on Linux only.",
            hint="Give the pool an `image`, or copy the cache folder from a Linux machine of the same architecture.",
        )
    mmdebstrap = require_program("mmdebstrap", debian="mmdebstrap uidmap debian-archive-keyring")
    packages = [*PACKAGES.split(), f"linux-image-cloud-{architecture.debian}", *architecture.grub_packages]
    progress.say(SUBJECT, "installing the base system, once for all Kubernetes versions")
    command = [
        mmdebstrap,
        "--mode=unshare",
        "--variant=minbase",
        f"--architectures={architecture.debian}",
        f"--include={','.join(packages)}",
        *([f"--keyring={KEYRING}"] if KEYRING.exists() else []),
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        f'--customize-hook=chroot "$1" sh -c {shlex.quote(EXTRACT_PARTS)} sh {shlex.quote(INITRD_INIT)}',
        f"--customize-hook=sync-out /out {shlex.quote(str(draft))}",
        '--customize-hook=rm -r "$1/out"',
    ]
    hint = f"Without root it needs uidmap and a range in /etc/subuid. {MIRROR_VARIABLE} names another mirror."
    with bootstrap_arguments(SUITE, draft / "root.tar") as rest:
        run_program(
            [*command, *rest], subject=SUBJECT, what="the installation", timeout=3600, progress=progress, hint=hint
        )
