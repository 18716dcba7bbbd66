"""Facts about a guest, read from the spec of a VMI or of a VM's template: ours, the user's or the server's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ..._model.machine import PREFIX
from ..._model.values import API_PORT

MACHINE_LABEL = PREFIX + "machine"
HOST_KEY_ANNOTATION = PREFIX + "host-key"
ROOT_VOLUME = "root"
CLOUD_INIT_VOLUME = "cloud-init"

Spec = Mapping[str, Any]


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def guest_of(vm: Spec) -> Spec:
    return dig(vm, "spec", "template", "spec") or {}


def volume(guest: Spec, name: str) -> Spec:
    return next((each for each in guest.get("volumes") or () if dig(each, "name") == name), {})


def is_persistent(guest: Spec) -> bool:
    return bool({"dataVolume", "persistentVolumeClaim"} & volume(guest, ROOT_VOLUME).keys())


def secret_name(guest: Spec) -> str:
    return dig(volume(guest, CLOUD_INIT_VOLUME), "cloudInitNoCloud", "secretRef", "name") or ""


def multus_networks(guest: Spec) -> list[str]:
    return [each["name"] for each in guest.get("networks") or () if "multus" in each]


def pod_network(guest: Spec) -> str:
    return next((each["name"] for each in guest.get("networks") or () if "pod" in each), "")


def is_masqueraded(guest: Spec) -> bool:
    return any("masquerade" in each for each in dig(guest, "domain", "devices", "interfaces") or ())


def is_bridged_to_pod(guest: Spec) -> bool:
    return bool(pod_network(guest)) and not is_masqueraded(guest)


def probes_api(guest: Spec) -> bool:
    return bool(dig(guest, "readinessProbe", "httpGet", "port") == API_PORT)


def cpus(guest: Spec) -> int | None:
    cpu = dig(guest, "domain", "cpu") or {}
    if not {"cores", "sockets", "threads"} & cpu.keys():
        return None
    return int((cpu.get("cores") or 1) * (cpu.get("sockets") or 1) * (cpu.get("threads") or 1))


def memory(guest: Spec) -> int | None:
    domain = guest.get("domain")
    return quantity(dig(domain, "memory", "guest") or dig(domain, "resources", "requests", "memory"))


def quantity(value: object) -> int | None:
    """Bytes. The server rewrites 4096Mi as 4Gi, so texts cannot be compared."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?(?:[eE][0-9]{1,2})?)(?:([kKMGTP])(i?))?", str(value))
    if not match:
        return None
    power = "KMGTP".index(match[2].upper()) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)
