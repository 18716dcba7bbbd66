---
argument_specs:
  main:
    short_description: Adopt a cluster
    description:
      - Registers C(machinist_adopt).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration. The examples of M(machinist.k8s.cluster_apply) show whole ones.
        type: raw
        required: true
      machinist_confirm:
        description: The cluster's name, or the digest of the plan that is approved.
        type: str
        default: ""
