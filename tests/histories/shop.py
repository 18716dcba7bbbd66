"""A cluster in the in-memory world, and the modules by their names."""

import importlib
import json
import pkgutil
import re

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible_collections.machinist.k8s.plugins import modules
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import Registry
from ansible_collections.machinist.k8s.plugins.module_utils._backends.ssh import SshBackend
from ansible_collections.machinist.k8s.plugins.module_utils._base.call import ModuleCall
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks
from ansible_collections.machinist.k8s.plugins.module_utils._observe.session import Clients

from tests.histories.api import GRACE_SECONDS, JOURNAL, NODES, SECRETS, MemoryApi, below, report_nodes
from tests.histories.audit import Audit
from tests.histories.backend import backend_of
from tests.histories.scheduler import SCHEDULER, Killed
from tests.histories.shell import MemoryDialer
from tests.histories.world import World

VERSIONS = ["1.31.0", "1.31.7", "1.32.2", "1.33.4", "1.33.9", "1.34.3", "1.35.0", "1.36.1"]
POINTS = ["before_drain", "after_drain", "before_release", "after_join", "after_remove"]
MODULES = {
    found.name: importlib.import_module(f"{modules.__name__}.{found.name}").MODULE
    for found in pkgutil.iter_modules(modules.__path__)
    if found.name != "add_machines"
}


class Frozen(Exception):
    """The controller sleeps in the middle of a run. Its argument is the process."""


