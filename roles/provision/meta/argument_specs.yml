---
argument_specs:
  main:
    short_description: Make the world equal the declaration
    description:
      - Runs M(machinist.k8s.cluster_apply), and registers its result as C(machinist_plan).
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
      machinist_forget:
        description: Orphans to give up.
        type: list
        elements: str
        default: []
      machinist_add_hosts:
        description: Whether later plays find the machines in the inventory; see docs/inventory.md.
        type: bool
        default: true
      machinist_deep:
        description: Whether files of ours that were changed by hand are put back. It logs in to every node.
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
      machinist_tasks:
        description:
          - Files of your own tasks, by the point at which they run; see docs/own-playbooks.md.
          - The points are C(before_drain), C(after_drain), C(before_release), C(after_join) and C(after_remove).
        type: dict
        default: {}
