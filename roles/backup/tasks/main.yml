---
- name: Back up a cluster
  machinist.k8s.cluster_backup:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  register: machinist_backup
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_backup
  when: not __machinist_leads
