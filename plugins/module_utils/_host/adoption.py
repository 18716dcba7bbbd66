"""A node that somebody else has set up: reading it, and putting our marks on it or taking them off."""

from __future__ import annotations

import base64
import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping

from .._base.errors import InvalidInput
from .._model.digest import authority_of
from .._model.extras import MAX_FILE_BYTES
from .._model.survey import LOCAL_PROXY_FILES, PATCHES, HostSurvey, Survey, parse_flags
from .._model.yaml_text import AsKubectl, read_document
from .script import STATE, STATE_FORMAT, Script
from .shell import Shell, output_of

# No line of a key is printed.
_SURVEY = r"""
shopt -s nullglob
K=/etc/kubernetes
setting() { [ ! -f $K/kubelet.conf ] || sed -n "/^ *$1: /{s/^[^:]*: *//;s/[\"'\r]//g;p;q}" $K/kubelet.conf; }
echo "boot $(</proc/sys/kernel/random/boot_id)"
login=$(setting client-certificate)
if [ -f "$login" ]; then cat "$login"; else setting client-certificate-data | base64 -d; fi |
  sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' | { echo "certificate $(base64 -w0)"; }
authority=$(setting certificate-authority)
[ ! -f "$authority" ] || echo "ca $(base64 -w0 "$authority")"
echo "ca $(setting certificate-authority-data)"
if [ -s $K/pki/ca.key ] && [ -s $K/pki/front-proxy-ca.key ] && [ -s $K/pki/etcd/ca.key ]; then echo keys; fi
pid=$(systemctl show -p MainPID --value kubelet 2> /dev/null) || true
[ ! -f "/proc/${pid:-0}/cmdline" ] || echo "command $(base64 -w0 "/proc/$pid/cmdline")"
if [[ $(systemctl cat kubelet 2> /dev/null) == */var/lib/kubelet/kubeadm-flags.env* ]]; then echo reads_flags; fi
[ ! -f /var/lib/kubelet/config.yaml ] || echo "kubelet $(base64 -w0 /var/lib/kubelet/config.yaml)"
program=$(command -v kubelet) && { dpkg -S "$program" || rpm -qf "$program"; } > /dev/null 2>&1 && echo packaged
for path in "$K"/manifests/*; do echo "static $path"; done
{ getent ahostsv4 "$ENDPOINT" || true; } | while read -r address _; do echo "endpoint $address"; done
if [[ $ENDPOINT =~ [a-z] ]] && grep -v '^ *#' /etc/hosts | grep -qwF -- "$ENDPOINT"; then echo in_hosts; fi
look_at() { # PATH [SHOWN]
  [ -f "$1" ] && (($(stat -L -c %s "$1") <= MOST_BYTES)) || return 0
  local sum
  sum=$(sha256sum < "$1")
  echo "sum $(stat -L -c %a "$1") ${sum%% *} $1"
  [ -z "${2:-}" ] || echo "text $(base64 -w0 "$1") $1"
}
while IFS= read -r path; do look_at "$path"; done <<< "$DECLARED"
while IFS= read -r path; do look_at "$path" shown; done <<< "$SHOWN"
for path in "$PATCHES"/{etcd,kube-,kubeletconfiguration,corednsdeployment}*.{yaml,json}; do look_at "$path" shown; done
"""

# The claim comes last, so a host that has it has all.
_ADOPT = r"""
[ "$(</proc/sys/kernel/random/boot_id)" = "$BOOT" ] || { echo "It has restarted, or is another machine." >&2; exit 1; }
install -d -m 700 "$STATE" "$STATE/phases" "$STATE/logs"
exec 9>>"$STATE/lock"
flock -w 60 9
if [ -e "$STATE/machine.json" ]; then
  grep -qF -- "$CLAIM" "$STATE/machine.json" || { echo "It has been claimed meanwhile." >&2; exit 1; }
  exit 0
fi
put_file "$STATE/intent" $'adopt\n'
put_file "$STATE/format" "$FORMAT"$'\n'
put_file "$STATE/patches" "$PATCH_NAMES"$'\n'
[ -z "$SOCKET" ] || put_file "$STATE/cri-socket" "$SOCKET"
while read -r phase stamp; do put_file "$STATE/phases/$phase" "Done $stamp"$'\n'; done <<< "$PHASES"
: > "$STATE/joined"
sync
put_file "$STATE/machine.json" "$CONTENT"$'\n'
sync
"""

