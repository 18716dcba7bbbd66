"""Everything of one Kubernetes version that a node needs: programs, container images, and a description."""

from __future__ import annotations

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base.progress import Progress
from .architectures import Architecture
from .archives import File, Folder, Link, Tree, write_container_image, write_tree
from .binaries import NODE_PROGRAMS, gather_programs
from .debian_root import ensure_debian_root

REGISTRY = "registry.k8s.io"
# What kubeadm 1.31 and later ask for. One image has all these names, so an upgrade never loses its sandbox image.
PAUSE_IMAGES = tuple(f"{REGISTRY}/pause:{tag}" for tag in ("3.10", "3.10.1", "3.10.2"))
BUSYBOX_IMAGE = "localhost/machinist/busybox:1"
IPTABLES_COMMANDS = [f"{name}{suffix}" for name in ("iptables", "ip6tables") for suffix in ("", "-save", "-restore")]

# Reads resolv.conf, then a Corefile, and prints the Corefile without what would stop CoreDNS from starting:
# the cache's `disable`, which came in 1.10, and forwarding to a resolv.conf that names no server.
COREFILE_FILTER = r"""
FILENAME == ARGV[1] { if ($1 == "nameserver") upstream = 1; next }
$1 == "forward" && $3 == "/etc/resolv.conf" && !upstream { dropping = 1 }
dropping { depth += gsub(/[{]/, "") - gsub(/[}]/, ""); dropping = depth > 0; next }
$1 == "disable" && ($2 == "success" || $2 == "denial") { next }
{ print }
"""

COREDNS_ENTRY_POINT = """\
#!/bin/busybox sh
[ "$1" = -conf ] || exec /usr/local/bin/coredns "$@"
corefile=$2
shift 2
filter() {
    busybox awk -f /etc/corefile.awk /etc/resolv.conf "$corefile" > /dev/shm/Corefile.new &&
        busybox mv /dev/shm/Corefile.new /dev/shm/Corefile
}
filter || exit
# The reload plugin watches the copy, so the copy must follow the ConfigMap.
while busybox sleep 20; do filter; done &
exec /usr/local/bin/coredns -conf /dev/shm/Corefile "$@"
"""


@dataclass(frozen=True)
class ContainerImage:
    """`parts` are layers that the Debian root provides; `tree` is the layer above them."""

    names: tuple[str, ...]
    parts: tuple[str, ...]
    tree: Tree
    config: dict[str, Any] = field(default_factory=dict)


def fill_bundle(draft: Path, version: str, architecture: Architecture, progress: Progress) -> None:
    with tempfile.TemporaryDirectory(dir=draft) as scratch:
        programs = Path(scratch)
        coredns_tag = "v" + gather_programs(version, architecture, programs, progress)
        parts = ensure_debian_root(architecture, progress) / "parts"
        etcd_tag = (parts / "etcd-version").read_text().strip() + "-0"
        progress.say(f"Kubernetes {version}", "making the container images")
        (draft / "images").mkdir()
        for name, image in _container_images(version, etcd_tag, coredns_tag, programs, parts).items():
            layers = [*(parts / f"{part}.tar" for part in image.parts), write_tree(programs / "layer.tar", image.tree)]
            write_container_image(draft / f"images/{name}.tar", image.names, layers, image.config, architecture.debian)
        (draft / "bin").mkdir()
        for name in NODE_PROGRAMS:
            (programs / name).replace(draft / "bin" / name).chmod(0o755)
    description = {
        "format": 1,
        "kubernetes_version": version,
        "cluster_configuration": {"etcd": {"local": {"imageTag": etcd_tag}}, "dns": {"imageTag": coredns_tag}},
        # kubeadm judges its own Corefile by the rules of our older CoreDNS.
        "ignore_preflight_errors": ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"],
    }
    (draft / "image.json").write_text(json.dumps(description) + "\n")


def _container_images(
    version: str, etcd_tag: str, coredns_tag: str, programs: Path, parts: Path
) -> dict[str, ContainerImage]:
    temporary: Tree = {"/tmp": Folder(0o1777)}
    busybox: Tree = {"/bin/busybox": File(parts / "busybox", 0o755)}
    applets = set((parts / "busybox-applets").read_text().split()) - {"busybox"}

    def kubernetes(name: str, tree: Tree, *more_parts: str) -> ContainerImage:
        program = {f"/usr/local/bin/{name}": File(programs / name, 0o755)}
        return ContainerImage((f"{REGISTRY}/{name}:v{version}",), ("libc", *more_parts), {**tree, **program})

    iptables = {f"/usr/sbin/{name}": Link("xtables-nft-multi") for name in IPTABLES_COMMANDS}
    return {
        **{
            name: kubernetes(name, temporary)
            for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
        },
        "kube-proxy": kubernetes(
            "kube-proxy", {**temporary, **busybox, **iptables, "/bin/sh": Link("busybox")}, "netfilter"
        ),
        "etcd": ContainerImage((f"{REGISTRY}/etcd:{etcd_tag}",), ("libc", "etcd"), temporary),
        "pause": ContainerImage(
            PAUSE_IMAGES, (), busybox, {"Entrypoint": ["/bin/busybox", "sleep", "2147483647"], "User": "65535:65535"}
        ),
        "coredns": ContainerImage(
            (f"{REGISTRY}/coredns/coredns:{coredns_tag}",),
            ("libc",),
            {
                "/coredns": File(COREDNS_ENTRY_POINT, 0o755),
                "/etc/corefile.awk": File(COREFILE_FILTER),
                # Under no_new_privs a capability that the shell lost cannot come back, so both carry it.
                "/bin/busybox": File(parts / "busybox", 0o755, binds_low_ports=True),
                "/usr/local/bin/coredns": File(programs / "coredns", 0o755, binds_low_ports=True),
            },
            {"Entrypoint": ["/coredns"], "User": "65532:65532"},
        ),
        "busybox": ContainerImage(
            (BUSYBOX_IMAGE,),
            (),
            {
                **temporary,
                **busybox,
                **{f"/bin/{name}": Link("busybox") for name in applets},
                "/etc/passwd": File("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"),
            },
            {"Cmd": ["sh"]},
        ),
    }
