---
- name: Provision
  ansible.builtin.import_playbook: machinist.k8s.provision
