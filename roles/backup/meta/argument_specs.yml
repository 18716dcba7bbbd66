---
argument_specs:
  main:
    short_description: Back up a cluster
    description:
      - Registers C(machinist_backup).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration. The examples of M(machinist.k8s.cluster_apply) show whole ones.
        type: raw
        required: true
