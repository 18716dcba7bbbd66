---
galaxy_info:
  author: The machinist.k8s developers
  description: Write the declaration of a cluster
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
