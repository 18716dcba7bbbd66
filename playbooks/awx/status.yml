---
- name: Show a cluster on one screen
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Show the cluster
      ansible.builtin.import_role:
        name: machinist.k8s.status

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            machines: "{{ machinist_status.machines }}"
            table: "{{ machinist_status.table }}"
