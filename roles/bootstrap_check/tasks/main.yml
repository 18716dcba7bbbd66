---
- name: Check the machines
  machinist.k8s.bootstrap_check:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    timeout: "{{ machinist_check_timeout }}"
  register: machinist_check

- name: Show the checks
  ansible.builtin.debug:
    msg: "{{ machinist_check.table }}"
  when: machinist_check.table | length > 0
