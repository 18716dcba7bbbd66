---
- name: Answer evacuations
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Refuse what would narrow the run, and be ignored
      ansible.builtin.fail:
        msg: "machinist_pools and machinist_names cannot narrow evacuate. Give its module names."
      when: machinist_pools | default([], true) | length > 0 or machinist_names | default([], true) | length > 0

    - name: Let machines leave hosts that are being drained
      machinist.k8s.machine_evacuate:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials | default({}) }}"
