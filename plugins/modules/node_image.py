#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_image
short_description: Build a bootable Kubernetes node image that needs no network
version_added: 0.1.0
author: The machinist.k8s contributors
description:
  - Builds a Debian 13 disk with cloud-init, containerd, kubeadm and every container image of a cluster,
    and keeps it in C($XDG_CACHE_HOME/machinist). What is already there is never built again or changed.
  - The build downloads from Debian and conda-forge, or from C(dl.k8s.io) for a version that conda-forge lacks.
    The environment variables E(MACHINIST_DEBIAN_MIRROR), E(MACHINIST_CONDA_CHANNEL) and
    E(MACHINIST_KUBERNETES_MIRROR) name mirrors.
requirements:
  - Linux, with mmdebstrap, uidmap, e2fsprogs and QEMU
  - py-rattler
attributes:
  check_mode:
    description: Reports what would be built, and needs none of the requirements.
    support: full
  diff_mode:
    description: Lists the versions that the cache holds, before and after.
    support: full
options:
  kubernetes_version:
    description: A full version such as V(1.34.3), from 1.31 on. Takes precedence over O(cluster).
    type: raw
  cluster:
    description: A cluster declaration. Its C(kubernetes_version) and those of its pools are built.
    type: raw
  architecture:
    description:
      - V(x86_64) or V(aarch64). The default is this machine's.
      - Another one than this machine's needs C(qemu-user-static).
    type: str
  bundle_only:
    description: Make only the programs and container images, for hosts without internet access. This needs no QEMU.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Build the image of one version
  machinist.k8s.node_image:
    kubernetes_version: "1.34.3"
  register: built

- name: Build the images that a cluster needs
  machinist.k8s.node_image:
    cluster: "{{ machinist_cluster }}"

- name: Collect what an air-gapped host needs
  machinist.k8s.node_image:
    kubernetes_version: "1.34.3"
    bundle_only: true
"""

RETURN = r"""
images:
  description: One entry for each version. In check mode the paths are where the files would be.
  returned: success
  type: list
  elements: dict
  contains:
    kubernetes_version:
      description: The version, without a leading v.
      type: str
      sample: 1.34.3
    architecture:
      description: The processor architecture.
      type: str
      sample: x86_64
    bundle:
      description: A folder with C(bin/), C(images/) and C(image.json).
      type: str
    disk:
      description: The read-only qcow2 file. It boots by itself.
      returned: unless O(bundle_only)
      type: str
    kernel:
      description: The kernel, for direct kernel boot.
      returned: unless O(bundle_only)
      type: str
    initrd:
      description: The initrd, for direct kernel boot.
      returned: unless O(bundle_only)
      type: str
    kernel_arguments:
      description: The kernel's command line, for direct kernel boot.
      returned: unless O(bundle_only)
      type: str
"""

from ..module_utils._commands.node_image import build_requested
from ..module_utils._task.module import Module

OPTIONS = {
    "kubernetes_version": {"type": "raw"},
    "cluster": {"type": "raw"},
    "architecture": {"type": "str"},
    "bundle_only": {"type": "bool", "default": False},
}


MODULE = Module(
    lambda call: build_requested(**call.params, check_mode=call.check_mode, progress=call.progress), OPTIONS
)

if __name__ == "__main__":
    MODULE.main()
