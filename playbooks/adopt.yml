---
- name: Adopt a cluster
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.adopt
