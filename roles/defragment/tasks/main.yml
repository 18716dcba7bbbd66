---
- name: Defragment etcd
  machinist.k8s.etcd_defragment:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  register: machinist_defragment
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_defragment
  when: not __machinist_leads
