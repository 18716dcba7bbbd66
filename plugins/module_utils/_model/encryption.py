"""Encryption at rest: what a cluster shall encrypt, and the API server's file at each step of a change."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from .spec import Bootstrap, ClusterSpec
from .stored import Damaged, load_json
from .world import ClusterFacts

# In the one folder that kubeadm mounts for the API server and that only root reads.
KEY_FILE = "/etc/kubernetes/pki/machinist-encryption.json"
FLAG = "encryption-provider-config"
FLAGS = {FLAG: KEY_FILE, f"{FLAG}-automatic-reload": "true"}
# In the cluster's record: the resources that it encrypts, or is to; and during a change, the key that it leads to.
RESOURCES, CHANGE = "encryption", "encryption_change"
PLAIN = "identity"


class Turn(StrEnum):
    """Every API server must have loaded one before any gets the next."""

    READ = auto()
    WRITE = auto()
    DROP = auto()


@dataclass(frozen=True)
class Keys:
    """writers: by resource, the name of the key that it is written with, or PLAIN. secrets: by name, all that read."""

    writers: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    def after(self, turn: Turn, key: str, wanted: Collection[str], known: Keys) -> Keys:
        """On the way to `wanted` under `key`. `known` has the resources and keys of all control planes, and that."""
        if turn is Turn.DROP:
            return Keys(dict.fromkeys(wanted, key), {key: known.secrets[key]} if wanted else {})
        goal = {resource: key if resource in wanted else PLAIN for resource in {*known.writers, *wanted}}
        return Keys(goal if turn is Turn.WRITE else {r: self.writers.get(r, PLAIN) for r in goal}, known.secrets)

    @property
    def encrypted(self) -> list[str]:
        return sorted(resource for resource, writer in self.writers.items() if writer != PLAIN)

    def encode(self) -> str:
        def provider(name: str) -> dict[str, Any]:
            return (
                {PLAIN: {}}
                if name == PLAIN
                else {"secretbox": {"keys": [{"name": name, "secret": self.secrets[name]}]}}
            )

        resources = [
            {
                "resources": [resource],
                "providers": list(map(provider, dict.fromkeys([writer, *sorted(self.secrets), PLAIN]))),
            }
            for resource, writer in sorted((self.writers or {"secrets": PLAIN}).items())
        ]
        document = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
        return json.dumps({**document, "resources": resources}, indent=1) + "\n"

    @classmethod
    def decode(cls, text: str) -> Keys:
        """Raises Damaged for all that we would not have written, as a key that we pass over would be lost."""
        if not text:
            return cls()
        try:
            writers, secrets = dict[str, str](), dict[str, str]()
            for entry in load_json(text)["resources"]:
                found: list[Any] = [
                    each["secretbox"]["keys"][0] if "secretbox" in each else {} for each in entry["providers"]
                ]
                writers[entry["resources"][0]] = found[0].get("name", PLAIN)
                secrets |= {key["name"]: key["secret"] for key in found if key}
            if load_json((keys := cls(writers, secrets)).encode()) == load_json(text):
                return keys
        except (TypeError, LookupError, AttributeError):
            pass
        raise Damaged("it is not as we write it")


def has_own_provider(cluster: ClusterSpec) -> bool:
    patches = [pool.kubeadm.patches for pool in cluster.control_plane_pools]
    return FLAG in json.dumps([cluster.kubeadm.cluster_configuration.get("apiServer"), patches])


def can_encrypt(cluster: ClusterSpec) -> bool:
    pools = cluster.control_plane_pools
    return bool(pools) and all(pool.bootstrap is Bootstrap.SSH for pool in pools) and not has_own_provider(cluster)


def etcd_prefix(cluster: ClusterSpec) -> str:
    flags = (cluster.kubeadm.cluster_configuration.get("apiServer") or {}).get("extraArgs") or ()
    given = [flag.get("value") or "" for flag in flags if flag["name"] == "etcd-prefix"]
    return "/" + str([*given, "registry"][0]).strip("/")


def recorded_resources(facts: ClusterFacts) -> list[str]:
    return sorted(facts.record.get(RESOURCES, "").split())


def wanted_resources(cluster: ClusterSpec, now: Sequence[str] | None) -> list[str]:
    """`now` are those of a cluster that exists, which keeps them until it is told otherwise."""
    told = cluster.encryption
    if told.enabled is False or not can_encrypt(cluster):
        return []
    return sorted({*(told.resources or now or (["secrets"] if told.enabled or now is None else []))})
