---
- name: End a workflow whose plan is empty
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require that nothing is left to do
      ansible.builtin.assert:
        that: not (machinist_planned.has_work or machinist_planned.partial or machinist_planned.problems | length > 0)
        fail_msg: "{{ ['The cluster is not as declared; see the plan job.'] + machinist_planned.problems }}"
        quiet: true
