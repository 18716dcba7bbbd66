---
- name: Build the node images that are not yet in the cache
  machinist.k8s.node_image:
    kubernetes_version: "{{ machinist_kubernetes_version | default(omit) }}"
    cluster: "{{ machinist_cluster | default(omit) }}"
    architecture: "{{ machinist_architecture | default(omit) }}"
    bundle_only: "{{ machinist_bundle_only }}"
  register: machinist_node_image