# What units and cloud-init go on reading stays.
_DISOWN = r"""
[ -d "$STATE" ] || exit 0
exec 9>>"$STATE/lock"
flock -w 1800 9
if [ -e "$STATE/machine.json" ]; then
  [ -n "$CLAIM" ] && grep -qF -- "$CLAIM" "$STATE/machine.json" || { echo "It has been claimed anew." >&2; exit 1; }
fi
rm -f "$STATE/machine.json"
sync
for path in "$STATE"/*; do [[ $path == */proxy.env || $path == */hosts ]] || rm -rf "$path"; done
rmdir "$STATE" 2> /dev/null || true
"""


def survey_host(shell: Shell, survey: Survey, declared: Collection[str] = ()) -> HostSurvey:
    """`declared` are the paths of files, of which only sums are read."""
    variables = {
        "ENDPOINT": survey.endpoint.rpartition(":")[0],
        "DECLARED": "\n".join(declared),
        "SHOWN": "\n".join([*LOCAL_PROXY_FILES, *survey.audit_policies]),
        "PATCHES": PATCHES,
        "MOST_BYTES": str(MAX_FILE_BYTES),
    }
    lines = defaultdict[str, list[str]](list)
    for line in output_of(shell, Script("survey", _SURVEY, variables, writes=False)).splitlines():
        key, _, value = line.partition(" ")
        lines[key].append(value)
    said = defaultdict(str, {key: values[0] for key, values in lines.items()})
    flags, kubelet = dict(parse_flags(_text(said["command"]).rstrip("\0").split("\0")[1:])), None
    with contextlib.suppress(InvalidInput):
        kubelet = read_document(base64.b64decode(said["kubelet"]), "config.yaml", AsKubectl)
    is_stock = "reads_flags" in lines and flags.get("config") == "/var/lib/kubelet/config.yaml"
    return HostSurvey(
        node=_node_in(said["certificate"]),
        authority=authority_of(said["ca"]),
        boot_id=said["boot"],
        stock_unit=is_stock and isinstance(kubelet, dict),
        kubelet_flags=flags,
        kubelet=kubelet if isinstance(kubelet, dict) else {},
        packaged="packaged" in lines,
        has_ca_keys="keys" in lines,
        texts={path: _text(data) for data, _, path in (line.partition(" ") for line in lines["text"])},
        sums={path: (mode.zfill(3), stamp) for mode, stamp, path in (line.split(" ", 2) for line in lines["sum"])},
        static_pods=lines["static"],
        endpoint_addresses=sorted({*lines["endpoint"]}),
        endpoint_in_hosts="in_hosts" in lines,
    )


def _text(encoded: str) -> str:
    return base64.b64decode(encoded).decode(errors="replace")


def _node_in(certificate: str) -> str:
    from cryptography import x509

    with contextlib.suppress(ValueError, IndexError):
        subject = x509.load_pem_x509_certificate(base64.b64decode(certificate)).subject
        return str(subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value).partition("system:node:")[2]
    return ""


def adopt_script(
    claim: str, uid: str, *, boot: str, phases: Mapping[str, str], patches: Collection[str], socket: str
) -> Script:
    """`phases` count as done, each with its digest. It writes nowhere but in our own folder."""
    variables = {"STATE": STATE, "FORMAT": str(STATE_FORMAT), "CONTENT": claim, "CLAIM": uid, "BOOT": boot}
    variables |= {"PHASES": "\n".join(map(" ".join, phases.items())), "PATCH_NAMES": " ".join(patches)}
    return Script("adopt", _ADOPT, {**variables, "SOCKET": socket})


def disown_script(uid: str) -> Script:
    return Script("disown", _DISOWN, {"STATE": STATE, "CLAIM": uid})
