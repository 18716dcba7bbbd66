---
- name: Repair the machines
  machinist.k8s.node_remediate:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  register: machinist_remediation

- name: Show the repairs
  ansible.builtin.debug:
    msg: "{{ machinist_remediation.table }}"
  when: machinist_remediation.table | length > 0

- name: Keep the kubeconfig working
  machinist.k8s.cluster_kubeconfig:
    cluster: "{{ machinist_cluster }}"
    credentials: "{{ machinist_credentials }}"
  when: machinist_remediation.kubeconfig_may_be_stale
