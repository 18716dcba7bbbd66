---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_names cannot narrow upgrade. Use machinist_pools, or names of node_upgrade."
  when: machinist_names | default([], true) | length > 0

- name: Upgrade, resize and replace machines
  machinist.k8s.node_upgrade:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
    pools: "{{ machinist_pools }}"
    confirm: "{{ machinist_confirm }}"
  register: machinist_upgrade

- name: Show the steps
  ansible.builtin.debug:
    msg: "{{ machinist_upgrade.summary if ansible_check_mode else machinist_upgrade.table }}"
  when: machinist_upgrade.table | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: machinist_upgrade.kubeconfig_may_be_stale
