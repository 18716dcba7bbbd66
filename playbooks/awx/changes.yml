---
# A workflow branches only on success and failure.
- name: Succeed only if the plan has something to approve
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Require steps
      ansible.builtin.assert:
        that: machinist_planned.has_work
        fail_msg: The plan is empty, so nobody is asked. The workflow goes on to the job settled.
        quiet: true
