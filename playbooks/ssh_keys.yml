---
- name: Add or remove SSH keys
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.common
  tasks:
    - name: Change the keys on the machines
      machinist.k8s.machine_ssh_keys:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials }}"
        names: "{{ machinist_names | default(omit) }}"
        pools: "{{ machinist_pools }}"
        public_keys: "{{ machinist_public_keys }}"
        state: "{{ machinist_keys_state | default('present') }}"
      register: machinist_keys
      when: __machinist_leads

    - name: Share the outcome
      ansible.builtin.include_role:
        name: machinist.k8s.common
        tasks_from: end
      vars:
        __machinist_result: machinist_keys
      when: not __machinist_leads
