---
argument_specs:
  main:
    short_description: Check every machine of a cluster
    description:
      - Fails naming the first thing wrong. Registers C(machinist_check).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration. The examples of M(machinist.k8s.cluster_apply) show whole ones.
        type: raw
        required: true
      machinist_check_timeout:
        description: How many seconds to wait for all checks to pass.
        type: int
        default: 0
      machinist_deep:
        description: Whether files of ours that were changed by hand fail the check.
        type: bool
        default: false
      machinist_names:
        description: Only these machines. An empty list is none.
        type: list
        elements: str
      machinist_pools:
        description: Only the machines of these pools. Empty is all.
        type: list
        elements: str
        default: []
