---
- name: Make the world equal the declaration
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Provision
      ansible.builtin.import_role:
        name: machinist.k8s.provision

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_plan.steps }}"
