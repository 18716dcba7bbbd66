"""The scripts of backup, restore and defragment in the in-memory world."""

import base64
import hashlib
import json

from ansible_collections.machinist.k8s.plugins.module_utils._host.holding import AUTHORITIES
from ansible_collections.machinist.k8s.plugins.module_utils._model.encryption import KEY_FILE

from tests.histories.api import CLUSTER_INFO, NODES
from tests.histories.world import EtcdMember, Failure
from tests.lab.snapshots import as_grpc, snapshot_of

READS = ("holding", "backup_files", "has_snapshot", "etcd_status")


class Recovery:
    """A part of MemoryShell."""

    def stream(self, script, *, timeout):
        assert script.name == "etcd_snapshot"
        self._require_member()
        data = snapshot_of(json.dumps([self.world.objects, self.world.stored]).encode())
        return self.world.read(lambda: as_grpc(data)[: -1 if self.world.cuts_snapshots else None])

    def feed(self, script, data, *, timeout):
        self._input = b"".join(data)
        return self.run(script, timeout=timeout)

    def etcd_status(self, url, **_):
        self._require_member()
        world = self.world
        computer = world.at(url.split("/")[2].partition(":")[0]) or self.computer
        status = {
            "header": {"revision": "7"},
            "dbSize": str(computer.disk.database),
            "dbSizeInUse": str(4 << 20),
            "raftIndex": str(computer.disk.position),
            "leader": "1" if world.has_quorum else "0",
            "errors": [f"memberID:{member} alarm:NOSPACE " for member in world.full],
        }
        return json.dumps(status) if computer.works else ""

    def etcd_compact(self, **_):
        pass

    def etcd_defragment(self, url, **_):
        self.world.defragmented.append(computer := self.world.at(url.split("/")[2].partition(":")[0]))
        computer.disk.database = 4 << 20

    def etcd_disarm(self, body, **_):
        self.world.full.remove(json.loads(body)["memberID"])

    def holding(self, data, **_):
        disk = self.disk
        lines = ["joined"] * disk.joined + [f"begun {disk.restoring}"] * bool(disk.restoring)
        lines += [f"ca {self.authority()}"] * bool(disk.intent)
        if not data:
            return "\n".join([*lines, f"kubelet Kubernetes v{disk.kubelet}"])
        if disk.api_server and (disk.control_plane or disk.restoring):
            public = json.loads(self.world.objects[CLUSTER_INFO]["data"]["kubeconfig"])["clusters"][0]["cluster"]
            lines += [f"image k8s/kube-apiserver:v{disk.api_server}", f"endpoint {public['server'][8:]}"]
        lines += ["runs"] * disk.control_plane + [f"database {disk.database}"] * bool(disk.data)
        return "\n".join([*lines, f"free {disk.free}"])

    def backup_files(self, set_aside, **_):
        files = dict.fromkeys(AUTHORITIES, f"of {self.disk.authority}")
        files |= {KEY_FILE: keys} if (keys := self.disk.keys_aside if set_aside else self.disk.key_file) else {}
        return "\n".join(f"{base64.b64encode(text.encode()).decode()} {path}" for path, text in files.items())

    def has_snapshot(self, **variables):
        return "yes" * (hashlib.sha256(self.disk.snapshot).hexdigest() == variables["sum"])

    def receive_snapshot(self, **_):
        self.disk.snapshot = self._input

    def fence(self, plan, before, **_):
        disk = self.disk
        if disk.restoring not in (plan, before):
            raise Failure("Another restore has begun here.")
        if not (disk.emptied and disk.restoring == plan):
            disk.keys_aside = disk.key_file if disk.emptied or not disk.restoring else disk.keys_aside
            disk.restoring, disk.emptied, disk.control_plane, self.computer.kubelet = plan, False, False, ""

    def set_aside(self, is_seed, **_):
        disk = self.disk
        if disk.restoring and not disk.emptied:
            disk.aside += filter(None, [disk.data])
            disk.data, disk.emptied = "", True
            self.unjoin()
        disk.restoring *= bool(is_seed)

    def unjoin(self, **_):
        self.disk.joined, self.computer.kubelet = False, ""
        for phase in ("endpoint", "kubeadm", "network"):
            self.disk.conditions.pop(phase, None)

    def _restore(self, documents, fails, *, plan, snapshot, files, **_):
        world, computer, disk = self.world, self.computer, self.disk
        if fails or not (disk.emptied and disk.restoring == plan):
            raise Failure("kubeadm was killed, or the restore does not hold the machine")
        if snapshot:
            world.objects, stored = json.loads(disk.snapshot[:-32])
            world.stored = {key: tuple(provider) for key, provider in stored.items()}
        elif not disk.aside:
            raise Failure("no data")
        disk.authority = base64.b64decode(files.split()[0][1:]).decode().removeprefix("of ")
        world.era += 1
        world.heard.clear()
        world.full, world.members = [], [EtcdMember(str(world.number()), computer.name, computer.address)]
        self._set_configuration({**self._configuration(), "kubernetesVersion": documents[1]["kubernetesVersion"]})
        disk.control_plane, disk.api_server = True, disk.kubeadm
        self._start_kubelet() if f"{NODES}/{computer.name}" in world.objects else self._register(documents[0])

    def register(self, config, **_):
        self._register(json.loads(config.split("\n---\n")[0]))

    def take_back(self, **_):
        if not self.world.reaches_api(self.computer):
            raise Failure("The kubelet does not reach the API.")
        self._start_kubelet()

    def unfence(self, fenced, **_):
        self.disk.fenced = fenced
        self.disk.restoring, self.disk.emptied, self.disk.snapshot = "", False, b""
