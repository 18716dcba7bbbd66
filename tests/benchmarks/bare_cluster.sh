#!/usr/bin/env bash
# The least that gives two Ready Nodes and a Ready DNS, with both machines at work from the start. qemu_cluster.py fills the folder.
set -euo pipefail

on() { # PORT COMMAND
  ssh -F /dev/null -i key -p "$1" -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
    -o LogLevel=ERROR -o ConnectTimeout=10 machinist@127.0.0.1 "sudo sh -ec '$2'"
}

machine() { # FOLDER PORT COMMAND
  sh "$1/boot"
  until tar -c -C "$1/files" . | on "$2" "tar -x -C / --no-overwrite-dir; mkdir -p /etc/kubernetes/patches; $3"; do
    # 255 is ssh's own status: the machine is not up yet.
    [ "${PIPESTATUS[1]}" = 255 ] || return 1
    sleep 1
  done
}

machine cp 2200 "kubeadm init --config /kubeadm.yaml; cat /etc/kubernetes/admin.conf" > cp/log &
control_plane=$!
machine work 2201 "kubeadm join --config /kubeadm.yaml" > work/log &
worker=$!
wait $control_plane
wait $worker

for part in certificate-authority client-certificate client-key; do
  sed -n "s/^ *$part-data: //p" cp/log | base64 -d > "$part"
done
count() { # PATH PATTERN
  curl -sS --noproxy '*' --resolve kubernetes:6443:127.0.0.1 --cacert certificate-authority --cert client-certificate \
    --key client-key "https://kubernetes:6443/api/v1/$1" | grep -o "$2" | wc -l
}
until [ "$(count nodes '"KubeletReady"')" = 2 ]; do sleep 1; done
until [ "$(count namespaces/kube-system/endpoints/kube-dns '"addresses"')" != 0 ]; do sleep 1; done
