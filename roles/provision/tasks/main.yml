---
- name: Make the world equal the declaration
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
    deep: "{{ machinist_deep }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
    inventory: "{{ __machinist_adds_hosts }}"
    pauses: "{{ __machinist_points | list }}"
  register: machinist_plan
  when: __machinist_leads

- name: Go on after your tasks, or share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_plan
  when: not __machinist_leads or machinist_plan.paused | length > 0

- name: Add the machines to the inventory
  machinist.k8s.add_machines:
    hosts: "{{ machinist_plan.inventory.hosts }}"
  when: __machinist_leads and __machinist_adds_hosts
