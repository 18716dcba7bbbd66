---
- name: Destroy the machines of a Molecule scenario
  hosts: localhost
  connection: local
  gather_facts: false
  vars_files:
    - vars/molecule.yml
  tasks:
    - name: Read the declaration
      ansible.builtin.include_vars: "{{ machinist_molecule_file }}"

    - name: Name the cluster after this run
      ansible.builtin.set_fact:
        __machinist_own: "{{ __machinist_cluster }}"

    - name: Destroy the machines
      ansible.builtin.include_role:
        name: machinist.k8s.teardown
      vars:
        machinist_cluster: "{{ __machinist_own }}"
        machinist_confirm: "{{ __machinist_own.name }}"

    - name: Take them out of the inventory
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: ["{{ __machinist_source }}", "{{ __machinist_variables }}", "{{ __machinist_logins }}"]
