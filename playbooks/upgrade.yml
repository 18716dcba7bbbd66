---
- name: Bring existing machines up to the declaration
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - machinist.k8s.upgrade
