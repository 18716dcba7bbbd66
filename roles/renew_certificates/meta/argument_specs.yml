---
argument_specs:
  main:
    short_description: Renew the certificates
    description:
      - Registers C(machinist_renewal).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration. The examples of M(machinist.k8s.cluster_apply) show whole ones.
        type: raw
        required: true
      machinist_names:
        description: Only these machines. An empty list is none.
        type: list
        elements: str
      machinist_pools:
        description: Only the machines of these pools. Empty is all.
        type: list
        elements: str
        default: []
