---
- name: Renew the certificates
  machinist.k8s.cluster_certificates:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
  register: machinist_renewal
  when: __machinist_leads

- name: Share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_renewal
  when: not __machinist_leads
