---
- name: Write the declaration of a cluster
  machinist.k8s.cluster_discover:
    name: "{{ machinist_name }}"
    kubeconfig: "{{ machinist_kubeconfig | default(omit) }}"
    context: "{{ machinist_context | default(omit, true) }}"
    ssh: "{{ machinist_ssh | default(omit) }}"
    hosts_from: "{{ machinist_hosts_from | default(['kube_control_plane', 'kube_node'] | select('in', groups) | list) }}"
    credentials: "{{ machinist_credentials | default(omit) }}"
    output: "{{ machinist_output | default(omit, true) }}"
  register: machinist_discover
