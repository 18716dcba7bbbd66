---
argument_specs:
  main:
    short_description: Build bootable Kubernetes node images that need no network
    description:
      - Builds what the cache lacks, and registers the result of M(machinist.k8s.node_image) as C(machinist_node_image).
    options:
      machinist_kubernetes_version:
        description: A full version such as V(1.34.3). Takes precedence over O(machinist_cluster).
        type: raw
      machinist_cluster:
        description: A cluster declaration. Its C(kubernetes_version) and those of its pools are built.
        type: raw
      machinist_architecture:
        description: V(x86_64) or V(aarch64). The default is this machine's.
        type: str
      machinist_bundle_only:
        description: Make only the programs and container images, for hosts without internet access.
        type: bool
        default: false
