"""What a machine has of a cluster, read without the API: for a backup, and before a restore."""

from __future__ import annotations

import base64
import contextlib

from .._base.errors import Refused, Unreachable
from .._model import stock
from .._model.backup import Origin
from .._model.digest import authority_of
from .._model.encryption import KEY_FILE
from .._model.extras import MAX_FILE_BYTES
from .._model.restoration import RESTORE_FORMAT, Begun, Holding
from .._model.spec import ClusterSpec
from .._model.stored import Damaged, require_known_format
from .._model.survey import PATCHES
from .._model.values import Version
from .etcd import Etcd
from .probe import RESTORING
from .script import STATE, Script
from .shell import Shell, output_of

ASIDE = "/var/lib/etcd-before-restore"  # Not inside etcd's folder or ours, which a reset empties.
AUTHORITIES = (
    *(f"{stock.PKI}/{name}.{part}" for name in ("ca", "front-proxy-ca", "etcd/ca") for part in ("crt", "key")),
    *(f"{stock.PKI}/sa.{part}" for part in ("key", "pub")),
)

_HOLDING = r"""
root=/etc/kubernetes
if [ -s "$RESTORING/plan" ]; then
  echo "begun $(<"$RESTORING/plan")"
  [ -f $root/manifests/kube-apiserver.yaml ] || root=$(<"$RESTORING/aside")/kubernetes
fi
first() { [ ! -f "$2" ] || sed -n "/^ *$3/{s/^ *$3/$1 /;s/[\"']//g;p;q}" "$2"; } # KEY FILE PREFIX
[ ! -e "$STATE/joined" ] || echo joined
[ ! -f "$root/kubelet.conf" ] || [ ! -f "$root/pki/ca.crt" ] || echo "ca $(base64 -w0 "$root/pki/ca.crt")"
if [ -z "$DATA" ]; then echo "kubelet $(kubelet --version 2> /dev/null || true)"; exit; fi
first image "$root/manifests/kube-apiserver.yaml" 'image: '
first service_cidr "$root/manifests/kube-apiserver.yaml" '- --service-cluster-ip-range='
first pod_cidr "$root/manifests/kube-controller-manager.yaml" '- --cluster-cidr='
first endpoint "$root/admin.conf" 'server: https:..'
first dns_domain /var/lib/kubelet/config.yaml 'clusterDomain: '
[ ! -f /etc/kubernetes/manifests/etcd.yaml ] || echo runs
[ ! -f "$DATA/member/snap/db" ] || echo "database $(stat -c %s "$DATA/member/snap/db")"
place=$DATA
until [ -d "$place" ]; do place=$(dirname "$place"); done
echo "free $(df -B1 --output=avail "$place" /var/lib | tail -n +2 | sort -n | head -n 1)"
if [ -d "$DATA/member" ] && [ "$(stat -c %m "$DATA/member")" != "$(stat -c %m /var/lib)" ]; then
  echo "to_copy $(du -sb "$DATA/member" | cut -f 1)"
fi
"""

_FILES = r"""
shopt -s nullglob
show() {
  local file=$1
  if [ -n "$SET_ASIDE" ] && [[ $1 == /etc/kubernetes/* ]]; then file=$(<"$RESTORING/aside")/${1#/etc/}; fi
  if [ -f "$file" ] && (($(stat -L -c %s "$file") <= MOST_BYTES)); then echo "$(base64 -w0 "$file") $1"; fi
}
while IFS= read -r path; do show "$path"; done <<< "$PATHS"
for path in "$PATCHES"/* /etc/kubernetes/manifests/*.yaml; do show "$path"; done
"""


def data_folder(cluster: ClusterSpec) -> str:
    return stock.data_folder(cluster.kubeadm.cluster_configuration)


def declared_quota(cluster: ClusterSpec) -> int:
    given = [
        flag.get("value")
        for flag in stock.section_of(cluster.kubeadm.cluster_configuration, "etcd").get("extraArgs") or ()
        if flag["name"] == "quota-backend-bytes"
    ]
    return (int(given[-1]) if given and str(given[-1]).isdecimal() else 0) or 2 << 30


def named_by_flags(cluster: ClusterSpec) -> list[str]:
    """The paths in the components' declared flags, but for logs. Beside the CAs, a restore writes nowhere else."""
    configuration = cluster.kubeadm.cluster_configuration
    sections = [stock.section_of(configuration, component) for component in stock.COMPONENTS]
    flags = [flag for section in sections for flag in section.get("extraArgs") or ()]
    values = {str(flag.get("value")) for flag in flags if "log" not in flag["name"].split("-")}
    return sorted(value for value in values if value.startswith("/") and "\n" not in value)


def read_holding(shell: Shell, cluster: ClusterSpec, name: str, *, control_plane: bool) -> Holding:
    variables = {"STATE": STATE, "RESTORING": RESTORING, "DATA": data_folder(cluster) * control_plane}
    output = output_of(shell, Script("holding", _HOLDING, variables, writes=False))
    said = {key: value.strip() for key, _, value in (line.partition(" ") for line in output.splitlines())}
    status, members, origin, authority = None, [], None, authority_of(said.get("ca", ""))
    with contextlib.suppress(Unreachable):
        status = Etcd(shell).status() if "runs" in said else None
        members = [member.name for member in Etcd(shell).members() if member.name] if status else []
    version = Version.find(said.get("image", "").partition("@")[0].rpartition(":")[2])
    if version and authority and said.get("endpoint"):
        origin = Origin(
            cluster=cluster.name,
            machine=name,
            authority=authority,
            version=str(version),
            endpoint=said["endpoint"],
            pod_cidr=said.get("pod_cidr", ""),
            service_cidr=said.get("service_cidr", ""),
            dns_domain=said.get("dns_domain", ""),
            members=members,
            revision=status.revision if status else 0,
        )
    return Holding(
        origin=origin,
        authority=authority,
        kubelet=Version.find(said.get("kubelet", "").rpartition(" ")[2]),
        joined="joined" in said,
        database=int(said.get("database", 0)),
        free=int(said.get("free", 0)),
        to_copy=int(said.get("to_copy", 0)),
        status=status,
        begun=_begun(said["begun"], name) if "begun" in said else None,
    )


def read_files(shell: Shell, cluster: ClusterSpec, name: str, *, set_aside: bool = False) -> dict[str, bytes]:
    """All that a restore needs beside etcd's data, and for the reader the patches and manifests."""
    variables = {
        "PATHS": "\n".join([*AUTHORITIES, KEY_FILE, *named_by_flags(cluster)]),
        "PATCHES": PATCHES,
        "RESTORING": RESTORING,
        "SET_ASIDE": "yes" * set_aside,
        "MOST_BYTES": str(MAX_FILE_BYTES),
    }
    lines = output_of(shell, Script("backup_files", _FILES, variables, writes=False)).splitlines()
    files = {path: base64.b64decode(data) for data, _, path in (line.partition(" ") for line in lines)}
    if missing := [path for path in AUTHORITIES if not files.get(path)]:
        raise Refused(f"{name} lacks {', '.join(missing)}, without which no cluster can be restored.")
    return files


def _begun(text: str, name: str) -> Begun:
    try:
        begun = Begun.decode(text)
    except Damaged as error:
        raise Refused(f"{RESTORING}/plan on {name} is damaged: {error}.", hint="Remove it.") from None
    require_known_format(begun.format, RESTORE_FORMAT, f"{RESTORING}/plan on {name}")
    return begun
