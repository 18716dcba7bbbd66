---
- name: Teardown leaves nothing
  hosts: localhost
  gather_facts: false
  vars:
    machinist_confirm: trial
  tasks:
    - name: Note where the machines and their switch live
      machinist.k8s.machine_info:
        cluster: "{{ machinist_cluster }}"
      register: info

    - name: Tear down
      ansible.builtin.include_role:
        name: machinist.k8s.teardown

    - name: All three went
      ansible.builtin.assert:
        that: machinist_teardown.deleted | length == 3

    - name: Tear down again
      ansible.builtin.include_role:
        name: machinist.k8s.teardown

    - name: List files
      ansible.builtin.find:
        paths: "{{ scenario_data }}"
        recurse: true
        hidden: true
      register: files

    - name: List processes
      ansible.builtin.command: ps -eww -o args
      register: processes
      changed_when: false

    - name: No file or process is left, and the second run changed nothing
      ansible.builtin.assert:
        that:
          - files.matched == 0
          - info.machines[0].details.switch | dirname is not exists
          - info.machines[0].details.switch not in processes.stdout
          - machinist_teardown is not changed
