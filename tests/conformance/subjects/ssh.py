"""Real sshd, each host in namespaces of its own. Whatever would change the kernel, services or network is a fake."""

import contextlib
import json
import os

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.conformance.subject import Subject
from tests.lab.sshd import FAKES, SshHost

STATE = "/var/lib/machinist"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
CALLS = "/run/lab/calls"
DISARMED = (
    *("kubeadm", "ctr", "systemctl", "reboot", "shutdown", "sysctl", "modprobe", "swapoff", "ip", "nft"),
    *(f"{family}{tool}" for family in ("iptables", "ip6tables") for tool in ("", "-save", "-restore")),
)

# A reboot is a new boot ID, which the host's `cat` gives in place of the kernel's.
_FAKE = f"""
echo "${{0##*/}} $*" >> {CALLS}
if [ "${{0##*/}} $*" = "systemctl reboot" ]; then cat /proc/sys/kernel/random/uuid > /run/lab/boot_id; fi
"""
_CAT = f'if [ "$*" = {BOOT_ID} ]; then set -- /run/lab/boot_id; fi; exec /bin/cat "$@"'
_DISARM = f"""
for program; do ln -s fake {FAKES}/$program; done
cat /proc/sys/kernel/random/uuid > /run/lab/boot_id
"""
# The claim's link is made, and then the server of this one connection ends.
_LINK_AND_HANG_UP = """
rm "$0"
/bin/ln "$@"
pid=$PPID
until [[ $(</proc/$pid/comm) == sshd* ]]; do read -r _ _ _ pid _ < /proc/$pid/stat; done
kill -KILL "$pid"
"""


class Ssh(Subject):
    has_power = False
    has_drift = False

    def __init__(self, folder, stack):
        self._folder = folder
        self._stack = stack
        self._hosts = {}

    def declaration(self, cluster, count, *, drifted=False):
        hosts = [self._host(name) for name in self.machine_names(cluster, count)]
        login = {"user": "root", "private_key_file": str(hosts[0].key_file), "config_file": os.devnull}
        listed = [
            {"name": host.name, "address": "127.0.0.1", "node_ip": "127.0.0.1", "ssh": {"port": host.port}}
            for host in hosts
        ]
        return {
            "name": cluster,
            "backend": "ssh",
            "bootstrap": "none",
            "ssh": {**login, "known_hosts_file": str(hosts[0].known_hosts)},
            "pools": [{"name": "work", "hosts": listed}],
        }

    def inventory(self):
        records = {name: host.path(f"{STATE}/machine.json") for name, host in self._hosts.items()}
        return {f"{name} {record.read_text()}" for name, record in records.items() if record.exists()}

    def current_boot(self, name):
        return self._hosts[name].read("/run/lab/boot_id")

    def add_stranger(self, name):
        labels = {"machinist.k8s/cluster": "another", "machinist.k8s/pool": "work"}
        record = {"format": 1, "name": name, "uid": "theirs", "created": 0, "labels": labels}
        self._hosts[name].write(f"{STATE}/machine.json", json.dumps(record))

    @contextlib.contextmanager
    def outage(self):
        with contextlib.ExitStack() as restarts:
            for host in self._hosts.values():
                host.stop()
                restarts.callback(host.start)
            yield

    def lose_next_reply(self):
        (host,) = self._hosts.values()
        host.fake("ln", _LINK_AND_HANG_UP)
        self._stack.callback(self._check_that_it_hung_up, host)

    def wrong_credentials(self, cluster):
        ensure_key(self._folder / "unknown_key")
        declaration = self.declaration(cluster, 1)
        declaration["ssh"]["private_key_file"] = str(self._folder / "unknown_key")
        return declaration, {"ssh_password": "not-the-password"}

    @staticmethod
    def _check_that_it_hung_up(host):
        assert not host.path(f"{FAKES}/ln").exists(), "the backend no longer claims with ln, so no reply was lost"

    def _host(self, name):
        if name not in self._hosts:
            host = self._stack.enter_context(SshHost(self._folder, name, settings=["PasswordAuthentication no"]))
            host.fake("fake", _FAKE)
            host.fake("cat", _CAT)
            host.run(_DISARM, *DISARMED)
            self._hosts[name] = host
        return self._hosts[name]


@pytest.fixture
def subject_ssh(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with contextlib.ExitStack() as stack:
        yield Ssh(tmp_path, stack)
