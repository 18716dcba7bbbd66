---
- name: Create the machines of a Molecule scenario
  ansible.builtin.import_playbook: machinist.k8s.molecule_create
