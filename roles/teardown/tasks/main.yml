---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow teardown. To remove some machines, use node_remove."
  when: machinist_pools | default([], true) | length > 0 or machinist_names | default([], true) | length > 0

- name: Destroy the machines
  machinist.k8s.machine_delete:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
  register: machinist_teardown

- name: Show what went
  ansible.builtin.debug:
    msg: "{{ machinist_teardown.table if machinist_teardown is changed and not ansible_check_mode else machinist_teardown.summary }}"
