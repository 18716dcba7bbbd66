---
# The least that is a pod network on QEMU's subnet: the node 192.168.77.N has the pods 10.244.N.0/24.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: small-network, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: small-network}
  template:
    metadata:
      labels: {app: small-network}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      containers:
        - name: agent
          image: localhost/machinist/busybox:1
          env: [{name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: cni, mountPath: /cni}]
          command:
            - sh
            - -ec
            - |
              own=${ADDRESS##*.}
              for n in 10 11 12; do [ $n = $own ] || ip route replace 10.244.$n.0/24 via 192.168.77.$n; done
              cat > /cni/20-small.conflist <<EOF
              {"cniVersion": "1.0.0", "name": "small", "plugins": [{"type": "bridge", "bridge": "small0",
                "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.$own.0/24"}}]}
              EOF
              exec sleep 1000000
