---
argument_specs:
  main:
    short_description: Bring existing machines up to the declaration
    description:
      - Changes versions, sizes and images, but no count. Registers C(machinist_upgrade).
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
      machinist_pools:
        description: Only these pools, as a canary. Control planes always come first.
        type: list
        elements: str
        default: []
      machinist_names:
        description: Only these machines. An empty list is none.
        type: list
        elements: str
      machinist_tasks:
        description:
          - Files of your own tasks, by the point at which they run; see docs/own-playbooks.md.
          - The points are C(before_drain), C(after_drain), C(before_release), C(after_join) and C(after_remove).
        type: dict
        default: {}
