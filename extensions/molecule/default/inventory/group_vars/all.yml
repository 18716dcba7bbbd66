---
scenario_data: "{{ lookup('ansible.builtin.env', 'XDG_DATA_HOME') }}"
scenario_workers: 1
scenario_kubectl:
  - "{{ lookup('ansible.builtin.pipe', scenario_find_kubectl) }}"
  - --kubeconfig={{ scenario_cluster.kubeconfig }}
  - --cache-dir={{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/kubectl
scenario_find_kubectl: >-
  cd {{ lookup('ansible.builtin.env', 'MOLECULE_PROJECT_DIRECTORY') | quote }} &&
  {{ ansible_playbook_python | quote }} -c 'from tests.lab import binaries; print(binaries.path("kubectl"))'

machinist_cluster: "{{ scenario_cluster }}"
scenario_cluster:
  name: trial
  kubernetes_version: "1.34.3"
  backend: qemu
  kubeconfig: "{{ scenario_data }}/trial.kubeconfig"
  pools:
    - {name: cp, role: control_plane, cpus: 2, memory: 2560MiB}
    - name: work
      count: "{{ scenario_workers }}"
      cpus: 1
      memory: 1536MiB
      labels: {tier: web, node-role.kubernetes.io/worker: ""}
    # A plain guest on the same subnet, to be given as an ssh host.
    - {name: spare, bootstrap: none, cpus: 1, memory: 1GiB}
