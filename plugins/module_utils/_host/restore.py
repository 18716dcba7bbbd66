"""The scripts of a restore. Each may be run again, and none deletes what etcd held before."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Iterable, Mapping

from .._model.encryption import KEY_FILE
from .._model.restoration import SURVIVOR, Begun, room_for
from .._model.spec import ClusterSpec
from .._model.values import Version
from .components import CONTAINERS, HEALTH
from .holding import ASIDE, AUTHORITIES, data_folder, named_by_flags
from .kubeadm import init_script
from .kubeadm_config import NodeInputs
from .preparation import BASICS
from .probe import RESTORING
from .script import STATE, Script

SNAPSHOT = f"{STATE}/snapshot/db"

_HAS_SNAPSHOT = '[ ! -f "$SNAPSHOT" ] || [ "$(cat "$SNAPSHOT.sum")" != "$SUM" ] || echo yes'

_RECEIVE = r"""
rm -rf "${SNAPSHOT%/*}"
install -d -m 700 "${SNAPSHOT%/*}"
free=$(df -B1 --output=avail "${SNAPSHOT%/*}" | tail -n 1)
((free >= NEEDED)) || fail "The disk is too full: $((NEEDED >> 20)) MiB are needed, and $((free >> 20)) are free."
arrived=$(tee "$SNAPSHOT.new" | sha256sum)
[ "$arrived" = "$SUM  -" ] || fail "The snapshot has not arrived whole."
echo "$SUM" > "$SNAPSHOT.sum"
sync
mv "$SNAPSHOT.new" "$SNAPSHOT"
"""

# The manifests stay away over a reboot too, so a cut-off change of settings must not bring them back.
_FENCE = r"""
read_file "$RESTORING/plan"
[[ $content == "$PLAN" || $content == "$BEFORE" ]] || fail "Another restore has begun here since the plan was made."
[ -n "$content" ] || rm -rf "$RESTORING"
if [ -e "$RESTORING/emptied" ] && [ "$content" = "$PLAN" ]; then exit 0; fi
if [ -e "$RESTORING/emptied" ] || [ ! -s "$RESTORING/aside" ]; then
  install -d -m 700 "$ASIDE"
  aside=$(mktemp -d "$ASIDE/$(date -u +%Y%m%dT%H%M%SZ)-XXX")
  [ ! -d $K ] || cp -a $K "$aside/kubernetes"
  set_file "$RESTORING/aside" "$aside" 600
  rm -f "$RESTORING/emptied"
fi
sync
set_file "$RESTORING/plan" "$PLAN" 600
rm -rf "$STATE/undo"
for name in $COMPONENTS; do rm -f "$K/manifests/$name.yaml"; done
sync
if ! has ctr; then
  [ ! -e "$STATE/intent" ] || fail "This machine lacks containerd's ctr, by which the components are stopped."
elif systemctl -q is-active containerd; then
  # A kubelet that has not yet seen the manifests go would start them again.
  systemctl stop kubelet
  stop_containers "$(for name in $COMPONENTS; do [ "$name" = etcd ] || containers "$name"; done)"
  stop_containers "$(containers etcd)"
fi
! (: > /dev/tcp/127.0.0.1/2379) 2> /dev/null || fail "etcd is still running."
[ -z "$VIP" ] || ip -4 address flush to "$VIP/32"
"""

# The next kubeadm phase finds an attempt that did not end, and resets the rest.
_UNJOIN = r"""
systemctl stop kubelet 2> /dev/null || true
rm -f "$STATE/joined" "$STATE"/phases/{endpoint,kubeadm,network} "$STATE"/due/{renewal,restart_components}
"""

_SET_ASIDE = rf"""
read_file "$RESTORING/plan"
[ -n "$content" ] || exit 0
[ "$content" = "$PLAN" ] || fail "Another restore has begun here."
if [ ! -e "$RESTORING/emptied" ]; then
  aside=$(<"$RESTORING/aside")
  if [ -d "$DATA/member" ] && [ ! -d "$aside/member" ]; then
    if [ "$(stat -c %m "$DATA/member")" = "$(stat -c %m "$aside")" ]; then
      mv -T "$DATA/member" "$aside/member"
    else
      rm -rf "$aside/part"
      cp -a "$DATA/member" "$aside/part"
      sync
      mv -T "$aside/part" "$aside/member"
    fi
    sync
  fi
  [ ! -d "$aside/member" ] || rm -rf "$DATA/member"
  {_UNJOIN}
  sync
  : > "$RESTORING/emptied"
