---
- name: Renew the certificates
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.renew_certificates
