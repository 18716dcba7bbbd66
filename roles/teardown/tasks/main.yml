---
- name: Destroy the machines
  machinist.k8s.machine_delete:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    confirm: "{{ machinist_confirm }}"
    forget: "{{ machinist_forget }}"
  register: machinist_teardown

- name: Show what went
  ansible.builtin.debug:
    msg: "{{ machinist_teardown.table }}"
  when: machinist_teardown.table | length > 0
