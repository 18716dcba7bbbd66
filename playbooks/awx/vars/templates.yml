---
machinist_awx_questions:
  declaration:
    <<: &optional {required: false, min: 0, max: 1000000}
    variable: machinist_declaration
    question_name: Declaration
    question_description: As YAML, without secrets. Empty takes the project's file, or machinist_cluster from the inventory.
    type: textarea
    default: ""
  state:
    <<: *optional
    variable: machinist_state
    question_name: State
    question_description: absent plans the teardown.
    type: multiplechoice
    choices: "present\nabsent"
    default: present
  confirm:
    <<: *optional
    variable: machinist_confirm
    type: text
    default: ""
    question_name: Confirmation
    question_description: The cluster's name or a plan's digest. Whatever destroys much needs it.
  forget:
    <<: *optional
    variable: machinist_forget_names
    type: text
    default: ""
    question_name: Orphans to give up
    question_description: Names of machines, with commas.
  pools:
    <<: *optional
    variable: machinist_pool_names
    type: text
    default: ""
    question_name: Only these pools
    question_description: Names with commas. Empty is all.
  wait:
    <<: *optional
    variable: machinist_wait_seconds
    type: text
    default: ""
    question_name: Seconds to wait
    question_description: For all checks to pass. Empty checks once.
  names:
    <<: *optional
    variable: machinist_machine_names
    type: text
    default: ""
    question_name: Only these machines
    question_description: Names with commas. Empty is all.
  required:
    <<: &either {<<: *optional, type: multiplechoice, choices: "no\nyes", default: "no"}
    variable: machinist_only_if_required
    question_name: Only where required
    question_description: Only nodes whose system asks for a restart.
  updates:
    <<: *either
    variable: machinist_update_packages
    question_name: Update packages
    question_description: Install the system's updates first, but for Kubernetes' own.
  archive:
    <<: *optional
    variable: machinist_archive
    type: text
    default: ""
    question_name: Archive
    question_description: An S3 URL, or latest.
  survivor:
    <<: *either
    variable: machinist_from_survivor
    question_name: From the best survivor
    question_description: After a lost quorum, in place of an archive.
  name:
    <<: *optional
    required: true
    variable: machinist_name
    type: text
    default: ""
    question_name: Name
    question_description: The one that the cluster is to have. Its kubeconfig is the credential of a cluster to join.
  deep:
    <<: *either
    variable: machinist_deep
    question_name: Look for changes by hand
    question_description: Log in to every node, and compare the files that we wrote there.

# By the name of their playbook.
machinist_awx_jobs:
  plan: {description: Show what would change., questions: [declaration, state, forget, deep, pools, names]}
  changes: {description: Fails if the plan is empty. Only the workflow launches it., questions: []}
  settled: {description: Ends the workflow after an empty plan., questions: []}
  apply: {description: Carry out an approved plan. Only the workflow launches it., questions: []}
  provision: {description: Make the world equal the declaration., questions: [declaration, confirm, forget, deep, pools, names]}
  upgrade: {description: Bring existing machines up to the declaration., questions: [declaration, pools, names, confirm]}
  status: {description: Show the cluster on one screen., questions: [declaration, pools, names]}
  check: {description: Check every machine., questions: [declaration, wait, deep, pools, names]}
  remediate: {description: Repair unhealthy machines., questions: [declaration, pools, names]}
  reboot: {description: Restart nodes in turn., questions: [declaration, required, updates, pools, names]}
  renew_certificates: {description: Renew the certificates., questions: [declaration, pools, names]}
  rotate_encryption_key: {description: Give Secrets a new key., questions: [declaration]}
  backup: {description: Store an archive of the cluster., questions: [declaration]}
  restore: {description: Bring the cluster back., questions: [declaration, archive, survivor, confirm, forget]}
  defragment: {description: Give etcd's free space back., questions: [declaration]}
  discover: {description: Write the declaration of a cluster that exists., questions: [name]}
  adopt: {description: Take over a cluster that exists., questions: [declaration, confirm]}
  release: {description: Give an adopted cluster up., questions: [declaration, confirm]}
  teardown: {description: Destroy every machine., questions: [declaration, confirm, forget]}

machinist_awx_scheduled: [workflow, provision, upgrade, status, check, remediate, reboot, renew_certificates, rotate_encryption_key, backup, defragment]

# With machinist_awx_confirm_by_workflow these jobs lose these questions. A declaration could raise the limits.
machinist_awx_guarded:
  jobs: [provision, upgrade, remediate, reboot, renew_certificates, rotate_encryption_key, backup, restore, defragment, adopt, release, teardown]
  questions: [declaration, confirm, forget]
