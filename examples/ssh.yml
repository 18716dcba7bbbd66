---
# ansible-playbook machinist.k8s.provision -e @examples/ssh.yml
machinist_cluster:
  name: shop
  kubernetes_version: "1.34.3"
  backend: ssh
  ssh: {user: ubuntu, proxy_jump: bastion.example}
  kube_vip: {address: 192.0.2.10}
  kubeconfig: shop.kubeconfig
  pools:
    - name: cp
      role: control_plane
      hosts:
        - {name: cp-a, address: 192.0.2.11}
        - {name: cp-b, address: 192.0.2.12}
        - {name: cp-c, address: 192.0.2.13}
    - name: gpu
      taints: ["nvidia.com/gpu:NoSchedule"]
      hosts:
        - {name: gpu-a, address: gpu-a.example, ssh: {port: 2222}}
