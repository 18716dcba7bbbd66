---
# ansible-playbook machinist.k8s.provision -e @examples/qemu.yml
machinist_cluster:
  name: lab
  kubernetes_version: "1.34.3"
  backend: qemu
  qemu:
    internet: true
  kubeconfig: lab.kubeconfig
  pools:
    - {name: cp, role: control_plane, cpus: 2, memory: 3GiB}
    - name: work
      count: 2
      cpus: 2
      memory: 4GiB
      disk: 30GiB
      labels: {tier: web}
