"""Real Kubernetes programs from conda-forge, installed once into the user's cache.

`python -m tests.lab.binaries` fetches them ahead of the tests.
"""

import asyncio
import functools
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._base.folders import cache_folder, locked
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.architectures import architecture_named
from ansible_collections.machinist.k8s.plugins.module_utils._image.binaries import _newest_packages, _unpack
from ansible_collections.machinist.k8s.plugins.module_utils._image.cache import build_once
from ansible_collections.machinist.k8s.plugins.module_utils._model.digest import digest

KUBERNETES_VERSION = "1.34.3"
PACKAGES = [
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-node =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    "etcd",
    "minio-server",
]
PROGRAMS = ["kube-apiserver", "kube-controller-manager", "kubectl", "kubeadm", "etcd", "etcdctl", "minio"]
OLDER_VERSIONS = ("1.31.4", "1.32.3", "1.33.4")
HELM_VERSIONS = ("3.19.0", "4.2.0")
INSTALL_SECONDS = 1200

# Fixed at import, because tests point XDG_CACHE_HOME at folders of their own.
FOLDER = cache_folder() / "lab"
PREFIX = FOLDER / f"programs-{digest(PACKAGES)}"
COMPLETE = PREFIX / ".complete"


def path(name):
    """Where the program `name` is. The first call may have to install it."""
    program = _prefix() / "bin" / name
    if not program.exists():
        raise FileNotFoundError(f"{program} is not among the lab's programs; remove {PREFIX} to install them again.")
    return program


def kubeadm(version):
    if version == KUBERNETES_VERSION:
        return path("kubeadm")
    return _unpacked("node", version) / "kubeadm"


def helm(version):
    return _unpacked("helm", version) / "helm"


def _unpacked(name, version):
    def fill(draft):
        architecture = architecture_named(platform.machine())
        (package,) = _newest_packages([f"kubernetes-{name} =={version}"], architecture, draft, Progress()).values()
        _unpack(package, draft, Progress())

    return build_once(FOLDER / f"{name}-{version}", fill, Progress())


@functools.cache
def _prefix():
    if not COMPLETE.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with locked(FOLDER, timeout=INSTALL_SECONDS, progress=Progress()):
            if not COMPLETE.exists():
                shutil.rmtree(PREFIX, ignore_errors=True)
                # A process of its own keeps rattler's native threads out of the tests.
                command = [sys.executable, "-c", f"from {__spec__.name} import _install; _install({str(PREFIX)!r})"]
                subprocess.run(command, cwd=Path(__file__).parents[2], timeout=INSTALL_SECONDS, check=False)
            if not COMPLETE.exists():
                raise RuntimeError(f"Could not install {', '.join(PACKAGES)} from conda-forge.")
    return PREFIX


def _install(prefix):
    import rattler

    async def solve_and_install():
        records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(solve_and_install())
    Path(prefix, COMPLETE.name).touch()


if __name__ == "__main__":
    for name in PROGRAMS:
        print(path(name))
    for older in OLDER_VERSIONS:
        print(kubeadm(older))
    for version in HELM_VERSIONS:
        print(helm(version))
