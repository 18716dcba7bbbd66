"""Programs and systems of Debian's suites, made once by mmdebstrap in the user's cache.

`python -m tests.lab.debian` makes those of the quick tests ahead of them.
"""

import os
import shutil
import subprocess

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image.cache import build_once
from ansible_collections.machinist.k8s.plugins.module_utils._image.debian_root import (
    DPKG_OPTIONS,
    KEYRING,
    bootstrap_arguments,
)
from ansible_collections.machinist.k8s.plugins.module_utils._model.digest import digest

from tests.lab.binaries import FOLDER

CONTAINERD_SUITES = {"1.6": "bookworm", "1.7": "trixie", "2": "forky"}


def system(suite, variant, packages, *hooks, name="root"):
    """The folder `name`, or with a name that ends in .tar that archive. Hooks may leave more beside it, in $OUT."""
    if os.geteuid() or not shutil.which("mmdebstrap"):
        pytest.skip("Debian's systems are made with mmdebstrap, as root.")

    def fill(draft):
        command = ["mmdebstrap", "--quiet", "--mode=unshare", f"--variant={variant}", f"--keyring={KEYRING}"]
        command += [f"--include={packages}", *(f"--dpkgopt={option}" for option in DPKG_OPTIONS)]
        command += [f"--customize-hook={hook}" for hook in hooks]
        with bootstrap_arguments(suite, draft / name) as rest:
            subprocess.run([*command, *rest], env={**os.environ, "OUT": str(draft)}, check=True, timeout=1800)

    return build_once(FOLDER / f"{suite}-{digest((variant, packages, hooks))}", fill, Progress()) / name


def unpacked(suite, package):
    """It and what it depends on, not installed."""
    return system(suite, "extract", package)


def etcd_programs():
    """The folder with etcd 3.5 and its etcdutl, which conda-forge's 3.4 lacks."""
    return unpacked("trixie", "etcd-server,etcd-client") / "usr/bin"


def package_managers():
    """Debian 13 with both apt and dnf, and what makes signed RPM repositories."""
    return system("trixie", "apt", "dnf,rpm,createrepo-c,gpg,gpg-agent,curl,ca-certificates")


if __name__ == "__main__" and not os.geteuid():
    print(
        package_managers(),
        etcd_programs(),
        *(unpacked(suite, "containerd") for suite in CONTAINERD_SUITES.values()),
        sep="\n",
    )
