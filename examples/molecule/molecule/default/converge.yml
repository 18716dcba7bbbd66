---
- name: Apply the role
  hosts: machinist
  become: true
  gather_facts: false
  tasks:
    - name: Include it
      ansible.builtin.include_role:
        name: "{{ lookup('ansible.builtin.env', 'MOLECULE_PROJECT_DIRECTORY') }}"
