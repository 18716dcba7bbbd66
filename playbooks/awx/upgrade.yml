---
- name: Bring existing machines up to the declaration
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Upgrade
      ansible.builtin.import_role:
        name: machinist.k8s.upgrade

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_upgrade.steps }}"
