---
- name: Carry out the plan that was approved, and no other
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the survey
      ansible.builtin.import_tasks: tasks/answers.yml

    - name: Require the digest of a plan job
      ansible.builtin.assert:
        that:
          - machinist_planned.digest | default('') is match('[0-9a-f]+$')
          - machinist_confirm | default('', true) | trim == ''
        fail_msg: This job takes its approval from the plan job of its workflow. Launch that, without machinist_confirm.
        quiet: true

    - name: Carry out the plan
      ansible.builtin.include_role:
        name: machinist.k8s.{{ 'teardown' if machinist_planned.state == 'absent' else 'provision' }}
      vars:
        machinist_confirm: "{{ machinist_planned.digest }}"

    - name: Publish the result
      ansible.builtin.set_stats:
        aggregate: false
        data:
          machinist_result:
            steps: "{{ (machinist_teardown if machinist_planned.state == 'absent' else machinist_plan).steps }}"
