---
- name: Repair the machines
  machinist.k8s.node_remediate:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
    pauses: "{{ __machinist_points | list }}"
  register: machinist_remediation
  when: __machinist_leads

- name: Go on after your tasks, or share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_remediation
  when: not __machinist_leads or machinist_remediation.paused | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: __machinist_leads and machinist_remediation.kubeconfig_may_be_stale
