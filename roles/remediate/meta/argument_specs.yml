---
argument_specs:
  main:
    short_description: Repair unhealthy machines
    description:
      - Fit for a schedule. Registers C(machinist_remediation).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration; see docs/declaration.md.
        type: raw
        required: true
