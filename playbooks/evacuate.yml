---
- name: Answer evacuations
  hosts: "{{ machinist_target | default('localhost') }}"
  gather_facts: false
  roles:
    - machinist.k8s.common
  tasks:
    - name: Let machines leave hosts that are being drained
      machinist.k8s.machine_evacuate:
        cluster: "{{ machinist_cluster }}"
        credentials: "{{ machinist_credentials }}"
        names: "{{ machinist_names | default(omit) }}"
        pools: "{{ machinist_pools }}"
        pauses: "{{ __machinist_points | list }}"
      register: machinist_evacuation
      when: __machinist_leads

    - name: Go on after your tasks, or share the outcome
      ansible.builtin.include_role:
        name: machinist.k8s.common
        tasks_from: end
      vars:
        __machinist_result: machinist_evacuation
      when: not __machinist_leads or machinist_evacuation.paused | length > 0
