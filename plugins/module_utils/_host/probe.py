"""What a machine says about itself, in one round trip that changes nothing."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import Refused
from .._model.digest import authority_of
from .._model.encryption import KEY_FILE
from .._model.phases import Condition, Reason
from .._model.stored import Damaged, load_json, require_known_format
from .script import STATE, STATE_FORMAT, Script
from .shell import Shell, output_of

SENTINEL = "/run/cluster-api/bootstrap-success.complete"
RESTORING = f"{STATE}/restore"
IMAGE_FORMAT = 1

_PROBE = r"""
if [ -e "$STATE/lock" ] && ! flock -n "$STATE/lock" true; then echo busy; fi
for file in "$STATE"/phases/*; do
  if [ -f "$file" ] && read -r line < "$file"; then echo "condition ${file##*/} $line"; fi
done
if [ -e "$STATE/format" ]; then echo "format $(<"$STATE/format")"; fi
if [ -e "$STATE/intent" ]; then echo "intent $(<"$STATE/intent")"; fi
if [ -e "$STATE/joined" ]; then echo joined; fi
if [ -s "$STATE/machine.json" ]; then echo "claim $(tr -d '\n' < "$STATE/machine.json")"; fi
if grep -qs @ "$STATE/proxy.env"; then echo proxy_login; fi
if [ -e "$KEY_FILE" ]; then echo encrypts; fi
if [ -e "$STATE/restore/plan" ]; then echo restoring; fi
if [ -e "$STATE/fenced" ]; then echo "fenced $(<"$STATE/fenced")"; fi
echo "boot $(</proc/sys/kernel/random/boot_id)"
if [ -e /etc/kubernetes/kubelet.conf ] || [ -e /var/lib/etcd/member ]; then echo kubernetes_files; fi
if [ -e "$SENTINEL" ]; then echo sentinel; fi
if [ -r /etc/kubernetes/pki/ca.crt ]; then echo "ca $(base64 -w0 /etc/kubernetes/pki/ca.crt)"; fi
if [ -r /usr/share/machinist/image.json ]; then echo "image $(</usr/share/machinist/image.json)"; fi
if [ -s /run/cloud-init/result.json ]; then
  result=$(</run/cloud-init/result.json); echo "cloud_init ${result//$'\n'/}"
elif [ -e /run/cloud-init/status.json ]; then
  echo "cloud_init running"
fi
ip -o -4 address show scope global | while read -r _ link _ address _; do echo "address ${address%/*} $link"; done
ip -4 route show default | while read -r line; do line=${line#* dev }; echo "default ${line%% *}"; done
if [ -n "$ADMIN" ] && [ -r /etc/kubernetes/admin.conf ]; then echo "admin $(base64 -w0 /etc/kubernetes/admin.conf)"; fi
"""


@dataclass(frozen=True, kw_only=True, repr=False)
class Probe:
    """intent: init or join, once kubeadm has been started, or adopt. joined: it ended well. busy: a phase is running.

    claim: a given host's record. encrypts: it has our file of keys for the API server.
    restoring: a restore has stopped it, and not ended. fenced: the UIDs of those that its restore left switched off.
    cloud_init: absent, running, done or error. addresses: each one's interface. ca and admin are in base64.
    """

    busy: bool = False
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    intent: str = ""
    joined: bool = False
    claim: str = ""
    proxy_login: bool = False
    encrypts: bool = False
    restoring: bool = False
    fenced: Sequence[str] = ()
    boot_id: str = ""
    kubernetes_files: bool = False
    sentinel: bool = False
    ca: str = ""
    admin: str = ""
    image: Mapping[str, Any] = field(default_factory=dict)
    cloud_init: str = "absent"
    cloud_init_errors: str = ""
    addresses: Mapping[str, str] = field(default_factory=dict)
    default_interface: str = ""

    @property
    def may_hold_cluster(self) -> bool:
        """An init that never ended holds nothing: nobody joins or gets credentials before it has."""
        return self.joined or self.intent == "join" or (self.kubernetes_files and self.intent != "init")

    @property
    def authority(self) -> str:
        return authority_of(self.ca)

    def condition(self, phase: str) -> Condition:
        return self.conditions.get(phase, Condition(Reason.WAITING))


def probe(shell: Shell, *, admin: bool = False) -> Probe:
    """With `admin`, a control plane also gives its kubeconfig."""
    variables = {"STATE": STATE, "SENTINEL": SENTINEL, "KEY_FILE": KEY_FILE, "ADMIN": "yes" if admin else ""}
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for line in output_of(shell, Script("probe", _PROBE, variables, writes=False)).splitlines():
        key, _, value = line.partition(" ")
        lines[key].append(value)

    def first(key: str) -> str:
        return next(iter(lines.get(key, ())), "")

    require_known_format(first("format") or STATE_FORMAT, STATE_FORMAT, STATE)
    conditions = {}
    for phase, reason, digest, *_ in ([*line.split(), "", ""] for line in lines.get("condition", ())):
        if "." not in phase:
            known = Reason(reason) if reason in set(Reason) - {Reason.DONE} else Reason.WAITING
            conditions[phase] = Condition(Reason.DONE if reason == "Done" else known, digest)
    image = _mapping(first("image"))
    require_known_format(image.get("format", IMAGE_FORMAT), IMAGE_FORMAT, "/usr/share/machinist/image.json")
    cloud_init, errors = _cloud_init(first("cloud_init"))
    return Probe(
        busy="busy" in lines,
        conditions=conditions,
        intent=first("intent"),
        joined="joined" in lines,
        claim=first("claim"),
        proxy_login="proxy_login" in lines,
        encrypts="encrypts" in lines,
        restoring="restoring" in lines,
        fenced=first("fenced").split(),
        boot_id=first("boot"),
        kubernetes_files="kubernetes_files" in lines,
        sentinel="sentinel" in lines,
        ca=first("ca"),
        admin=first("admin"),
        image=image,
        cloud_init=cloud_init,
        cloud_init_errors=errors,
        addresses={line.split()[0]: line.split()[1] for line in lines.get("address", ())},
        default_interface=first("default"),
    )


def _mapping(text: str) -> dict[str, Any]:
    try:
        value = load_json(text or "{}")
    except Damaged:
        value = None
    if not isinstance(value, dict):
        raise Refused("/usr/share/machinist/image.json is damaged.", hint="Remove it, or the machine.")
    return value


def _cloud_init(text: str) -> tuple[str, str]:
    if not text:
        return "absent", ""
    try:
        errors = json.loads(text)["v1"]["errors"]
    except (ValueError, KeyError, TypeError):
        return "running", ""
    return ("error" if errors else "done"), "; ".join(map(str, errors))[:1000]


def log_of(shell: Shell, phase: str) -> str:
    """The tail of a phase's last log."""
    body = 'tail -n 25 "$STATE/logs/$PHASE" 2>/dev/null || true'
    return output_of(shell, Script("log", body, {"STATE": STATE, "PHASE": phase}, writes=False)).strip()
