"""What users write under `metal`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._base.errors import InvalidInput
from ..._model.fields import Choice, ListOf, MapOf, Text, setting
from ..._model.machine import PREFIX
from ..._model.rules import refuse_fields
from ..._model.spec import Bootstrap, PoolSpec
from ..._model.values import HOST, LABEL_KEY, URL, Duration, IpAddress, LabelValue, LocalPath
from .user_data import ignition_of

LOGIN_USER = "metal"

_ID = Text(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}", "an ID of metal-stack: letters, digits, '.', '_' and '-'")
_RESERVED_TAGS = (PREFIX, "machine.metal-stack.io/")


@dataclass(frozen=True, kw_only=True)
class MetalSettings:
    url: str = setting(URL, "Where metal-api is, without /v1, as in https://api.example/metal.")
    project: str = setting(_ID, "The ID of the project that machines are allocated in.")
    partition: str = setting(_ID, "The partition to allocate in.", "")
    size: str = setting(_ID, "The size of the hardware.", "")
    networks: tuple[str, ...] = setting(ListOf(_ID), "IDs of networks: one private network, and external ones.", ())
    default_external_network: str = setting(_ID, "The network whose addresses are reported as ExternalIP.", "")
    connect_to: str = setting(Choice("internal", "external"), "The address that the controller uses.", "internal")
    filesystem_layout: str = setting(_ID, "The disk layout; by default the one for the size and image.", "")
    dns_servers: tuple[str, ...] = setting(ListOf(IpAddress()), "By default those of the partition.", ())
    ntp_servers: tuple[str, ...] = setting(ListOf(HOST), "By default those of the partition.", ())
    tags: Mapping[str, str] = setting(MapOf(LabelValue(), LABEL_KEY), "Further tags of each machine.", {})
    hmac_role: str = setting(Choice("view", "edit", "admin"), "The role that the HMAC key belongs to.", "edit")
    ca_file: str = setting(LocalPath(), "CA certificates for metal-api; the system's by default.", "")
    request_timeout: int = setting(Duration(), "How long metal-api may take to answer.", 60)

    @property
    def base_url(self) -> str:
        return self.url.rstrip("/").removesuffix("/v1")


def check_pool(pool: PoolSpec) -> None:
    settings: MetalSettings = pool.settings

    def refuse(field: str, problem: str, hint: str = "") -> InvalidInput:
        return InvalidInput(f"{pool.path}.{field}", problem, hint=hint)

    refuse_fields(pool, ("cpus", "memory", "disk"), hint="Choose the hardware with metal.size.")
    refuse_fields(pool, ("image_checksum",))
    if pool.bootstrap is Bootstrap.CLOUD_INIT:
        problem = "cloud_init would put a join token in user data, which metal-api shows to every viewer."
        raise refuse("bootstrap", problem, "Use ssh.")
    if not pool.image:
        raise refuse("image", "is required on the metal backend.", "Give an image's ID, as in ubuntu-26.04.")
    _ID.parse(pool.image, f"{pool.path}.image")
    for name, listing in (("partition", "partition"), ("size", "size"), ("networks", "network")):
        if not getattr(settings, name):
            raise refuse(f"metal.{name}", "is required.", f"`metalctl {listing} ls` lists them.")
    if len(set(settings.networks)) < len(settings.networks):
        raise refuse("metal.networks", "names a network twice.")
    if settings.connect_to == "external" and settings.default_external_network not in settings.networks:
        problem = "external needs a default_external_network that is among networks."
        raise refuse("metal.connect_to", problem, "Or use internal, with ssh.proxy_jump.")
    if not settings.request_timeout:
        raise refuse("metal.request_timeout", "must be at least 1 second.")
    for key in settings.tags:
        if key.startswith(_RESERVED_TAGS):
            raise refuse("metal.tags", f"{key} has a reserved prefix.", "Use another.")
    if pool.ssh.user not in ("", LOGIN_USER) and not pool.user_data:
        problem = f"the images of metal-stack admit only the user {LOGIN_USER}."
        raise refuse("ssh.user", problem, f"Give this pool ssh: {{user: {LOGIN_USER}}}.")
    ignition_of(pool, from_outside=False)
