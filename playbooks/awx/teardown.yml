---
- name: Destroy every machine of a cluster
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Tear down
      ansible.builtin.import_role:
        name: machinist.k8s.teardown

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_teardown.steps }}"
