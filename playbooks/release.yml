---
- name: Give an adopted cluster up
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.release
