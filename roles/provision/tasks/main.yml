---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow provision. Leave them out, or run upgrade."
  when: machinist_pools | default([], true) | length > 0 or machinist_names | default([], true) | length > 0

- name: Make the world equal the declaration
  machinist.k8s.cluster_apply:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
    inventory: "{{ __machinist_adds_hosts }}"
  register: machinist_plan

- name: Show the plan, or the time that each machine took
  ansible.builtin.debug:
    msg: "{{ machinist_plan.timing_table or machinist_plan.summary }}"

- name: Add the machines to the inventory
  machinist.k8s.add_machines:
    hosts: "{{ machinist_plan.inventory.hosts }}"
  when: __machinist_adds_hosts
