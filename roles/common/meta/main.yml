---
galaxy_info:
  author: The machinist.k8s developers
  description: What the other roles share
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
allow_duplicates: true
