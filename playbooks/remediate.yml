---
- name: Repair unhealthy machines
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - machinist.k8s.remediate
