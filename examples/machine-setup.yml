---
# Scripts for `bootstrap: scripts`, on Debian or Ubuntu hosts that have containerd and the Kubernetes repository set up.
# Every version needs items of its own; anchors let them share scripts.
items:
  - machineParams:
      roles: [Master]
      versions: {kubelet: 1.33.4, controlPlane: 1.33.4}
    metadata: &control_plane
      startupScript: |
        set -e
        sudo apt-get update
        sudo apt-get install -y "kubeadm=$KUBELET_VERSION-*" "kubelet=$KUBELET_VERSION-*"
        sudo kubeadm init --kubernetes-version "$CONTROL_PLANE_VERSION" --node-name "$MACHINE_NAME" \
          --apiserver-cert-extra-sans "$MASTER_IP" --pod-network-cidr "$POD_CIDR" \
          --service-cidr "$SERVICE_CIDR" --service-dns-domain "$CLUSTER_DNS_DOMAIN"
      upgradeScript: |
        set -e
        sudo apt-get update
        sudo apt-get install -y "kubeadm=$CONTROL_PLANE_VERSION-*"
        sudo kubeadm upgrade apply --yes "$VERSION"
        sudo apt-get install -y "kubelet=$KUBELET_VERSION-*"
        sudo systemctl restart kubelet
      shutdownScript: |
        sudo kubeadm reset --force
  - machineParams:
      roles: [Node]
      versions: {kubelet: 1.33.4}
    metadata: &worker
      startupScript: |
        set -e
        sudo apt-get update
        sudo apt-get install -y "kubeadm=$KUBELET_VERSION-*" "kubelet=$KUBELET_VERSION-*"
        sudo kubeadm join "$MASTER" --node-name "$MACHINE_NAME" \
          --token "$TOKEN" --discovery-token-ca-cert-hash "$CA_CERT_HASH"
      upgradeScript: |
        set -e
        sudo apt-get update
        sudo apt-get install -y "kubeadm=$KUBELET_VERSION-*"
        sudo kubeadm upgrade node
        sudo apt-get install -y "kubelet=$KUBELET_VERSION-*"
        sudo systemctl restart kubelet
      shutdownScript: |
        sudo kubeadm reset --force
  - machineParams:
      roles: [Master]
      versions: {kubelet: 1.34.3, controlPlane: 1.34.3}
    metadata: *control_plane
  - machineParams:
      roles: [Node]
      versions: {kubelet: 1.34.3}
    metadata: *worker
