"""The journal: what runs have approved and begun, kept where no kubelet can write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .digest import digest
from .spec import Role
from .stored import Damaged, dump_json, fields_of, load_json, read_fields

JOURNAL_FORMAT = 1
MACHINE, ARRIVAL, SETTINGS, OWNED, HOSTS = "machine.", "arrival.", "settings.", "owned.", "hosts"
REBOOTS, ADOPTION = "reboots", "adoption"


class Work(StrEnum):
    REMOVE = "remove"
    REPLACE = "replace"  # Its successor is on the way. Once the machine itself is marked, this becomes REMOVE.
    UPDATE = "update"
    EVACUATE = "evacuate"
    REPAIR = "repair"
    REBOOT = "reboot"
    RENEW = "renew"
    SETTINGS = "settings"
    NETWORK = "network"
    OFF = "off"
    ARRIVE = "arrive"
    FENCED = "fenced"  # A restore could not reach this control plane, so it has an old etcd and must never start.


# After other work a machine may be back with a blank disk, and is then joined again.
KEEPS_DISK = (Work.UPDATE, Work.REBOOT, Work.RENEW, Work.SETTINGS, Work.NETWORK)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Work on one machine. `uid` is the machine's, and `place` its backend and location.

    partner: its successor, or for an arrival the machine whose place it takes. target: what the replacement aims at.
    tries: how many runs have carried it out in vain. deadline: of an evacuation, by the cluster's clock.
    pauses: the points at which its chain waits for the user's tasks. passed: those that it is past.
    volumes: the claims whose loss was approved with it.
    """

    work: Work
    pool: str = ""
    uid: str = ""
    node_uid: str = ""
    place: Sequence[str] = ()
    partner: str = ""
    target: str = ""
    tries: int = 0
    deadline: float = 0
    pauses: Sequence[str] = ()
    passed: Sequence[str] = ()
    volumes: Sequence[str] = ()
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class NotedHost:
    """How a given host was reached when it joined. `host_key` is a digest; the key itself is in its Node's record."""

    backend: str
    pool: str
    role: Role
    ssh: Mapping[str, Any]
    address: str = ""
    host_key: str = ""
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reboots:
    """A rolling restart that has not ended. request: a digest of what was asked for. since: when it last got further.

    boots: of the nodes that are still to do, as they were at its beginning.
    """

    request: str
    since: float
    boots: Mapping[str, str]
    unknown: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def mark_of(boot_id: str) -> str:
        """Short, so that 5,000 fit in a ConfigMap."""
        return digest(boot_id, 8)


class Standing(StrEnum):
    BEGUN = "begun"
    DONE = "done"
    LEAVING = "leaving"


class Limit(StrEnum):
    NO_ENDPOINT = "no_endpoint"
    LOCAL_PROXY = "local_proxy"
    NO_TOKENS = "no_tokens"


@dataclass(frozen=True, kw_only=True)
class Adoption:
    """Until it is done, only adopt and release may run. See Findings for the rest.

    unexpressed: by "NAME VERSION" of a Node, as an upgrade is the end of it.
    """

    standing: Standing
    limits: Sequence[str] = ()
    holders: Sequence[str] = ()
    needed_files: Sequence[str] = ()
    unexpressed: Mapping[str, str] = field(default_factory=dict)
    unknown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Journal:
    """settings: those last applied, by the digest that a machine keeps of them. damaged: why, by key.

    owned: by pool, every label and taint that it has ever declared, so that we remove no other.
    """

    machines: Mapping[str, Entry] = field(default_factory=dict)
    arrivals: Mapping[str, Entry] = field(default_factory=dict)
    hosts: Mapping[str, NotedHost] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    owned: Mapping[str, Sequence[str]] = field(default_factory=dict)
    reboots: Reboots | None = None
    adoption: Adoption | None = None
    damaged: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def decode(cls, data: Mapping[str, str]) -> Journal:
        parts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        reboots = adoption = None
        for key, text in data.items():
            kind, dot, name = key.partition(".")
            try:
                if kind + dot in (MACHINE, ARRIVAL):
                    parts[f"{kind}s"][name] = read_fields(Entry, load_json(text))
                elif kind + dot in (SETTINGS, OWNED):
                    parts[kind][name] = _texts(load_json(text), dict if kind + dot == SETTINGS else list)
                elif key == HOSTS:
                    parts[key] = _decode_hosts(load_json(text))
                elif key == REBOOTS:
                    reboots = read_fields(Reboots, load_json(text))
                elif key == ADOPTION:
                    adoption = Adoption(standing=Standing.BEGUN)  # So a damaged one stops all runs but adopt.
                    adoption = read_fields(Adoption, load_json(text))
            except Damaged as error:
                parts["damaged"][key] = str(error)
        return cls(**parts, reboots=reboots, adoption=adoption)


def encode_entry(entry: Entry) -> str:
    return dump_json({key: value for key, value in fields_of(entry).items() if value or key in entry.unknown})


def encode_hosts(hosts: Mapping[str, NotedHost]) -> str:
    """Hosts with the same settings share them, so that 5,000 fit in a ConfigMap."""
    groups: dict[str, dict[str, Any]] = {}
    for name, host in sorted(hosts.items()):
        shared = fields_of(host)
        own = [shared.pop("address"), shared.pop("host_key")]
        groups.setdefault(dump_json(shared), {**shared, "hosts": {}})["hosts"][name] = own
    return dump_json(list(groups.values()))


def _decode_hosts(groups: Any) -> dict[str, NotedHost]:
    try:
        return {
            name: read_fields(NotedHost, {**group, "address": address, "host_key": key})
            for group in groups
            for name, (address, key) in group.pop("hosts").items()
        }
    except (TypeError, ValueError, LookupError, AttributeError):
        raise Damaged("it is no list of hosts") from None


def _texts(value: Any, kind: type[Any]) -> Any:
    if not isinstance(value, kind) or not all(isinstance(v, str) for v in (value.values() if kind is dict else value)):
        raise Damaged("it holds more than texts")
    return value
