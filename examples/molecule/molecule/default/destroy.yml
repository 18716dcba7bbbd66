---
- name: Destroy the machines
  ansible.builtin.import_playbook: machinist.k8s.molecule_destroy
