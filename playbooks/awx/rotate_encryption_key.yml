---
- name: Rotate the key of encryption
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Rotate
      ansible.builtin.import_role:
        name: machinist.k8s.rotate_encryption_key

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_rotation.steps }}"
