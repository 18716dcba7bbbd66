"""Hosts of Joinable that are some way off, directly or behind a jump host."""

import contextlib

from tests.lab.distance import Distance
from tests.lab.joinable import Joinable
from tests.lab.sshd import SshHost


class FarHosts:
    """Use as a context manager. `distance` has the counts of the hosts' connections, `jump` is an SshHost."""

    def __init__(self, apiserver, folder, count, *, round_trip_seconds):
        self.world = Joinable(apiserver, folder)
        # With OpenSSH's default, under which it starts to drop connections at ten that have not logged in.
        self.jump = SshHost(folder, "jump", settings=["MaxStartups 10:30:100"])
        self.distance = Distance(round_trip_seconds)
        self._shorts = [f"h{number}" for number in range(count)]
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack:
            for part in (self.world, self.jump, self.distance):
                self._stack.enter_context(part)
            self._ports = {short: self.distance.to(self.world.host(short).port) for short in self._shorts}
            with self.jump.known_hosts.open("a") as file:
                for short, port in self._ports.items():
                    file.write(f"[127.0.0.1]:{port} {self.world.host(short).host_key}\n")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def declaration(self, *, through_jump=False, **cluster):
        declaration = self.world.declaration(*self._shorts, **cluster)
        for host, port in zip(declaration["pools"][0]["hosts"], self._ports.values(), strict=True):
            host["ssh"]["port"] = port
        if through_jump:
            declaration["ssh"]["proxy_jump"] = f"root@127.0.0.1:{self.jump.port}"
        return declaration

    def nodes(self):
        return list(self.world.client.list("/api/v1/nodes", labels={"machinist.k8s/cluster": self.world.name}))

    def start_over(self):
        for host in self.world.hosts.values():
            self.world.client.delete(f"/api/v1/nodes/{host.name}")
            host.run("rm -rf /var/lib/machinist /etc/kubernetes")
        self.distance.connections.clear()
        self.distance.round_trips.clear()
        self.distance.most_open = 0
