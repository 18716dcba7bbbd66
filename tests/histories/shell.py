"""The SSH client of the in-memory world: each script does what its name says, as kubeadm and etcd would."""

import base64
import datetime
import json
import math
import re
import shlex
from functools import cache

import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Denied, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.histories import recovery, takeover
from tests.histories.api import CLUSTER_INFO, DNS_SERVICE, KUBEADM_CONFIG, NODES, SECRETS, store
from tests.histories.scheduler import SCHEDULER
from tests.histories.world import API_SECONDS, PLAIN, Disk, EtcdMember, Failure, ReplyLost

READS = ("probe", "read_record", "etcd_members", "greeting", "api_servers", "pod_probe", "validate", "certificates")
READS += ("reboot_required", "sign_for_kubelet", "read_key_file", "etcd_values", "changed_files", "front", "survey")
READS += recovery.READS
NEW_NETWORK = "/apis/apps/v1/namespaces/kube-system/daemonsets/new-network"
RESTART_SECONDS = 20
_COMPONENTS = ("apiServer", "etcd")
_VARIABLE = re.compile(r"""\n*([A-Z_0-9]+)=((?:'[^']*'|"'"|[^\s'"])*)\n""")
PARTS = ("certificate", "key")


@cache
def authority(whose):
    key, name, day = Ed25519PrivateKey.generate(), x509.Name([]), datetime.datetime(2020, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day.replace(year=2040))
    return base64.b64encode(builder.sign(key, None).public_bytes(Encoding.PEM)).decode()


@cache
def ending(end):
    key, name = Ed25519PrivateKey.from_private_bytes(bytes(32)), x509.Name([])
    times = (datetime.datetime.fromtimestamp(seconds, datetime.UTC) for seconds in (0, end))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *times).sign(key, None)
    return base64.b64encode(certificate.public_bytes(Encoding.DER)).decode()


def minor(version):
    return Version.find(version).minor


def require_drained(world, computer):
    node = world.objects.get(f"{NODES}/{computer.name}")
    serves = computer.works and computer.disk.joined and (not computer.disk.control_plane or world.serves_api(computer))
    if node and serves and not node["spec"].get("unschedulable") and not world.tearing_down:
        world.harm.append(f"{computer.name} was destroyed without a drain")


def variables_of(text):
    """Of a script within a script, in lower case."""
    found, position = {}, text.index("\n}\n") + 3
    while match := _VARIABLE.match(text, position):
        found[match[1].lower()], position = "".join(shlex.split(match[2])), match.end()
    return found


def flags_of(documents):
    """By component, from kubeadm's documents."""
    sections = {"kubelet": documents[0].get("nodeRegistration", {}).get("kubeletExtraArgs", [])}
    for document in documents[1:2]:
        sections["kube-apiserver"] = document.get("apiServer", {}).get("extraArgs", [])
        sections["etcd"] = document.get("etcd", {}).get("local", {}).get("extraArgs", [])
    ours = ("node-", "provider-id", "encryption-")
    return {
        name: {flag["name"]: flag["value"] for flag in flags if not flag["name"].startswith(ours)}
        for name, flags in sections.items()
    }


def providers_in(text):
    return {
        entry["resources"][0]: [
            tuple(each["secretbox"]["keys"][0].values()) if "secretbox" in each else PLAIN
            for each in entry["providers"]
        ]
        for entry in json.loads(text or "{}").get("resources", ())
    }


class MemoryDialer:
    def __init__(self, world):
        self._world = world

    def connect(self, login):
        self._world.logins.append(login)
        computer = self._world.read(lambda: self._world.at(login.route.host))
        if not (computer and computer.works):
            raise Unreachable(f"{login.name} does not answer.")
        if computer.rejects_us:
            raise Denied(f"{login.name} rejects our key.")
        return MemoryShell(self._world, computer)

    def close(self):
        pass


