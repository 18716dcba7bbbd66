---
- name: Add or remove SSH keys
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Change the keys on every machine
      machinist.k8s.machine_ssh_keys:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials | default({}) }}"
        public_keys: "{{ machinist_public_keys }}"
        state: "{{ machinist_keys_state | default('present') }}"
