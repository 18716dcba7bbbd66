---
# ansible-playbook machinist.k8s.provision -e @examples/multipass.yml
machinist_cluster:
  name: dev
  kubernetes_version: "1.34.3"
  backend: multipass
  kubeconfig: dev.kubeconfig
  pools:
    - {name: cp, role: control_plane, count: 1, cpus: 2, memory: 2GiB, image: "24.04"}
    - name: work
      count: 2
      cpus: 2
      memory: 4GiB
      disk: 30GiB
      image: "24.04"
      cloud_init:
        packages: [nfs-common]
      # multipass:
      #   mounts:
      #     - {source: ~/src, target: /srv/src}
