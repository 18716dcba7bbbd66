---
- name: Destroy every machine of a cluster
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - machinist.k8s.teardown
