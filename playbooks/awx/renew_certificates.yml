---
- name: Renew the certificates
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Renew
      ansible.builtin.import_role:
        name: machinist.k8s.renew_certificates

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ machinist_renewal.steps }}"
