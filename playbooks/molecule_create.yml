---
- name: Create the machines of a Molecule scenario
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    machinist_molecule_timeout: 1800
  vars_files:
    - vars/molecule.yml
  tasks:
    - name: Read the declaration
      ansible.builtin.include_vars: "{{ machinist_molecule_file }}"

    - name: Name the cluster after this run
      ansible.builtin.set_fact:
        __machinist_own: "{{ __machinist_cluster }}"

    - name: Create the machines
      ansible.builtin.include_role:
        name: machinist.k8s.provision
      vars:
        machinist_cluster: "{{ __machinist_own }}"
        machinist_add_hosts: false

    - name: Wait until they let us in
      ansible.builtin.include_role:
        name: machinist.k8s.bootstrap_check
      vars:
        machinist_cluster: "{{ __machinist_own }}"
        machinist_check_timeout: "{{ machinist_molecule_timeout }}"

    - name: Find the way to each
      machinist.k8s.machine_inventory:
        cluster: "{{ __machinist_own }}"
        credentials: "{{ machinist_credentials | default({}) }}"
      register: __machinist_listed

    - name: Tell the steps that follow, and molecule login
      ansible.builtin.template:
        src: "{{ item.key }}.yml.j2"
        dest: "{{ item.value }}"
        mode: "0600"
      loop:
        - {key: molecule_inventory, value: "{{ __machinist_source }}"}
        - {key: molecule_variables, value: "{{ __machinist_variables }}"}
        - {key: molecule_logins, value: "{{ __machinist_logins }}"}
      loop_control:
        label: "{{ item.key }}"
