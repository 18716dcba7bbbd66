---
- name: Add or remove SSH keys
  hosts: localhost
  connection: local
  gather_facts: false
  tasks:
    - name: Refuse what would narrow the run, and be ignored
      ansible.builtin.fail:
        msg: "machinist_pools and machinist_names cannot narrow ssh_keys. Give its module names."
      when: machinist_pools | default([], true) | length > 0 or machinist_names | default([], true) | length > 0

    - name: Change the keys on every machine
      machinist.k8s.machine_ssh_keys:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials | default({}) }}"
        public_keys: "{{ machinist_public_keys }}"
        state: "{{ machinist_keys_state | default('present') }}"
