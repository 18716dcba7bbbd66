---
machinist_demo_backend: qemu
machinist_demo_internet: false
machinist_demo_state: present
machinist_cluster:
  name: demo
  kubernetes_version: "1.34.3"
  backend: "{{ machinist_demo_backend }}"
  qemu: "{{ {'internet': machinist_demo_internet} if machinist_demo_backend == 'qemu' else omit }}"
  kubeconfig: demo.kubeconfig
  pools:
    - {name: cp, role: control_plane, cpus: 2, memory: 2560MiB, disk: 20GiB}
    - {name: work, cpus: 1, memory: 1536MiB, disk: 20GiB}
