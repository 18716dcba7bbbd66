---
- name: Upgrade, resize and replace machines
  machinist.k8s.node_upgrade:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    names: "{{ machinist_names | default(omit) }}"
    pools: "{{ machinist_pools }}"
    confirm: "{{ machinist_confirm }}"
    pauses: "{{ __machinist_points | list }}"
  register: machinist_upgrade
  when: __machinist_leads

- name: Go on after your tasks, or share the outcome
  ansible.builtin.include_role:
    name: machinist.k8s.common
    tasks_from: end
  vars:
    __machinist_result: machinist_upgrade
  when: not __machinist_leads or machinist_upgrade.paused | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: __machinist_leads and machinist_upgrade.kubeconfig_may_be_stale
