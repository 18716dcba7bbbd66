"""Declared settings as keys with short values, so that a plan can show the old and the new. No secret is among them."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .addons import Addon
from .declaration import Declaration
from .digest import digest
from .extras import File
from .merge import merge
from .phases import Phase
from .spec import Bootstrap, PoolSpec
from .values import LOGIN_IN_URL, format_size, without_files

Settings = dict[str, str]

NOT_SET, NOT_RECORDED, HIDDEN = "(not set)", "(not recorded)", "(hidden)"
MAX_KEYS = 500
MAX_SHOWN = 200
_SECRET_KEY = re.compile(r"passw|secret|token|credential|private|auth\b|key\b|env\b", re.IGNORECASE)
# Any other part of a cloud-config may hold a password: a file, a command, a user.
_HARMLESS_CLOUD_CONFIG = ("locale", "ntp", "package_update", "package_upgrade", "packages", "timezone")


@dataclass(frozen=True)
class Change:
    key: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.key} {self.old} -> {self.new}"


def changes_between(
    old: Mapping[str, str] | None, new: Settings, groups: Sequence[str], prefix: str = ""
) -> list[Change]:
    """Something in `groups`, which may stand below `prefix`, has changed. Without `old`, any of their keys may have."""
    if old is None:
        starts = tuple(f"{start}." for group in groups for start in (group, f"{prefix}.{group}"))
        related = {key: value for key, value in new.items() if f"{key}.".startswith(starts)}
        return [Change(key, NOT_RECORDED, _shown(related.get(key, "as declared"))) for key in related or groups]
    changed = [key for key in sorted({*old, *new}) if old.get(key) != new.get(key)]
    found = [Change(key, _shown(old.get(key, NOT_SET)), _shown(new.get(key, NOT_SET))) for key in changed]
    return found or [Change(group, HIDDEN, HIDDEN) for group in groups]


def build_key(built: Mapping[str, str]) -> str:
    """Of a machine's marks, under which the journal has the settings that it was made with."""
    return f"build.{digest(built)}"


def build_settings(declared: Declaration, pool: PoolSpec) -> Settings:
    parts = {
        "image": pool.image,
        "image_checksum": pool.image_checksum,
        "disk": format_size(pool.disk) if pool.disk else None,
        "disks": {disk.name: format_size(disk.size) for disk in pool.disks},
        "cloud_init": {k: v if k in _HARMLESS_CLOUD_CONFIG else _Secret(v) for k, v in pool.cloud_init.items()},
        "user_data": pool.user_data and _Secret(pool.user_data),
        "ssh.authorized_keys": _keys(pool) if pool.bootstrap is Bootstrap.CLOUD_INIT else {},
        pool.backend: without_files(pool.settings),
    }
    settings = flattened(parts)
    if pool.bootstrap is Bootstrap.CLOUD_INIT:
        settings |= phase_settings(declared, Phase.RUNTIME, pool) | phase_settings(declared, Phase.KUBEADM, pool)
        settings |= phase_settings(declared, Phase.NETWORK, pool) | phase_settings(declared, Phase.EXTRAS, pool)
    return settings


