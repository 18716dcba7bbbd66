---
- name: Bring existing machines up to the declaration
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.upgrade
