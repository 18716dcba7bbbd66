---
- name: Check the machines
  machinist.k8s.bootstrap_check:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
    deep: "{{ machinist_deep }}"
    timeout: "{{ machinist_check_timeout }}"
  register: machinist_check
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_check
  when: not __machinist_leads
