---
argument_specs:
  main:
    short_description: Check every machine of a cluster
    description:
      - Fails naming the first thing wrong. Registers C(machinist_check).
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_cluster:
        description: The declaration; see docs/declaration.md.
        type: raw
        required: true
      machinist_check_timeout:
        description: How many seconds to wait for all checks to pass.
        type: int
        default: 0
