---
galaxy_info:
  author: The machinist.k8s developers
  description: Build bootable Kubernetes node images that need no network
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
