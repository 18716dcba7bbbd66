---
argument_specs:
  main:
    short_description: Make the world equal the declaration
    description:
      - Runs M(machinist.k8s.cluster_apply), and registers its result as C(machinist_plan).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration; see docs/declaration.md.
        type: raw
        required: true
      machinist_confirm:
        description: The cluster's name, or the digest of the plan that is approved.
        type: str
        default: ""
      machinist_forget:
        description: Orphans to give up.
        type: list
        elements: str
        default: []
      machinist_add_hosts:
        description: Whether later plays find the machines in the inventory; see docs/inventory.md.
        type: bool
        default: true
