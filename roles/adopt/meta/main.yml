---
galaxy_info:
  author: The machinist.k8s developers
  description: Adopt a cluster
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies:
  - machinist.k8s.common
