---
argument_specs:
  main:
    short_description: Write the declaration of a cluster
    description:
      - Registers C(machinist_discover).
      - The kubeconfig is C(machinist_kubeconfig), a path or its content.
      - Secrets come from the variable C(machinist_credentials) or from the environment.
    options:
      machinist_name:
        description: The name that the cluster is to have with us.
        type: str
        required: true
      machinist_context:
        description: The context to use in the kubeconfig.
        type: str
      machinist_ssh:
        description: How to log in, as under C(ssh) in a declaration.
        type: dict
      machinist_hosts_from:
        description: Groups of the inventory that have the hosts. By default Kubespray's, if they exist.
        type: list
        elements: str
      machinist_output:
        description: The file to write. Without it the declaration is printed.
        type: str