class MemoryShell(recovery.Recovery, takeover.Takeover):
    host_key = "ssh-ed25519 AAAA"

    def __init__(self, world, computer):
        self.world, self.computer = world, computer

    @property
    def disk(self):
        return self.computer.disk

    def authority(self):
        return authority(self.disk.authority)

    def close(self):
        pass

    forwards = True

    def forward(self, host, port):
        """The port is the machine's number, which is how `connect` finds it."""
        return int(self.computer.uid.removeprefix("uid"))

    def run(self, script, *, timeout):
        world, computer = self.world, self.computer
        if not (computer.works and computer in world.computers):
            world.read()
            raise Unreachable(f"{computer.name} does not answer.")
        if script.name in READS:
            return world.read(lambda: self._perform(script))
        try:
            if script.name in ("etcd_remove", "etcd_move_leader"):
                leaving = json.loads(script.variables["BODY"]).get("ID", world.leader)
                member = next((member for member in world.members if member.id == leaving), None)
                names = [leaving, member.name, getattr(world.at(member.address), "name", "")] if member else [leaving]
                line = f"{script.name} of {names} on {computer.name}"
                return world.write(line, lambda: self._perform(script), what="etcd", machine=names)
            line = f"{script.name} on {computer.name}"
            result = world.write(line, lambda: self._perform(script), what=str(script.name), on=computer)
            if script.name == "encryption":
                SCHEDULER.sleep(max(0, computer.api_restarted_at + API_SECONDS - SCHEDULER.now))
            return result
        except ReplyLost as error:
            raise Unreachable(str(error)) from None

    def _perform(self, script):
        job = script.job
        if script.name == "network":
            self.disk.tunnel = "ALWAYS_TUNNEL=yes" in script.files["/etc/machinist-network"]
        if job and self.disk.conditions.get(script.name) == f"Done {job.digest}":
            return Result(0, "")
        try:
            result = Result(0, getattr(self, script.name)(**{k.lower(): v for k, v in script.variables.items()}) or "")
        except Failure as failure:
            result = Result(failure.status, "", str(failure))
        if job:
            self.disk.conditions[script.name] = f"{job.failure if result.status else 'Done'} {job.digest}"
        return result

    def cloud_init(self, **_):
        pass

    def trust(self, proxy_variables, **_):
        self.disk.proxy_login = "@" in proxy_variables

    host = runtime = pause_image = greeting = cloud_init
    before_upgrade = after_upgrade = before_remove = after_remove = cloud_init

    def upload_configuration(self, config, **_):
        self.world.uploaded = uploaded = json.loads(config.split("\n---\n")[1])
        self._set_configuration({**self._configuration(), **{key: uploaded.get(key, {}) for key in _COMPONENTS}})

    def extras(self, files, **variables):
        paths = [line.partition("\t")[0] for line in files.splitlines()]
        self.disk.files = {path: base64.b64decode(variables[f"data_{n}"]).decode() for n, path in enumerate(paths)}

    def settings(self, change, digests, noted, **_):
        """A component with the flag `bad` does not start, and neither does one that reads a file with that word."""
        asked, before = variables_of(change), (self.disk.files, self.disk.proxy_login)
        for number in range(int(asked["steps"])):
            if asked[f"name_{number}"].startswith("Phase "):
                getattr(self, asked[f"name_{number}"].split()[1])(**variables_of(asked[f"step_{number}"]))
            else:
                self.world.restarts.append((self.computer.name, asked[f"step_{number}"]))
        wanted = flags_of(list(map(json.loads, asked["config"].split("\n---\n")))) if "config" in asked else {}
        flags = {name: wanted[name] for name in asked["renders"].split() if name in wanted}
        due = {name for name in flags if flags[name] != self.disk.flags.get(name, {})}
        due |= {*asked["reloads"].split() * bool(self.disk.files != before[0] or noted)}
        if "containers" in asked["renders"].split():
            self._require_cordon("got another policy")
        self._restart(sorted(due))
        if any("bad" in flags.get(name, ()) or "bad" in self.disk.files.values() for name in due):
            self.disk.files, self.disk.proxy_login = before
            self.computer.api_server_crashed |= self.world.stays_down
            raise Failure("Error: unknown flag: --bad", 1 if self.world.stays_down else 3)
        self.disk.flags = {**self.disk.flags, **flags}
        self.disk.changed_by_hand = [path for path in self.disk.changed_by_hand if path not in noted.split()]
        self.disk.conditions |= {phase: f"Done {stamp}" for phase, stamp in map(str.split, digests.splitlines())}

    def _restart(self, names):
        world, computer = self.world, self.computer
        world.restarts += [(computer.name, name) for name in names]
        others = [c for c in world.computers if c is not computer and c.disk.control_plane and c.works]
        if {"etcd", "kube-apiserver"} & {*names}:
            if any(SCHEDULER.now < other.api_restarted_at for other in others):
                world.harm.append(f"{computer.name} restarted while another control plane did")
            computer.api_restarted_at = SCHEDULER.now + RESTART_SECONDS
            computer.restarted_at = computer.api_restarted_at if "etcd" in names else computer.restarted_at

    def encryption(self, change, **_):
        if not self.disk.key_file:
            self._restart(["kube-apiserver"])
        self._take_keys(variables_of(change)["keys"])

    def _take_keys(self, text):
        self.disk.key_file, self.disk.keys = text, providers_in(text)

    def read_key_file(self, **_):
        return self.disk.key_file

    def etcd_values(self, body, **_):
        def encoded(text):
            return base64.b64encode(text.encode()).decode()

        self._require_member()
        start, end = (base64.b64decode(json.loads(body)[key]).decode() for key in ("key", "range_end"))
        entries = [
            {"key": encoded(path), "value": encoded("k8s\0" if key == PLAIN else f"k8s:enc:secretbox:v1:{key[0]}:")}
            for name, key in sorted({**self.world.stored, "namespaces/app": PLAIN}.items())
            if start <= (path := f"/registry/{name}") < end
        ]
        return json.dumps({"header": {}, "kvs": entries[:3], "more": len(entries) > 3})

    def changed_files(self, **_):
        return "\n".join(["noted", *self.disk.changed_by_hand])

    def front(self, front, **_):
        if front != self.world.front:
            raise Failure("curl: (7) Failed to connect")

    def containerd(self, **_):
        self._require_cordon("got another containerd")
        self.disk.containerd = "2.2.0"

    def certificates(self, peers, **_):
        disk, computer = self.disk, self.computer
        lines = [f"now {SCHEDULER.now + computer.clock_error:.0f}", f"boot {computer.boot_id}"]
        lines += [f"der /etc/kubernetes/pki/ca.crt {ending(disk.ca_ends)}"] * disk.joined
        lines += ["unfinished"] * disk.renewal_unfinished
        if disk.control_plane:
            lines.append(f"der /etc/kubernetes/pki/apiserver.crt {ending(disk.certificates_end)}")
        if disk.kubelet_login_ends < math.inf:
            lines.append(f"der /var/lib/kubelet/pki/kubelet-client-current.pem {ending(disk.kubelet_login_ends)}")
        for peer in filter(None, map(self.world.at, peers.split())):
            lines += [f"served {peer.address} {peer.disk.certificates_end:.0f}"] * peer.works
        return "\n".join(lines)

    def sign_for_kubelet(self, node, **_):
        assert self.disk.control_plane
        parts = {f"client-{part}-data": base64.b64encode(f"{part} of {node}\n".encode()).decode() for part in PARTS}
        return json.dumps({"users": [{"user": parts}]})

    def kubelet_login(self, credential, **_):
        if credential != "".join(f"{part} of {self.computer.name}\n" for part in PARTS):
            self.world.harm.append(f"{self.computer.name} got another kubelet's credential")
        self.disk.kubelet_login_ends = math.inf

    def renewal(self, config, credential, **_):
        """Where it fails, the files are new and the components still hold the old ones."""
        if credential:
            self.kubelet_login(credential)
        self._issue(json.loads(config.split("\n---\n")[1]))
        fails, self.world.kubeadm_fails = self.world.kubeadm_fails, False
        self.disk.renewal_unfinished = fails
        if fails:
            raise Failure("Waited 300 s for the containers to stop.")
        self.computer.holds_certificates_until = self.disk.certificates_end
        self.computer.restarted_at = SCHEDULER.now + RESTART_SECONDS

    def _issue(self, configuration):
        end = int(SCHEDULER.now) + int(configuration.get("certificateValidityPeriod", "31536000s")[:-1])
        self.disk.certificates_end = end + (end == self.disk.certificates_end)

    def reboot_required(self, **_):
        return "it has /run/reboot-required" * self.disk.wants_reboot

    def system_updates(self, **_):
        self._require_cordon("was updated")
        self.disk.wants_reboot |= self.disk.has_updates
        self.disk.has_updates = False

    def reboot(self, boot, **_):
        if boot == self.computer.boot_id:
            self._require_cordon("restarted")
            self.computer.start()

    def _require_cordon(self, what):
        if not self.world.objects[f"{NODES}/{self.computer.name}"]["spec"].get("unschedulable"):
            self.world.harm.append(f"{self.computer.name} {what} without a drain")

    def validate(self, config, **_):
        if not json.loads(config.split("\n---\n")[-1]).get("caCertPath", "/").startswith("/"):
            raise Failure("caCertPath: Invalid value: the ca certificate path must be an absolute path")

    def pod_probe(self, servers, **_):
        cut_off = self.world.filters_pod_addresses and not self.disk.tunnel and len(servers.split()) > 1
        answer = base64.b64encode(bytes([0, 177, 0x85, 0, 0, 1, 0, 1])).decode()
        return "\n".join(f"{server} {'- 10.244.0.0/24 dev eth0' if cut_off else answer}" for server in servers.split())

    def probe(self, admin, **_):
        disk = self.disk
        lines = [f"condition {phase} {line}" for phase, line in disk.conditions.items()]
        lines += [f"intent {disk.intent}"] * bool(disk.intent) + [
            "kubernetes_files" if disk.unmarked else "joined",
            f"ca {authority(disk.authority)}",
        ] * disk.joined
        lines += [f"claim {disk.record}"] * bool(disk.record) + [f"boot {self.computer.boot_id}"]
        lines += ["proxy_login"] * disk.proxy_login + ["encrypts"] * bool(disk.key_file)
        lines += ["restoring"] * bool(disk.restoring) + [f"fenced {disk.fenced}"]
        if admin and disk.control_plane:
            document = {"clusters": [{"cluster": {"certificate-authority-data": authority("ours")}}]}
            lines.append(f"admin {base64.b64encode(json.dumps(document).encode()).decode()}")
        return "\n".join([*lines, f"address {self.computer.address} eth0", "default eth0"])

    def read_record(self, **_):
        return f"{self.computer.boot}\n{self.disk.record or '/etc/kubernetes/kubelet.conf' * self.disk.unmarked}"

    def claim(self, content, **_):
        self.disk.record = self.disk.record or content

    def reset(self, claim, **_):
        if claim in self.disk.record:
            require_drained(self.world, self.computer)
            self.computer.disk, self.computer.kubelet = Disk(), ""

    def api_servers(self, addresses, **_):
        return "\n".join(a for a in addresses.split() if (server := self.world.at(a)) and self.world.serves_api(server))

    def power(self, **_):
        self.computer.start()

    def packages(self, kubeadm, kubelet, **_):
        self.disk.kubeadm, self.disk.kubelet = kubeadm, kubelet or self.disk.kubelet

    def endpoint(self, addresses, **_):
        self.disk.api_addresses = tuple(addresses.split())

    def network(self, **_):
        self.disk.network = True

    def stand_back(self, **_):
        pass

    def switch_network(self, **_):
        self._require_cordon("changed its network")
        labels = self.world.objects[f"{NODES}/{self.computer.name}"]["metadata"]["labels"]
        agents = self.world.objects.get(NEW_NETWORK)
        selector = agents["spec"]["template"]["spec"].get("nodeSelector", {}) if agents else {}
        if self.world.new_network_fails or not agents or not selector.items() <= labels.items():
            raise Failure("Waited 300 s for the new network's file.")
        self.disk.other_network = True

    def end_network(self, **_):
        if waiting := [c.name for c in self.world.computers if c.disk.network and not c.disk.other_network]:
            self.world.harm.append(f"the built-in network ended on {self.computer.name} while {waiting} had no other")
        self.disk.network = False

    def restart_kubelet(self, **_):
        self._start_kubelet()

    def upload_certificates(self, **_):
        store(self.world, f"{SECRETS}/bootstrap-token-timer", {"metadata": {"name": "bootstrap-token-timer"}})
        metadata = {"name": "kubeadm-certs", "ownerReferences": [{"name": "bootstrap-token-timer"}]}
        store(self.world, f"{SECRETS}/kubeadm-certs", {"metadata": metadata})

    def kubeadm(self, config="", intent="", keys="", **more):
        if self.disk.joined:
            return
        self.disk.data = ""
        self.disk.intent, self.disk.control_plane, self.disk.network, self.computer.kubelet = intent, False, False, ""
        documents = [json.loads(text) for text in config.split("\n---\n")]
        self._take_keys(keys)
        joins_as_server = [self._configuration()] if "controlPlane" in documents[0] else []
        self.disk.flags = flags_of([*documents, *joins_as_server])
        if joins_as_server and not keys and "encryption-provider" in json.dumps(joins_as_server):
            raise Failure("the API server lacks its file of keys")
        self._issue(documents[1] if intent == "init" else self.world.uploaded)
        self.computer.holds_certificates_until = self.disk.certificates_end
        fails, self.world.kubeadm_fails = self.world.kubeadm_fails, False
        if "plan" in more:
            self._restore(documents, fails, **more)
        else:
            (self._init if intent == "init" else self._join)(documents, fails)
        self.disk.joined, self.disk.era = True, self.world.era
        self.disk.other_network = NEW_NETWORK in self.world.objects
        self.disk.data = f"data {self.computer.name} {self.world.era}" * self.disk.control_plane

    def _init(self, documents, fails):
        world, computer = self.world, self.computer
        if fails:
            raise Failure("kubeadm was killed")
        world.clusters_started += 1
        if world.clusters_started > 1:
            world.harm.append(f"a second cluster was initialised on {computer.name}")
        world.members = [EtcdMember(str(world.number()), computer.name, computer.address)]
        public = {
            "server": f"https://{documents[1]['controlPlaneEndpoint']}",
            "certificate-authority-data": authority("ours"),
        }
        store(world, "/api/v1/namespaces/kube-system", {})
        ports = [{"protocol": "UDP", "port": 53, "targetPort": 53}]
        store(world, DNS_SERVICE, {"spec": {"clusterIP": "10.96.0.10", "ports": ports, "selector": {"app": "dns"}}})
        store(world, CLUSTER_INFO, {"data": {"kubeconfig": json.dumps({"clusters": [{"cluster": public}]})}})
        self._set_configuration(
            {key: documents[1].get(key, {}) for key in ("kubernetesVersion", "networking", *_COMPONENTS)}
        )
        world.stored.clear()
        self.disk.control_plane, self.disk.api_server = True, self.disk.kubeadm
        self._register(documents[0])

    def _join(self, documents, fails):
        world, computer, join = self.world, self.computer, documents[0]
        token = join["discovery"]["bootstrapToken"]["token"]
        if join["discovery"]["bootstrapToken"]["apiServerEndpoint"] == f"{world.front}:6443":
            self.disk.api_addresses = (world.front,)
        if not world.reaches_api(computer) or f"{SECRETS}/bootstrap-token-{token[:6]}" not in world.objects:
            raise Failure("discovery failed")
        if self.disk.kubeadm != self._configuration()["kubernetesVersion"][1:]:
            world.harm.append(f"{computer.name} joined with kubeadm {self.disk.kubeadm}, not the cluster's")
        if "controlPlane" in join:
            if f"{SECRETS}/kubeadm-certs" not in world.objects:
                raise Failure("no certificates to download")
            if any(member.learner or not world.runs(member) for member in world.members):
                raise Failure("check-etcd failed")
            member = EtcdMember(str(world.number()), "", computer.address, learner=True)
            world.members.append(member)
            self.disk.api_server = self.disk.kubeadm
            if not fails:
                member.name, member.learner, self.disk.control_plane = computer.name, False, True
        self._register(join)
        if fails:
            raise Failure("kubeadm was killed")

    def _register(self, document):
        registration = document["nodeRegistration"]
        flags = {flag["name"]: flag["value"] for flag in registration["kubeletExtraArgs"]}
        labels = dict(pair.split("=") for pair in flags["node-labels"].split(","))
        if self.disk.control_plane:
            labels["node-role.kubernetes.io/control-plane"] = ""
        path, spec = (
            f"{NODES}/{registration['name']}",
            {"providerID": flags.get("provider-id", ""), "taints": registration["taints"]},
        )
        if path in self.world.objects:
            raise Failure("a Node of that name exists")
        self.world.heard.pop(registration["name"], None)
        store(self.world, path, {"metadata": {"name": registration["name"], "labels": labels}, "spec": spec})
        self._start_kubelet()

    def _start_kubelet(self):
        world, computer = self.world, self.computer
        node = world.objects.get(f"{NODES}/{computer.name}")
        if computer.kubelet not in ("", self.disk.kubelet) and not (node and node["spec"].get("unschedulable")):
            world.harm.append(f"the kubelet of {computer.name} changed without a drain")
        servers = [computer] if self.disk.api_server else [world.at(m.address) for m in world.members if world.runs(m)]
        if any(minor(self.disk.kubelet) > minor(server.disk.api_server) for server in servers):
            world.harm.append(f"the kubelet of {computer.name} is newer than an API server")
        computer.kubelet, computer.era = self.disk.kubelet, world.era

    def upgrade(self, command, version, **_):
        if self.disk.kubeadm != version or not self.world.reaches_api(self.computer):
            raise Failure("wrong kubeadm, or no API")
        if command == "apply":
            self._set_configuration({**self._configuration(), "kubernetesVersion": f"v{version}"})
        if self.disk.control_plane:
            self.disk.api_server = self._configuration()["kubernetesVersion"][1:]
            self.disk.flags |= {**flags_of([{}, self._configuration()]), "kubelet": self.disk.flags.get("kubelet", {})}
            if any(len(each) > 1 for each in self.disk.keys.values()) and "encryption-" not in str(
                self._configuration()
            ):
                self.disk.keys = {}

    def _configuration(self):
        return yaml.safe_load(self.world.objects[KUBEADM_CONFIG]["data"]["ClusterConfiguration"])

    def _set_configuration(self, configuration):
        store(self.world, KUBEADM_CONFIG, {"data": {"ClusterConfiguration": json.dumps(configuration)}})

    def _require_member(self):
        if not any(m.address == self.computer.address and self.world.runs(m) for m in self.world.members):
            raise Failure("connection refused")

    def etcd_members(self, **_):
        self._require_member()
        world, entries, lines = self.world, [], []
        for member in world.members:
            url = f"https://{member.address}:2379"
            started = {"name": member.name, "clientURLs": [url]} if member.name else {}
            entries.append(
                {
                    "ID": member.id,
                    "peerURLs": [f"https://{member.address}:2380"],
                    "isLearner": member.learner,
                    **started,
                }
            )
            lines.append(f"{url} {json.dumps({'health': str(world.runs(member) and world.has_quorum).lower()})}")
        running = [member.id for member in world.members if world.runs(member)]
        world.leader = world.leader if world.leader in running else running[0]
        return "\n".join(
            [f"members {json.dumps({'members': entries})}", f"status {json.dumps({'leader': world.leader})}", *lines]
        )

    def etcd_move_leader(self, body, **_):
        self.world.leader = json.loads(body)["targetID"]

    def etcd_remove(self, body, **_):
        self._require_member()
        if not self.world.has_quorum:
            raise Failure("request timed out")
        leaving = json.loads(body)["ID"]
        if leaving == self.world.leader:
            self.world.harm.append("etcd's leader was removed")
        self.world.members = [member for member in self.world.members if member.id != leaving]
        if not self.world.members:
            self.world.harm.append("quorum was lost with the last member")
