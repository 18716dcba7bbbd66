---
- name: Give an adopted cluster up
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Give an adopted cluster up
      ansible.builtin.import_role:
        name: machinist.k8s.release

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_release.steps }}"
