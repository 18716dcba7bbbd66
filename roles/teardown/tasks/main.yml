---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow teardown. To remove some machines, use node_remove."
  when: machinist_pools | default([], true) | length > 0 or machinist_names is defined

- name: Destroy the machines
  machinist.k8s.machine_delete:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
    pauses: "{{ __machinist_points | list }}"
  register: machinist_teardown
  when: __machinist_leads

- name: Go on after your tasks, or share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_teardown
  when: not __machinist_leads or machinist_teardown.paused | length > 0
