"""Debian 12 as a cloud image has it, and the servers from which it gets all that a node needs."""

import contextlib
import functools
import json
import subprocess
import tarfile
import threading
import urllib.request
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image import disk
from ansible_collections.machinist.k8s.plugins.module_utils._image.archives import File, write_tree
from ansible_collections.machinist.k8s.plugins.module_utils._image.cache import build_once
from ansible_collections.machinist.k8s.plugins.module_utils._image.guest_files import KUBELET_DROP_IN, KUBELET_UNIT
from ansible_collections.machinist.k8s.plugins.module_utils._image.hypervisor import kernel_tuning
from ansible_collections.machinist.k8s.plugins.module_utils._model.digest import digest

from tests.lab import debian
from tests.lab.apiserver import eventually
from tests.lab.repository import CNI_PLUGINS, apt_files, debian_package, sign
from tests.lab.subnet import CONTROLLER

SERVER = CONTROLLER.partition("/")[0]
PACKAGES = "systemd-sysv,systemd-resolved,udev,dbus,cloud-init,netplan.io,openssh-server,sudo,curl,ca-certificates"
PACKAGES += ",linux-image-cloud-amd64,grub-pc-bin,grub2-common,kmod,procps,iproute2"
HOOKS = (
    'chroot "$1" systemctl enable systemd-networkd',
    'chroot "$1" grub-mkimage -O i386-pc -p "(hd0,msdos1)/boot/grub" biosdisk part_msdos ext2 '
    'linux normal > "$OUT/core"',
    'cp "$1/usr/lib/grub/i386-pc/boot.img" "$OUT/mbr"',
    'rm -f "$1"/etc/ssh/ssh_host_* "$1/etc/resolv.conf"',
    'ln -s /run/systemd/resolve/stub-resolv.conf "$1/etc/resolv.conf"',
    # What it lacks goes to the test network's mirror of Debian.
    'mkdir "$OUT/debs"; chroot "$1" mkdir /debs; APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qqy --download-only '
    '-o "Dir::Cache::archives=$1/debs" install containerd iptables conntrack containernetworking-plugins; '
    'mv "$1"/debs/*.deb "$OUT/debs"; rm -r "$1/debs"',
)
FILES = {
    "/boot/grub/grub.cfg": "linux /vmlinuz root=LABEL=root console=ttyS0 quiet oops=panic panic=10"
    f"{kernel_tuning('tcg')}\ninitrd /initrd.img\nboot\n",
    "/etc/fstab": "LABEL=root / ext4 defaults 0 0\n",
    "/etc/hosts": "127.0.0.1 localhost\n",
    "/etc/machine-id": "",
    "/etc/apt/sources.list": f"deb [trusted=yes] http://{SERVER}/debian ./\n",
    "/etc/cloud/cloud.cfg.d/90-lab.cfg": "datasource_list: [NoCloud]\napt: {preserve_sources_list: true}\n"
    "manage_etc_hosts: localhost\nlocale: false\n",
}


def _system():
    return debian.system("bookworm", "minbase", PACKAGES, *HOOKS, name="root.tar")


def image():
    """A disk that a BIOS boots."""
    root = _system()

    def fill(draft):
        with (raw := draft / "disk.raw").open("wb") as file:
            file.write(root.with_name("mbr").read_bytes()[:440] + disk.partition_table()[440:])
            file.write(root.with_name("core").read_bytes())
            file.truncate(disk.DISK_MIB * disk.MIB)
        files = write_tree(draft / "files.tar", {path: File(text) for path, text in FILES.items()})
        place = (str(disk.ROOT_START_MIB * disk.MIB), f"{disk.DISK_MIB - disk.ROOT_START_MIB}M")
        subprocess.run(["sh", "-c", disk.MAKE_ROOT, "-", "mke2fs", "root", *place, root, files, raw], check=True)
        subprocess.run(["qemu-img", "convert", "-O", "qcow2", raw, draft / "disk.qcow2"], check=True)
        raw.unlink()

    return build_once(root.with_name(f"image-{digest(FILES)}"), fill, Progress()) / "disk.qcow2"


def registry_program():
    return debian.unpacked("bookworm", "docker-registry") / "usr/bin/docker-registry"


def publish_packages(folder, bundle, version):
    """Below `folder`: debian/, and the real programs of Kubernetes as pkgs.k8s.io lays them out."""
    debs = sorted(_system().with_name("debs").glob("*.deb"))
    (plugins,) = (deb for deb in debs if deb.name.startswith("containernetworking-plugins"))
    subprocess.run(["dpkg-deb", "--extract", plugins, folder / "plugins"], check=True)
    units = "usr/lib/systemd/system/kubelet.service"
    trees = {name: {f"usr/bin/{name}": bundle / "bin" / name} for name in ("kubeadm", "kubelet", "kubectl")}
    trees["kubelet"][units], trees["kubeadm"][f"{units}.d/10-kubeadm.conf"] = KUBELET_UNIT, KUBELET_DROP_IN
    trees["kubernetes-cni"] = {f"opt/cni/bin/{name}": folder / "plugins/usr/lib/cni" / name for name in CNI_PLUGINS}
    ours = apt_files([debian_package(folder, name, version, tree) for name, tree in trees.items()])
    ours["InRelease"], ours["Release.key"] = sign(ours.pop("Release").decode())
    for base, files in (("debian", apt_files(debs)), (f"core:/stable:/v{version.rpartition('.')[0]}/deb", ours)):
        for path, content in files.items():
            (folder / base / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / base / path).write_bytes(content)


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def servers(folder):
    """On the test network: `folder` on port 80, and a registry on 5000."""
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}}}
    (folder / "registry.yml").write_text(json.dumps({**config, "http": {"addr": f"{SERVER}:5000"}}))
    web = ThreadingHTTPServer((SERVER, 80), functools.partial(_Files, directory=folder))
    threading.Thread(target=web.serve_forever, daemon=True).start()
    with (folder / "registry.log").open("w") as log:
        registry = subprocess.Popen([registry_program(), "serve", folder / "registry.yml"], stdout=log, stderr=log)
    try:
        eventually(lambda: "listening on" in (folder / "registry.log").read_text(), "the registry")
        yield
    finally:
        registry.kill()
        registry.wait()
        web.shutdown()
        web.server_close()


def push(archive, reference):
    """An OCI archive, as NAME:TAG."""
    name, _, tag = reference.partition(":")
    base, opener = f"http://{SERVER}:5000/v2/{name}", urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(method, url, data=b"", kind="application/octet-stream"):
        with opener.open(urllib.request.Request(url, data, {"Content-Type": kind}, method=method)) as answer:
            return answer.headers["Location"]

    with tarfile.open(archive) as tar:
        blobs = {
            f"sha256:{Path(m.name).name}": tar.extractfile(m).read() for m in tar if m.isfile() and "blobs/" in m.name
        }
        manifest = json.load(tar.extractfile("index.json"))["manifests"][0]
    top = blobs.pop(manifest["digest"])
    for checksum, data in blobs.items():
        send("PUT", f"{send('POST', f'{base}/blobs/uploads/')}&digest={checksum}", data)
    send("PUT", f"{base}/manifests/{tag}", top, manifest["mediaType"])
