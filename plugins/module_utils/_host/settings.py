"""Giving a running node its declared settings. kubeadm's files are made aside, and only what differs restarts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from .._model.sections import Hook
from .._model.survey import PATCHES
from .._model.update import Update
from .._model.values import Version
from .kubeadm_config import (
    MADE_UP,
    PATCH_LIST,
    NodeInputs,
    init_documents,
    join_document,
    kube_vip_manifest,
    patch_files,
    render,
)
from .preparation import BASICS, VERSIONS
from .script import Script
from .transaction import CHANGING

_PARTS = r"""
renders() { [[ " $RENDERS " == *" $1 "* ]]; }
reloads() { [[ " $RELOADS " == *" $1 "* ]] && is_due files; }
for ((step = 0; step < STEPS; step++)); do
  script=STEP_$step name=NAME_$step
  bash -e <(printf %s "${!script}") || fail "${!name} failed."
done
"""

# Without the list, the node joined before we kept one.
_PATCHES = r"""
number=0
for name in $PATCH_NAMES; do variable=PATCH_$((number++)); set_file "$PATCHES/$name" "${!variable}" 644; done
for file in "$PATCHES"/*; do
  [[ " $PATCH_NAMES " != *" ${file##*/} "* ]] || continue
  if [ ! -f "$PATCH_LIST" ]; then
    copy_over "$file" "$STATE/set-aside/${file##*/}"
    warn "the patch ${file##*/} is not declared, and was moved to $STATE/set-aside."
  elif ! grep -qwF -- "${file##*/}" "$PATCH_LIST"; then
    continue
  fi
  keep "$file"
  rm "$file"
done
set_file "$PATCH_LIST" "$PATCH_NAMES"$'\n' 600
mkdir -p "$PATCHES"
"""

_RENDER = r"""
aside=$(mktemp -d /run/machinist-aside.XXXXXX)
trap 'rm -rf "$aside"' EXIT
# The version that runs, which may lag behind kubeadm's in the middle of an upgrade.
read_file $K/manifests/kube-apiserver.yaml
if [[ $content =~ /kube-apiserver:v([0-9]+\.[0-9]+\.[0-9]+) ]]; then found=${BASH_REMATCH[1]}; else
  find_version kubeadm
