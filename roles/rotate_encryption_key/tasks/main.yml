---
- name: Rotate the key of encryption
  machinist.k8s.cluster_encryption_key:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  register: machinist_rotation
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_rotation
  when: not __machinist_leads
