---
- name: Answer evacuations
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Let machines leave hosts that are being drained
      machinist.k8s.machine_evacuate:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials | default({}) }}"
