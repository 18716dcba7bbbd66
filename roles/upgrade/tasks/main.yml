---
- name: Upgrade, resize and replace machines
  machinist.k8s.node_upgrade:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    pools: "{{ machinist_pools }}"
    confirm: "{{ machinist_confirm }}"
  register: machinist_upgrade

- name: Show the steps
  ansible.builtin.debug:
    msg: "{{ machinist_upgrade.table }}"
  when: machinist_upgrade.table | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: machinist_upgrade.kubeconfig_may_be_stale
