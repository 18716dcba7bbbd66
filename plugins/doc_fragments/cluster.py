"""Documents the options in module_utils/_commands/options.py."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  cluster:
    description:
      - The declaration, as a mapping or as YAML text. The examples of M(machinist.k8s.cluster_apply) show whole ones,
        and docs/declaration.md lists every key.
      - Relative paths in it start at the folder from which Ansible was run.
    type: raw
    required: true
  credentials:
    description:
      - Secrets, as a mapping with any of the keys C(ssh_private_key), C(ssh_key_passphrase), C(ssh_password),
        C(sudo_password), C(hosts), C(join_kubeconfig), C(kubevirt_kubeconfig), C(metal_hmac_key), C(metal_token),
        C(registry_passwords), C(proxy_login), C(ssh_known_hosts_file), C(secrets), C(backup_passphrase),
        C(backup_identity) and C(backend).
      - Each falls back to the environment variable of its name, such as E(MACHINIST_SUDO_PASSWORD).
    type: raw
attributes:
  check_mode:
    description: Reads the world and returns what a real run would do.
    support: full
  diff_mode:
    description: Shows what changes.
    support: full
"""

    NAMES = r"""
options:
  names:
    description: Only these machines. An empty list is none; without the option it is all. Null is an error where
      machines would change.
    type: list
    elements: str
"""

    POOLS = r"""
options:
  pools:
    description: Only the machines of these pools. Empty is all.
    type: list
    elements: str
"""

    PAUSES = r"""
options:
  pauses:
    description:
      - The points at which you have tasks of your own. The run goes as far as it can and returns C(paused);
        M(machinist.k8s.cluster_resume) goes on. The roles do all that for C(machinist_tasks).
      - The results of a task that pauses describe the whole plan that was approved.
    type: list
    elements: str
    choices: [before_drain, after_drain, before_release, after_join, after_remove]
    default: []
    version_added: 0.2.0
"""

    RUN_ID = r"""
options:
  run_id:
    description:
      - Joins tasks into one run, which holds the cluster's Lease from one to the next. M(machinist.k8s.cluster_plan)
        returns one, and M(machinist.k8s.cluster_lease) ends the run.
      - A task fails if another run has taken the Lease from this one.
      - Without it, the task takes the Lease and releases it at its end.
    type: str
"""

    CONFIRM = r"""
options:
  confirm:
    description:
      - The cluster's name, or the digest of a plan, which approves that plan and no other.
      - Needed for whatever loses data or cannot be undone; docs/day-two.md has the list. Check mode returns the digest
        and the reasons.
    type: str
"""

    DEEP = r"""
options:
  deep:
    description: Log in to every node, and count the files that we wrote there and that were changed by hand.
    type: bool
    default: false
    version_added: 0.2.0
"""

    FORGET = r"""
options:
  forget:
    description: Orphans to give up. Their Nodes are deleted, and whatever is left of their machines stays as it is.
    type: list
    elements: str
    default: []
"""