class Shop:
    def __init__(self, seed, key_file):
        SCHEDULER.reset(seed)
        world = self.world = World()
        world.before_write = lambda: report_nodes(world)
        for name in ("rack-a", "rack-b"):
            world.hosts[name] = world.new_computer(name)
        # One of a cluster whose name begins with ours, and one with no marks at all.
        for name, labels in (("shop-eu-work-0", Marks("shop-eu", "work").labels()), ("shop-work-99", {})):
            world.vms[name] = world.new_computer(name, labels=labels, stranger=True)
        registry, memory = Registry(), backend_of(world)
        registry.add("memory", lambda: memory)
        registry.add("ssh", lambda: SshBackend)
        self._clients = Clients(registry, lambda: MemoryDialer(world), self._connect)
        self.skew, self.key_file = 0, key_file
        self.declaration = {
            "name": "shop",
            "kubernetes_version": VERSIONS[0],
            "backend": "memory",
            "ssh": {"private_key_file": str(key_file)},
            "remediation": "replace",
            "limits": {},
            "pools": [
                {"name": "cp", "role": "control_plane", "count": 1, "cpus": 2, "image": "one"},
                {"name": "work", "count": 1, "cpus": 2, "image": "one"},
            ],
        }

    def _connect(self, kubeconfig, **_):
        number = kubeconfig["clusters"][0]["cluster"]["server"].rpartition(":")[2]
        return MemoryApi(self.world, next(c for c in self.world.computers if c.uid == f"uid{number}"))

    def add_backend(self, name):
        """A second one. Machines of the pool `old` are its, and no longer the first's."""
        first = self._clients.registry.find("memory")
        listed = first.machines
        second = type(name, (first,), {"name": name, "machines": lambda b: [m for m in listed(b) if "-old-" in m.name]})
        first.machines = lambda backend: [machine for machine in listed(backend) if "-old-" not in machine.name]
        self._clients.registry.add(name, lambda: second)
        return second

    def pool(self, name):
        return next((pool for pool in self.declaration["pools"] if pool["name"] == name), None)

    def list_hosts(self, *names):
        hosts = [{"name": name, "address": self.world.hosts[name].address} for name in names]
        if not self.pool("rack"):
            self.declaration["pools"].append({"name": "rack", "backend": "ssh"})
        self.pool("rack")["hosts"] = hosts

    def wait(self, seconds=GRACE_SECONDS + 1):
        report_nodes(self.world)
        SCHEDULER.now += seconds
        report_nodes(self.world)

    def call(self, name, /, *, check=False, **options):
        module = MODULES[name]
        validated = ArgumentSpecValidator(module.options).validate(
            {"cluster": ""} | options if "cluster" in module.options else options
        )
        assert not validated.error_messages
        call = ModuleCall({**validated.validated_parameters, "cluster": self.declaration}, check)
        return self.finish(SCHEDULER.start(lambda: module.command(call, self._clients), skew=self.skew))

    def finish(self, process):
        if process.frozen:
            raise Frozen(process)
        if not process.finished:
            raise Killed
        if process.error:
            raise process.error
        result = process.result
        return {**result.results, "changed": result.changed, "warnings": result.warnings, "diff": result.diff}

    def approve(self, name, **options):
        """As a careful operator: read the plan, confirm its digest, and read again if it has changed meanwhile."""
        for tries_left in reversed(range(5)):
            plan = self.call(name, check=True, **options)
            if name != "node_remediate" and plan["needs_confirmation"]:
                self.world.given_up.update(re.findall(r"db/data-[0-9]+", " ".join(plan["table"])))
            try:
                return self.audited(plan, name, **options, confirm=plan["digest"])
            except InvalidInput as error:
                if error.field != "confirm" or not tries_left:
                    raise
        return None

    def audited(self, plan, name, **options):
        self.world.audit = Audit(plan["operations"])
        try:
            return self.call(name, **options)
        finally:
            self.world.audit = None

    def provision(self, confirm=None, **options):
        if confirm is None:
            return self.approve("cluster_apply", inventory=False, **options)
        return self.call("cluster_apply", confirm=confirm, inventory=False, **options)

    def provision_with_pauses(self, at_pause=lambda paused: None):
        self.pass_pauses(self.provision(pauses=POINTS), at_pause)

    def pass_pauses(self, result, at_pause=lambda paused: None):
        """With tasks of one's own, for one point at a time, as the roles run them."""
        plan, seen = result, set()
        while result["paused"]:
            paused = [pause for pause in result["paused"] if pause["point"] == result["paused"][0]["point"]]
            passed = [pause["id"] for pause in paused]
            self.world.log.append(f"paused at {[(pause['point'], pause['name']) for pause in paused]}")
            assert seen.isdisjoint(passed), f"{self.story()}\nA pause came twice."
            seen.update(passed)
            at_pause(paused)
            if result["resume"] is None:
                return
            result = self.audited(plan, "cluster_resume", resume=result["resume"], passed=passed)

    def provision_by_tasks(self):
        """As a playbook that was written for the first release."""
        self.world.gives_up_all = True
        try:
            self._run_tasks()
        finally:
            self.world.gives_up_all = False

    def _run_tasks(self):
        plan = self.call("cluster_plan", begin=True, confirm="shop", inventory=False)
        run = {"run_id": plan["run_id"]}
        if plan["partial"]:
            self.call("machine_create", names=plan["tasks"]["start"], **run)
            plan = self.call("cluster_plan", begin=True, wait=True, confirm="shop", inventory=False, **run)
        tasks = plan["tasks"]
        if tasks["remove_first"]:
            self.call("node_remove", names=tasks["remove_first"], only_surplus=True, confirm="shop", **run)
        if tasks["upgrade"]:
            self.call("node_upgrade", confirm="shop", **run)
        if tasks["bootstrap"]:
            self.call("node_bootstrap", create=tasks["create"], **run)
        elif tasks["create"]:
            self.call("machine_create", names=tasks["create"], **run)
        if tasks["remove"]:
            self.call("node_remove", names=tasks["remove"], only_surplus=True, confirm="shop", **run)
        self.call("cluster_lease", state="released", **run)

    def upgrade(self):
        return self.approve("node_upgrade")

    def renew_certificates(self):
        """A revival has up to three plans, of which check mode shows only the first."""
        plan = self.call("cluster_certificates", check=True)
        if any(step["action"] == "wait" for step in plan["steps"]):
            return self.call("cluster_certificates")
        return self.approve("cluster_certificates")

    def rotate_key(self):
        return self.approve("cluster_encryption_key")

    def remediate(self):
        self.wait(3600)
        return self.approve("node_remediate")

    def teardown(self, **options):
        self.world.tearing_down = True
        return self.approve("machine_delete", **options)

    def attempt(self, run, fault=None, *, kubeadm_fails=False, meanwhile=None):
        """A run that may die or fail. Gives the number of its writes, or its process if it sleeps."""
        world = self.world
        world.writes, world.fault, world.kubeadm_fails, world.meanwhile = 0, fault, kubeadm_fails, meanwhile
        world.log.append(f"-- {getattr(run, '__name__', 'run')} with {fault}, kubeadm_fails={kubeadm_fails}")
        try:
            run()
        except Killed:
            pass
        except Frozen as frozen:
            return frozen.args[0]
        except MachinistError as error:
            world.log.append(f"failed: {error}")
        finally:
            world.fault = world.meanwhile = None
            world.kubeadm_fails = world.next_read_fails = False
        assert not world.harm, self.story()
        return world.writes

    def rerun(self, *runs):
        """Undisturbed runs, which must succeed and leave the world as declared."""
        for run in runs:
            self.wait(120)
            self.world.log.append(f"-- {run.__name__}")
            try:
                run()
            except MachinistError as error:
                raise AssertionError(f"{self.story()}\n{error}") from error
        problems = self.world.harm or self.differences()
        assert not problems, f"{self.story()}\n{problems}"

    def story(self):
        lines = [line for line in self.world.log if "/leases" not in line or "[" in line]
        return "\n".join([*lines[-120:], *self.world.harm])

    def _settings_of(self, computer):
        return {name: flags for name, flags in computer.disk.flags.items() if flags}, computer.disk.files

    def _declared_settings(self, pool):
        shared = self.declaration.get("kubeadm", {}).get("cluster_configuration", {}) if pool["name"] == "cp" else {}
        flags = {
            "kubelet": pool.get("kubeadm", {}).get("kubelet_args", {}),
            "kube-apiserver": shared.get("apiServer", {}).get("extraArgs", {}),
            "etcd": shared.get("etcd", {}).get("local", {}).get("extraArgs", {}),
        }
        files = {file["path"]: file["content"] for file in (*self.declaration.get("files", ()), *pool.get("files", ()))}
        return {name: {k: str(v) for k, v in given.items()} for name, given in flags.items() if given}, files

    def differences(self):
        """Judged from the world itself, not by the product's plan."""
        world, found, version = self.world, [], self.declaration["kubernetes_version"]
        report_nodes(world)
        nodes = {node["metadata"]["name"]: node for node in below(world, NODES)}
        ours = [c for c in world.computers if not c.stranger and (c.labels or c.disk.record)]
        pool_of = {c.name: (c.labels or json.loads(c.disk.record)["labels"])["machinist.k8s/pool"] for c in ours}
        declared = sorted(
            pool["name"] for pool in self.declaration["pools"] for _ in pool.get("hosts", range(pool.get("count", 0)))
        )
        if sorted(pool_of.values()) != declared or nodes.keys() != pool_of.keys():
            return [f"machines {sorted(pool_of)}, Nodes {sorted(nodes)}, declared {declared}"]
        control_planes = [c for c in ours if pool_of[c.name] == "cp"]
        fronts = [self.declaration["api_endpoint"]] if "api_endpoint" in self.declaration else []
        for computer in ours:
            pool, node = self.pool(pool_of[computer.name]), nodes[computer.name]
            labels = {k: v for k, v in node["metadata"]["labels"].items() if "/" not in k}
            taints = [f"{t['key']}:{t['effect']}" for t in node["spec"].get("taints", []) if "/" not in t["key"]]
            mapped, annotations = (
                [computer.address] if computer in control_planes else fronts or [c.address for c in control_planes],
                node["metadata"]["annotations"],
            )
            has_and_wants = {
                "Ready": ((node["status"]["conditions"][0]["status"], computer.works), ("True", True)),
                "our cordon": ("machinist.k8s/cordoned" in annotations, False),
                "activity": (annotations.get("machinist.k8s/activity"), None),
                "evacuating": (computer.evacuating, False),
                "kubelet": (computer.kubelet, version),
                "API server": (computer.disk.api_server, version if computer in control_planes else ""),
                "build": ((computer.image, computer.cpus), (pool.get("image", ""), pool.get("cpus", 2))),
                "labels and taints": ((labels, taints), (pool.get("labels", {}), pool.get("taints", []))),
                "API addresses": (sorted(computer.disk.api_addresses), sorted(mapped)),
                "settings": (self._settings_of(computer), self._declared_settings(pool)),
            }
            found += [
                f"{computer.name}: {what} is {has}, not {wants}"
                for what, (has, wants) in has_and_wants.items()
                if has != wants
            ]
        if sorted((m.address, m.learner) for m in world.members) != sorted((c.address, False) for c in control_planes):
            found.append(f"etcd's members are {world.members}")
        found += [f"the Secret {secret['metadata']['name']} is left" for secret in below(world, SECRETS)]
        journal = world.objects.get(JOURNAL, {}).get("data", {})
        found += [f"the journal still has {key}" for key in journal if key.startswith(("machine.", "arrival."))]
        if len([vm for vm in world.vms.values() if vm.stranger]) != 2:
            found.append("a stranger's machine is gone")
        plan = {} if found else self.call("cluster_plan")
        return found or [f"the plan still has {step}" for step in (*plan["steps"], *plan["problems"])]
