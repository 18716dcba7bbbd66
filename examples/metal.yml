---
# export MACHINIST_METAL_HMAC_KEY=...
# ansible-playbook machinist.k8s.provision -e @examples/metal.yml
machinist_cluster:
  name: shop
  kubernetes_version: "1.34.3"
  backend: metal
  metal:
    url: https://api.metal.example/metal
    project: 00000000-0000-0000-0000-000000000001
    partition: fra-equ01
    size: c1-large-x86
    networks: [00000000-0000-0000-0000-0000000000aa] # the project's private network
  ssh:
    private_key_file: ~/.ssh/id_ed25519
    proxy_jump: bastion.shop.example # private addresses need a route or a jump host
  kubeconfig: shop.kubeconfig
  pools:
    - name: cp
      role: control_plane
      count: 3
      image: ubuntu-26.04
    - name: work
      count: 5
      image: ubuntu-26.04
      metal: {size: c1-xlarge-x86}
