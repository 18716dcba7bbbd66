---
- name: Restart the nodes
  machinist.k8s.node_reboot:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
    only_if_required: "{{ machinist_only_if_required }}"
    update_packages: "{{ machinist_update_packages }}"
    pauses: "{{ __machinist_points | list }}"
  register: machinist_reboot
  when: __machinist_leads

- name: Go on after your tasks, or share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_reboot
  when: not __machinist_leads or machinist_reboot.paused | length > 0
