"""Giving a host back as we found it. Packages and images stay."""

from __future__ import annotations

from collections.abc import Collection

from .endpoint import UNDO_ENDPOINT
from .extras import UNDO_EXTRAS
from .packages import UNDO_PACKAGES
from .preparation import BASICS, PACKAGE_MANAGER, SERVICES
from .runtime import UNDO_RUNTIME
from .script import STATE, Script
from .system import UNDO_HOST
from .transaction import BOOT_UNITS
from .trust import UNDO_TRUST
from .undo_kubeadm import NOTE_NETWORK, UNDO_KUBEADM, UNDO_NETWORK

# Folders that we may make, each before the one that holds it.
_FOLDERS = """
folders=(/etc/kubernetes/{patches,manifests,} /etc/cni/{net.d,} /etc/containerd/{certs.d,} /etc/apt/keyrings
  /etc/systemd/system/{kubelet,containerd}.service.d /var/lib/{cni,etcd,kubelet})
"""

# At the claim. `kubeadm reset` empties the two folders that are copied.
NOTE_FOUND = rf"""
{NOTE_NETWORK}{_FOLDERS}
note_found() {{
  local path
  rm -rf "$STATE/found" "$STATE/changes"
  note_network
  for path in "${{folders[@]}}"; do [ ! -d "$path" ] || echo "$path"; done > "$STATE/found/folders"
  mkdir -p "$STATE/found/etc" "$STATE/found/var/lib"
  [ ! -d /etc/kubernetes ] || cp -a /etc/kubernetes "$STATE/found/etc/"
  for path in /var/lib/kubelet/* /var/lib/kubelet/.[!.]*; do
    [ ! -f "$path" ] || cp -a --parents "$path" "$STATE/found/"
  done
}}
"""

# The record goes last, so a reset that is cut off is repeated. A host on which no phase ran is left as it is.
_RESET = rf"""
if [ -e "$STATE/format" ]; then
  rm -f "$STATE/joined" "$STATE/phases/"* {BOOT_UNITS}
  if [ -e "$STATE/intent" ]; then
    rm -rf /run/cluster-api /etc/kubernetes/patches
    undo_kubeadm
    undo_network
  fi
  undo_endpoint
  undo_runtime
  undo_extras
  undo_packages
  undo_host
  undo_trust
  make_due units
  reload_units
  for path in "${{folders[@]}}"; do
    grep -qsxF "$path" "$STATE/found/folders" || rmdir "$path" 2>/dev/null || true
  done
  rm "$STATE/format"
fi
for path in "$STATE"/*; do [[ $path == */machine.json || $path == */lock ]] || rm -rf "$path"; done
rm -rf "$STATE"
"""

_OWN_CLAIM = r"""
[ -d "$STATE" ] || exit 0
exec 9>>"$STATE/lock"
flock -w 1800 9
grep -qsF -- "$CLAIM" "$STATE/machine.json" || exit 0
"""


def reset_script(uid: str, in_use: Collection[str] = ()) -> Script:
    """It does nothing on a host that has been claimed anew while it waited for the lock. The keys `in_use` stay."""
    phases = UNDO_ENDPOINT + UNDO_RUNTIME + UNDO_EXTRAS + UNDO_PACKAGES + UNDO_HOST + UNDO_TRUST
    functions = BASICS + PACKAGE_MANAGER + SERVICES + UNDO_KUBEADM + UNDO_NETWORK + phases + _FOLDERS
    return Script("reset", _OWN_CLAIM + functions + _RESET, {"STATE": STATE, "CLAIM": uid, "IN_USE": " ".join(in_use)})
