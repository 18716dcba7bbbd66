---
- name: Check every machine of a cluster
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Check
      ansible.builtin.import_role:
        name: machinist.k8s.bootstrap_check

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            machines: "{{ machinist_check.machines }}"
