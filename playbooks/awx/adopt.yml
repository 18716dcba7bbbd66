---
- name: Adopt a cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Adopt a cluster
      ansible.builtin.import_role:
        name: machinist.k8s.adopt

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_adopt.steps }}"
