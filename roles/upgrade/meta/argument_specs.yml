---
argument_specs:
  main:
    short_description: Bring existing machines up to the declaration
    description:
      - Changes versions, sizes and images, but no count. Registers C(machinist_upgrade).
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
      machinist_pools:
        description: Only these pools, as a canary. Control planes always come first.
        type: list
        elements: str
        default: []
