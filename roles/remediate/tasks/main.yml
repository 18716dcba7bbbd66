---
- name: Refuse what would narrow the run, and be ignored
  ansible.builtin.fail:
    msg: "machinist_pools and machinist_names cannot narrow remediate. Leave them out."
  when: machinist_pools | default([], true) | length > 0 or machinist_names | default([], true) | length > 0

- name: Repair the machines
  machinist.k8s.node_remediate:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  register: machinist_remediation

- name: Show the repairs
  ansible.builtin.debug:
    msg: "{{ machinist_remediation.summary if ansible_check_mode else machinist_remediation.table }}"
  when: machinist_remediation.table | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: machinist_remediation.kubeconfig_may_be_stale
