# ansible-playbook machinist.k8s.provision -e @examples/kubevirt.yml
machinist_cluster:
  name: shop
  kubernetes_version: "1.34.3"
  backend: kubevirt
  kubeconfig: shop.kubeconfig
  kubevirt:
    kubeconfig: infra.kubeconfig
    namespace: shop
    # A NetworkAttachmentDefinition with DHCP. On it the control planes keep their addresses.
    networks: [nodes]
    api_service: LoadBalancer
  ssh:
    private_key_file: ~/.ssh/id_ed25519
  # Ranges that the hosting cluster does not use.
  network:
    pod_cidr: 10.243.0.0/16
    service_cidr: 10.95.0.0/16
  pools:
    - name: cp
      role: control_plane
      count: 3
      cpus: 2
      memory: 4GiB
      disk: 30GiB
      image: quay.io/containerdisks/ubuntu:24.04
      cloud_init: &guest_agent
        # It reports the addresses that DHCP gave.
        packages: [qemu-guest-agent]
        runcmd: [systemctl start qemu-guest-agent]
    - name: work
      count: 5
      disk: 50GiB
      image: quay.io/containerdisks/ubuntu:24.04
      cloud_init: *guest_agent
      kubevirt:
        instancetype: u1.xlarge
        template:
          spec:
            template:
              spec:
                nodeSelector: {tenant: shop}
