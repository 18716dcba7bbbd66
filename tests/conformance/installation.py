"""A user's real installation as a subject. It is seen only through the modules, and no fault is staged on it."""

from pathlib import Path

import pytest
import yaml

from tests.conformance.subject import Subject
from tests.lab import modules

# What is about nodes, or would reach a cluster that the user already has.
_LEFT_OUT = {"pools", "join", "kubeconfig", "api_endpoint", "kube_vip", "role", "count", "hosts", "hosts_from"}


class Installation(Subject):
    """Takes the settings and the first pool of a declaration. Credentials come from the environment."""

    def __init__(self, path):
        document = yaml.safe_load(Path(path).read_text())
        self._cluster = document.get("machinist_cluster", document)
        self._pool = self._cluster["pools"][0]
        self._credentials = document.get("machinist_credentials", {})
        self._takes_hosts = self._pool.get("backend", self._cluster.get("backend")) == "ssh"
        self._spare_hosts = [{"name": host} if isinstance(host, str) else host for host in self._pool.get("hosts", ())]
        self._declared = {}
        self.has_power = self.has_drift = not self._takes_hosts

    def declaration(self, cluster, count, *, drifted=False):
        pool = {**_kept(self._pool), "name": "work", "bootstrap": "none"}
        if self._takes_hosts:
            pool["hosts"] = self._take_hosts(count)
        else:
            pool["count"] = count
        if drifted:
            pool.pop("user_data", None)
            pool["cloud_init"] = {"runcmd": ["echo drifted"]}
        declaration = {**_kept(self._cluster), "name": cluster, "pools": [pool]}
        self._declared.setdefault(cluster, declaration)
        return declaration

    def credentials(self):
        return self._credentials

    def machine_names(self, cluster, count):
        if self._takes_hosts:
            return sorted(host["name"] for host in self._declared[cluster]["pools"][0]["hosts"])
        return super().machine_names(cluster, count)

    def inventory(self):
        return {
            f"{machine['name']} {machine['provider_id']}"
            for declaration in self._declared.values()
            for machine in modules.succeed("machine_info", cluster=declaration, credentials=self._credentials)[
                "machines"
            ]
            if machine["exists"]
        }

    def _take_hosts(self, count):
        if len(self._spare_hosts) < count:
            pytest.skip("this case needs two hosts under `hosts` of the first pool")
        return [self._spare_hosts.pop() for _ in range(count)]


def _kept(section):
    return {key: value for key, value in section.items() if key not in _LEFT_OUT}