def phase_settings(declared: Declaration, phase: Phase, pool: PoolSpec) -> Settings:
    """What Declaration.digest_of covers."""
    cluster = declared.cluster
    if phase is Phase.NETWORK:
        return flattened({"network.tunnel": cluster.network.tunnel})
    if phase is Phase.EXTRAS:
        lists = {"kernel_modules": pool.kernel_modules, "packages.extra": pool.packages.extra}
        return flattened(
            {
                **{key: dict.fromkeys(names, "present") for key, names in lists.items()},
                "files": {file.path: _file(file) for file in pool.files},
                "sysctl": pool.sysctl,
                "ssh.authorized_keys": _keys(pool),
            }
        )
    if phase is Phase.KUBEADM:
        kubelet = merge(cluster.kubeadm.kubelet_configuration, pool.kubeadm.kubelet_configuration, joins_lists=False)
        shared: dict[str, Any] = {"kubelet_configuration": kubelet}
        if pool.is_control_plane:
            shared["cluster_configuration"] = cluster.kubeadm.cluster_configuration
        return flattened(
            {
                "kubeadm": {**_written(pool.kubeadm), **shared},
                "cloud_provider": _written(cluster).get("cloud_provider"),
                "kube_vip": cluster.kube_vip if pool.is_control_plane else None,
            }
        )
    secrets = declared.secrets if cluster.proxy or phase is Phase.RUNTIME else ""
    return flattened(
        {
            "proxy": cluster.proxy,
            "trusted_cas": [f"certificate {digest(text, 8)}" for text in cluster.trusted_cas],
            "credentials": secrets and _Secret(secrets),
            "registries": cluster.registries if phase is Phase.RUNTIME else None,
            "containerd": pool.containerd if phase is Phase.RUNTIME else None,
        }
    )


def annotation_settings(annotations: Mapping[str, str]) -> Settings:
    return flattened({"annotations": annotations})


def chart_settings(addon: Addon, secrets: Mapping[str, str]) -> Settings:
    """`secrets` stand for its secret values."""
    hidden = {f"values.{key}": HIDDEN + stamp for key, stamp in secrets.items()}
    chart = {"chart": addon.chart.rpartition("/")[2], **({"version": addon.version} if addon.version else {})}
    return {**flattened({"values": addon.values}), **hidden, **chart}


def cluster_settings(declared: Declaration, group: str) -> Settings:
    """`group` is a key of the cluster's record: configuration or manifests."""
    if group == "manifests":
        objects = {f"{m['kind']}/{m['metadata']['name']}": _Secret(m) for m in declared.manifests}
        return flattened({"network": {"manifests": objects}})
    shared = ("cluster_configuration", "kubelet_configuration", "kube_proxy_configuration")
    validity = declared.cluster.certificates.validity
    kubeadm = {key: getattr(declared.cluster.kubeadm, key) for key in shared}
    return flattened({"kubeadm": kubeadm, "certificates.validity": validity and f"{validity / 86400:g}d"})


@dataclass(frozen=True)
class _Secret:
    value: Any


def _file(file: File) -> object:
    return _Secret(file) if file.secret else f"{len(file.data)} bytes ({digest(file, 6)}), mode {file.mode}"


def _keys(pool: PoolSpec) -> dict[str, str]:
    """By the end of each key, with its comment."""
    return {f"...{line.split()[1][-12:]}": " ".join(line.split()[2:]) or "present" for line in pool.ssh.authorized_keys}


def _shown(value: str) -> str:
    return HIDDEN if value.startswith(HIDDEN) else value


def _written(section: Any) -> dict[str, Any]:
    values = {field.name: (getattr(section, field.name), field.metadata) for field in dataclasses.fields(section)}
    return {name: value for name, (value, facts) in values.items() if facts and value != facts["default"]}


def flattened(parts: Mapping[str, Any]) -> Settings:
    return dict(sorted(leaf for key, value in parts.items() if value for leaf in _leaves(key, value))[:MAX_KEYS])


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if dataclasses.is_dataclass(value) and not isinstance(value, _Secret):
        value = _written(value) or "{}"
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        flags = all(isinstance(item, Mapping) and item.keys() == {"name", "value"} for item in value)
        value = {item["name"]: item["value"] for item in value} if flags else dict(enumerate(value))
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(f"{key}.{name}", item)
        return
    text = (
        str(value) if isinstance(value, str) or not isinstance(value, list | tuple) else json.dumps(value, default=str)
    )
    plain = text.isprintable() and len(text) <= MAX_SHOWN and not LOGIN_IN_URL.search(text)
    secret = isinstance(value, _Secret) or _SECRET_KEY.search(key) or ("=" in text and _SECRET_KEY.search(text))
    # Enough of a digest to tell that it changed, and too little to confirm a guess.
    yield key[:MAX_SHOWN], text if plain and not secret else HIDDEN + digest(value, 4)
