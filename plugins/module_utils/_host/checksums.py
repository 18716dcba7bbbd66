"""The files that we write on a node, and which of them somebody has changed since."""

from __future__ import annotations

from .script import STATE, Script
from .shell import Shell, output_of

DECLARED_FILES = f"{STATE}/extras/files"

# What a phase changes is noted when it ends, whichever program has written it. So only the rest is by hand.
CHECKSUMS = rf"""
sums_now() {{
  local path paths=(/etc/kubernetes/manifests/{{etcd,kube-{{apiserver,controller-manager,scheduler,vip}}}}.yaml
    /etc/kubernetes/patches/* /var/lib/kubelet/{{config.yaml,kubeadm-flags.env}}
    /etc/containerd/{{config.toml,certs.d/*/hosts.toml}} /etc/systemd/system/containerd.service.d/machinist-proxy.conf
    /etc/sysctl.d/99-zzz-machinist.conf /etc/modules-load.d/machinist-extra.conf
    /{{usr/local/share/ca-certificates,etc/pki/ca-trust/source/anchors}}/machinist-*.crt)
  if [ -f {DECLARED_FILES} ]; then while IFS=$'\t' read -r path _; do paths+=("$path"); done < {DECLARED_FILES}; fi
  sha256sum -- "${{paths[@]}}" 2> /dev/null || true
}}
note_sums() {{ # SUMS_BEFORE [PATHS]; those paths are noted even if they have not changed
  local line now
  local -A before=() after=() noted=()
  now=$(sums_now)
  [ "$now" != "$1" ] || [ -n "${{2:-}}" ] || [ ! -f {STATE}/sums ] || return 0
  while IFS= read -r line; do [ -z "$line" ] || after[${{line:66}}]=$line; done <<< "$now"
  if [ -f {STATE}/sums ]; then
    while IFS= read -r line; do [ -z "$line" ] || noted[${{line:66}}]=$line; done < {STATE}/sums
    while IFS= read -r line; do [ -z "$line" ] || before[${{line:66}}]=$line; done <<< "$1"
    while IFS= read -r line; do [ -z "$line" ] || before[$line]=unknown; done <<< "${{2:-}}"
  fi
  for line in "${{!before[@]}}" "${{!after[@]}}"; do
    [ "${{before[$line]:-}}" = "${{after[$line]:-}}" ] || noted[$line]=${{after[$line]:-}}
  done
  printf '%s\n' "${{noted[@]}}" > {STATE}/sums.new
  mv -f {STATE}/sums.new {STATE}/sums
}}
"""

_CHANGED = rf"""
[ -f {STATE}/sums ] || exit 0
echo noted
now=$'\n'$(sums_now)$'\n'
while IFS= read -r line; do [[ -z $line || $now == *$'\n'"$line"$'\n'* ]] || echo "${{line:66}}"; done < {STATE}/sums
"""


def changed_by_hand(shell: Shell) -> list[str] | None:
    """Removed ones too. None for a machine on which no phase has noted any."""
    lines = output_of(shell, Script("changed_files", CHECKSUMS + _CHANGED, writes=False)).splitlines()
    return sorted(lines[1:]) if lines else None
