---
- name: Restart nodes in turn
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.reboot
