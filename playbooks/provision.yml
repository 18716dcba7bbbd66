---
- name: Make the world equal the declaration
  hosts: localhost
  connection: local
  gather_facts: false
  roles:
    - machinist.k8s.provision