fi
[ -n "$IS_SEED" ] || rm "$RESTORING/plan"
sync
"""

# Clients must never see a revision twice. So it goes by the clock, at a pace that no cluster keeps up, and is then
# above all that any earlier restore has led to.
RESTORE_DATA = r"""
drop_container() {
  ctr -n k8s.io tasks delete --force machinist-restore &> /dev/null || true
  ctr -n k8s.io containers delete machinist-restore &> /dev/null || true
}
restore_data() { # IMAGE SNAPSHOT OPTION...
  local tool revision bump folder run=(ctr -n k8s.io run --rm)
  install -d -m 700 "$DATA"
  for folder in "${2%/*}" "$DATA"; do run+=(--mount "type=bind,src=$folder,dst=$folder,options=rbind:rw"); done
  run+=("$1" machinist-restore)
  for tool in etcdutl etcdctl; do
    drop_container
    if revision=$("${run[@]}" $tool snapshot status "$2" -w json); then break; fi
  done
  [[ $revision =~ \"revision\":\ *([0-9]+) ]] || { echo "The programs of $1 cannot read $2."; exit 1; }
  bump=$(($(date +%s) * 10000 - BASH_REMATCH[1]))
  rm -rf "$DATA/restored" "$DATA/member"
  "${run[@]}" $tool snapshot restore "${@:2}" --data-dir "$DATA/restored" --name "$NODE" \
    --initial-cluster "$NODE=$PEER" --initial-advertise-peer-urls "$PEER" \
    --initial-cluster-token "machinist-$RANDOM$RANDOM" \
    --bump-revision $((bump > 1000000000 ? bump : 1000000000)) --mark-compacted
  mv -T "$DATA/restored/member" "$DATA/member"
  rm -rf "$DATA/restored"
}
"""

_SEED = r"""
[ -e "$RESTORING/emptied" ] && [ "$(<"$RESTORING/plan")" = "$PLAN" ] ||
  { echo "This restore no longer holds the machine."; exit 1; }
while read -r data mode path; do
  [ ! -e "$path" ] || [[ " $AUTHORITIES " == *" $path "* ]] || continue  # The declaration's own file stands.
  base64 -d <<< "${data#=}" | install -D -m "$mode" /dev/stdin "$path"
done <<< "$FILES"
image=$(kubeadm config images list --config "$config" | grep -E '(^|/)etcd[:@]')
[ -n "$(ctr -n k8s.io images list -q "name==$image")" ] || kubeadm config images pull --config "$config"
if [ -n "$SNAPSHOT" ]; then
  restore_data "$image" "$SNAPSHOT"
else
  restore_data "$image" "$(<"$RESTORING/aside")/member/snap/db" --skip-hash-check
fi
sync
"""

# Without a restart it would keep pods that the restored cluster has never heard of.
_TAKE_BACK = r"""
HAD_LEASE=yes
systemctl reset-failed kubelet 2> /dev/null || true
systemctl restart kubelet
systemctl try-restart machinist-network.service 2> /dev/null || true
await_kubelet
"""

_END = r"""
read_file "$RESTORING/plan"
[ -z "$content" ] || [ "$content" = "$PLAN" ] || fail "Another restore has begun here."
set_file "$STATE/fenced" "$FENCED" 600
rm -f "$RESTORING/plan"
sync
rm -rf "$RESTORING" "${SNAPSHOT%/*}"
"""


def has_snapshot_script(begun: Begun) -> Script:
    return Script("has_snapshot", _HAS_SNAPSHOT, {"SNAPSHOT": SNAPSHOT, "SUM": begun.snapshot}, writes=False)


def receive_script(begun: Begun, size: int) -> Script:
    """The snapshot is its standard input."""
    variables = {"SNAPSHOT": SNAPSHOT, "SUM": begun.snapshot, "NEEDED": str(room_for(size))}
    return Script("receive_snapshot", BASICS + _RECEIVE, variables)


def fence_script(cluster: ClusterSpec, name: str, begun: Begun, before: str, patience: int) -> Script:
    """Stops the control plane for good. `before` is the restore that the plan found begun there, if any."""
    variables = {"NODE": name, "PATIENCE": str(patience), "ASIDE": ASIDE, "BEFORE": before}
    variables["VIP"] = cluster.kube_vip.address if cluster.kube_vip else ""
    return _script("fence", CONTAINERS + _FENCE, begun, variables)


def set_aside_script(cluster: ClusterSpec, name: str, begun: Begun) -> Script:
    """After it the machine is no node. On all but the seed, the restore has then ended."""
    return _script(
        "set_aside", _SET_ASIDE, begun, {"DATA": data_folder(cluster), "IS_SEED": "yes" * (name == begun.seed)}
    )


def seed_script(
    node: NodeInputs, version: Version, endpoint: str, interface: str, begun: Begun, files: Mapping[str, bytes]
) -> Script:
    """kubeadm's init, over the restored data and with the old CAs."""
    data, paths = data_folder(node.cluster), [p for p in (*AUTHORITIES, *named_by_flags(node.cluster)) if p in files]
    modes = {path: "644" if path in AUTHORITIES and not path.endswith(".key") else "600" for path in paths}
    keys = files.get(KEY_FILE, b"").decode()
    script = init_script(node, version, endpoint, interface, keys, restores=RESTORE_DATA + _SEED)
    variables = {
        "RESTORING": RESTORING,
        "PLAN": begun.encode(),
        "AUTHORITIES": " ".join(AUTHORITIES),
        "DATA": data,
        "NODE": node.spec.name,
        "PEER": f"https://{node.address}:2380",
        "SNAPSHOT": SNAPSHOT * (begun.source != SURVIVOR),
        "FILES": "\n".join(f"={base64.b64encode(files[path]).decode()} {modes[path]} {path}" for path in modes),
    }
    return dataclasses.replace(script, variables={**script.variables, **variables})


def take_back_script(name: str, patience: int) -> Script:
    return Script("take_back", BASICS + CONTAINERS + HEALTH + _TAKE_BACK, {"NODE": name, "PATIENCE": str(patience)})


def unjoin_script() -> Script:
    return Script("unjoin", BASICS + _UNJOIN)


def end_script(begun: Begun, fenced: Iterable[str] = ()) -> Script:
    """The journal has the UIDs in `fenced` too, but cannot be read when a run looks for control planes to start."""
    return _script("unfence", _END, begun, {"SNAPSHOT": SNAPSHOT, "FENCED": " ".join(fenced)})


def _script(name: str, body: str, begun: Begun, variables: Mapping[str, str]) -> Script:
    return Script(name, BASICS + body, {"RESTORING": RESTORING, "PLAN": begun.encode(), **variables})
