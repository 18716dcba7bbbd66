---
argument_specs:
  main:
    short_description: Restore a cluster
    description:
      - Registers C(machinist_restore).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration. The examples of M(machinist.k8s.cluster_apply) show whole ones.
        type: raw
        required: true
      machinist_archive:
        description: A path, an S3 URL or V(latest).
        type: str
        default: ""
      machinist_from_survivor:
        description: After a lost quorum, take the best survivor's data in place of an archive.
        type: bool
        default: false
      machinist_confirm:
        description: The cluster's name, or the digest of the plan that is approved.
        type: str
        default: ""
      machinist_forget:
        description: Machines that cannot be reached. You answer for such a control plane being off.
        type: list
        elements: str
        default: []
