---
- name: Back up a cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Back up a cluster
      ansible.builtin.import_role:
        name: machinist.k8s.backup

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_backup.steps }}"
            archive: "{{ machinist_backup.archive }}"
