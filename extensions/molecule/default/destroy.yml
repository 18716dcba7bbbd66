---
- name: Tear down whatever a failed run has left
  ansible.builtin.import_playbook: machinist.k8s.teardown
  vars:
    machinist_confirm: trial