fi
CONFIG=${CONFIG/\"kubernetesVersion\": \"v0.0.0\"/\"kubernetesVersion\": \"v$found\"}
# kubeadm would take a worker's ca.crt, which has no key, for an external CA, and miss a control plane's certificates.
pki=$K/pki
[ -e $pki/apiserver.crt ] || pki=$aside/nothing
printf %s "${CONFIG/\"@PKI@\"/\"$pki\"}" > "$aside/configuration"
phase() { # WORDS...
  local output
  output=$(kubeadm init phase "$@" 2>&1) ||
    fail "kubeadm rejects the settings: $(grep -v '^\[' <<< "$output" | tail -n 12)"
}
render() { KUBEADM_INIT_DRYRUN_DIR=$aside phase "$@" --dry-run --config "$aside/configuration"; }
read_rendered() { # NAME; kubeadm 1.31 makes a folder of its own in ours
  local file
  for file in "$aside/$1" "$aside"/{,tmp/}kubeadm-*/"$1"; do
    [ -s "$file" ] || continue
    read_file "$file"
    content=${content//"$pki"/$K/pki}
    return
  done
  fail "kubeadm has not made $1."
}
require_same() { # PATTERN FILE TEXT
  [ -f "$2" ] || return 0
  [ "$(grep -oE -- "$1" "$2" || true)" = "$(grep -oE -- "$1" <<< "$3" || true)" ] ||
    fail "A running node cannot change $(grep -oE -- "$1" "$2" <(echo "$3") -h | sort -u | tr '\n' ' ')." \
      "Put it back, or set rollout.strategy: replace."
}
printf '%s\n' --- "$JOIN" | cat "$aside/configuration" - > "$aside/with-join"
said=$(kubeadm config validate --config "$aside/with-join" 2>&1) || fail "kubeadm rejects the settings: $said"

if renders kubelet; then
  render kubelet-start
  read_rendered config.yaml
  kubelet_config=$content
  read_rendered kubeadm-flags.env
  kubelet_flags=$content
  require_same '^cgroup(Driver|Root): .*' /var/lib/kubelet/config.yaml "$kubelet_config"
  require_same '--(cloud-provider|root-dir|cert-dir)=[^ "]*' /var/lib/kubelet/kubeadm-flags.env "$kubelet_flags"
  for flag in $(grep -soE -- '--(provider-id|register-with-taints)=[^ "]*' /var/lib/kubelet/kubeadm-flags.env); do
    [[ $kubelet_flags == *"${flag%%=*}="* ]] || kubelet_flags=${kubelet_flags%\"*}" $flag\""$'\n'
  done
fi
if renders etcd; then render etcd local; fi
if [[ $RENDERS =~ kube-(apiserver|controller-manager|scheduler) ]]; then render control-plane all; fi
for name in ${COMPONENTS% kube-vip}; do
  renders "$name" || continue
  others=$(grep -lsx "    component: $name" $K/manifests/* /dev/null | grep -vx "$K/manifests/$name.yaml" || true)
  [ -z "$others" ] || fail "$others is a second manifest of $name, which the kubelet may prefer. Move it away."
  read_rendered "$name.yaml"
  manifests[$name]=$content
done
if renders etcd; then
  require_same '--(name|data-dir|wal-dir|initial-advertise-peer-urls)=.*' $K/manifests/etcd.yaml "${manifests[etcd]}"
  # kubeadm names this member alone, which would start a second cluster if its data were ever gone.
  first=$(grep -E -- '- --initial-cluster(-state)?=' <<< "${manifests[etcd]}")
  joined=$(grep -sE -- '- --initial-cluster(-state)?=' $K/manifests/etcd.yaml) ||
    joined=$first$'\n    - --initial-cluster-state=existing'
  manifests[etcd]=${manifests[etcd]/"$first"/"$joined"}
fi
if renders kube-vip; then manifests[kube-vip]=$VIP; fi

# Those that use them read them again by themselves.
pairs=()
if renders apiserver.crt; then pairs+=(apiserver); fi
if renders etcd.crt; then pairs+=(etcd/server etcd/peer); fi
printf %s "${CONFIG/\"@PKI@\"/\"$aside/pki\"}" > "$aside/signing"
for pair in "${pairs[@]}"; do
  authority=ca
  [[ $pair != etcd/* ]] || authority=etcd/ca
  [ -s $K/pki/$authority.key ] || { warn "$pair.crt keeps its names, as its CA is external."; continue; }
  for kind in crt key; do copy_over $K/pki/$authority.$kind "$aside/pki/$authority.$kind"; done
  phase certs "${pair/\//-}" --config "$aside/signing"
  for kind in key crt; do keep "$K/pki/$pair.$kind"; done
  for kind in key crt; do copy_over "$aside/pki/$pair.$kind" "$K/pki/$pair.$kind"; done
done
"""

_RESTART = r"""
if reloads containerd; then
  make_due containerd
  systemctl restart containerd.service || true
  settle containerd
fi
if grep -qE '^(unit:)?containerd' "$UNDO/due"; then require_containerd; fi
if renders kubelet; then
  set_file /var/lib/kubelet/config.yaml "$kubelet_config" 644 kubelet
  set_file /var/lib/kubelet/kubeadm-flags.env "$kubelet_flags" 644 kubelet
fi
if renders containers; then
  # With these of another policy, the kubelet does not start.
  make_due kubelet
  systemctl stop kubelet
  for file in /var/lib/kubelet/{cpu,memory}_manager_state; do keep $file; rm -f $file; done
fi
if reloads kubelet; then make_due kubelet; fi
if is_due kubelet; then
  systemctl reset-failed kubelet 2> /dev/null || true
  systemctl restart kubelet
  settle kubelet
fi
if [ -s "$UNDO/due" ] || [ -s "$UNDO/sysctl" ]; then await_kubelet; fi
for name in $COMPONENTS; do
  read_file "$K/manifests/$name.yaml"
  if [ -z "${manifests[$name]-kept}" ]; then
    set_file "$K/manifests/$name.yaml" '' 600
  elif [ "${manifests[$name]:-$content}" != "$content" ] || { [ -n "$content" ] && reloads "$name"; }; then
    restart_component "$name" "${manifests[$name]:-}"
  fi
done
settle files
"""


def settings_script(
    name: str, update: Update, steps: Sequence[tuple[str, str]], kubeadm: Mapping[str, str], patience: int
) -> Script:
    """For `transaction`. `steps` are the names and texts of phases and hooks, `kubeadm` is from `kubeadm_settings`."""
    variables = {"NODE": name, "PATIENCE": str(patience), "STEPS": str(len(steps)), "RELOADS": " ".join(update.reloads)}
    variables["RENDERS"] = " ".join(update.renders if kubeadm else ())
    for number, (title, text) in enumerate(steps):
        variables |= {f"NAME_{number}": title, f"STEP_{number}": text}
    rendering = _PATCHES + _RENDER if kubeadm else "kubelet_config='' kubelet_flags=''\n"
    body = BASICS + VERSIONS + CHANGING + "declare -A manifests=()\n" + _PARTS + rendering + _RESTART
    return Script("settings", body, {**variables, **kubeadm})


def with_hook(phase: str, text: str, hook: Hook) -> list[tuple[str, str]]:
    steps = (f"The before hook of phase {phase}", hook.before), (f"Phase {phase}", text)
    return [step for step in (*steps, (f"The after hook of phase {phase}", hook.after)) if step[1]]


def kubeadm_settings(
    node: NodeInputs, endpoint: str, interface: str, *, began_cluster: bool, owners: Mapping[str, Any] | None
) -> dict[str, str]:
    """`owners` is the KubeletConfiguration of a cluster whose control planes are not of our making."""
    cluster, is_server = node.cluster, node.spec.pool.is_control_plane
    if not began_cluster:
        cluster = dataclasses.replace(cluster, kubeadm=dataclasses.replace(cluster.kubeadm, init_configuration={}))
    init, shared, kubelet, *_ = init_documents(dataclasses.replace(node, cluster=cluster), Version(0, 0, 0), endpoint)
    if not is_server:
        kept = ("apiVersion", "kind", "kubernetesVersion", "networking", "imageRepository", "featureGates")
        shared = {key: shared[key] for key in kept if key in shared}
    patches = {path.rpartition("/")[2]: text for path, text in patch_files(node).items()}
    vip = cluster.kube_vip if is_server else None
    return {
        "CONFIG": render([init, {**shared, "certificatesDir": "@PKI@"}, dict(owners or kubelet)]),
        "JOIN": render([join_document(node, MADE_UP)]),
        "VIP": kube_vip_manifest(vip, interface, "/etc/kubernetes/admin.conf") if vip else "",
        "PATCHES": PATCHES,
        "PATCH_LIST": PATCH_LIST,
        "PATCH_NAMES": " ".join(patches),
        **{f"PATCH_{number}": text for number, text in enumerate(patches.values())},
    }
