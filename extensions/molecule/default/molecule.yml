---
ansible:
  cfg:
    defaults:
      callback_result_format: yaml
      display_skipped_hosts: false
  env:
    XDG_DATA_HOME: ${MOLECULE_EPHEMERAL_DIRECTORY}/data
    MACHINIST_QEMU_ACCELERATOR: tcg
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/inventory
scenario:
  test_sequence:
    - destroy
    - converge
    - idempotence
    - verify
    - side_effect
    - destroy
