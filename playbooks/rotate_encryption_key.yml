---
- name: Rotate the key of encryption
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.rotate_encryption_key
