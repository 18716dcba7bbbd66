---
- name: Show the cluster
  machinist.k8s.cluster_info:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
  register: machinist_status
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_status
  when: not __machinist_leads
