---
argument_specs:
  main:
    short_description: Restart nodes in turn
    description:
      - Registers C(machinist_reboot).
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
      machinist_tasks:
        description:
          - Files of your own tasks, by the point at which they run; see docs/own-playbooks.md.
          - The points are C(before_drain), C(after_drain) and C(before_release).
        type: dict
        default: {}
      machinist_only_if_required:
        description: Only nodes whose system asks for a restart.
        type: bool
        default: false
      machinist_update_packages:
        description: Install the system's updates first, but for Kubernetes' own.
        type: bool
        default: false
