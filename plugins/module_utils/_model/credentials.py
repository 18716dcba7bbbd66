"""Secrets, which never stand in a declaration. Each comes from the `credentials` option or the environment."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import InvalidInput
from .fields import Document, Kind, MapOf, Section, Text, is_empty, require_mapping, setting
from .values import Kubeconfig


class _Secret(Kind):
    def parse(self, value: Any, path: str) -> str:
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise InvalidInput(path, "must be text.", hint="Put it in quotes.")
        return Text().parse(value, path)

    def schema(self) -> dict[str, Any]:
        return {"type": "string"}


@dataclass(frozen=True, kw_only=True, repr=False)
class HostCredentials:
    ssh_password: str = setting(_Secret(), "The login password.", "")
    sudo_password: str = setting(_Secret(), "The password for sudo.", "")


@dataclass(frozen=True, kw_only=True, repr=False)
class Credentials(HostCredentials):
    """The environment variable of each is its name in capitals after MACHINIST_; mappings are JSON there."""

    ssh_private_key: str = setting(_Secret(), "The text of a private key.", "")
    ssh_key_passphrase: str = setting(_Secret(), "The passphrase of the private key.", "")
    hosts: Mapping[str, HostCredentials] = setting(MapOf(Section(HostCredentials)), "Passwords by host name.", {})
    join_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the cluster to join; path or content.", "")
    kubevirt_kubeconfig: str | Mapping[str, Any] = setting(Kubeconfig(), "Of the hosting cluster.", "")
    metal_hmac_key: str = setting(_Secret(), "An HMAC key of metal-api.", "")
    metal_token: str = setting(_Secret(), "A bearer token of metal-api.", "")
    registry_passwords: Mapping[str, str] = setting(MapOf(_Secret()), "Passwords by registry host.", {})
    proxy_login: str = setting(_Secret(), "user:password for the HTTP proxy.", "")
    backend: Mapping[str, Any] = setting(Document(), "For a backend from another collection.", {})

    def secrets(self) -> Iterator[str]:
        yield from (self.ssh_password, self.sudo_password, self.ssh_private_key, self.ssh_key_passphrase)
        yield from (self.metal_hmac_key, self.metal_token, self.proxy_login, *self.registry_passwords.values())
        yield from (value for value in self.backend.values() if isinstance(value, str))
        for host in self.hosts.values():
            yield from (host.ssh_password, host.sudo_password)


def parse_credentials(given: Any, environment: Mapping[str, str]) -> Credentials:
    section = Section(Credentials)
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput("credentials", "must be a mapping.")
    values = dict(require_mapping(given or {}, "credentials"))
    for name, facts in section.settings.items():
        variable = f"MACHINIST_{name.upper()}"
        text = environment.get(variable)
        if text and is_empty(values.get(name)):
            try:
                values[name] = json.loads(text) if facts["default"] == {} else text
            except ValueError:
                raise InvalidInput(variable, "is not JSON.") from None
    return section.parse(values, "credentials")
