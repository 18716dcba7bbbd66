"""One seeded life of a cluster: the real workflows, with edits, breakages, lost replies and kills."""

import contextlib
import json
import random
import sys
from unittest import mock

from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import Registry
from ansible_collections.machinist.k8s.plugins.module_utils._backends.ssh import SshBackend
from ansible_collections.machinist.k8s.plugins.module_utils._call import ModuleCall
from ansible_collections.machinist.k8s.plugins.module_utils._errors import MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.bootstrap import node_bootstrap
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.create import machine_create
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.lease import cluster_lease
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.planning import cluster_plan
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.remediate import node_remediate
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.remove import node_remove
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.rollout import node_upgrade
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.session import Clients
from ansible_collections.machinist.k8s.plugins.module_utils._workflows.teardown import machine_delete

from tests.histories.api import NODES, SECRETS, MemoryApi, below, report_nodes
from tests.histories.backend import backend_of
from tests.histories.shell import MemoryDialer
from tests.histories.world import Clock, Disk, Killed, World

VERSIONS = ["1.31.0", "1.31.7", "1.32.2", "1.33.4", "1.33.9", "1.34.3", "1.35.0", "1.36.1"]
FAULTS = ("before", "after", "lost")


@contextlib.contextmanager
def virtual_time():
    clock = Clock()
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if (
                name.startswith("ansible_collections.machinist")
                and getattr(module, "time", None) is sys.modules["time"]
            ):
                stack.enter_context(mock.patch.object(module, "time", clock))
        yield clock


class History:
    def __init__(self, seed, clock, key_file):
        self.random = random.Random(seed)
        world = self.world = World(clock)
        for name in ("rack-a", "rack-b"):
            world.hosts[name] = world.new_computer(name)
        # One of a cluster whose name begins with ours, and one with no marks at all.
        for name, labels in (("shop-eu-work-0", Marks("shop-eu", "work").labels()), ("shop-work-99", {})):
            world.vms[name] = world.new_computer(name, labels=labels, stranger=True)
        registry, memory = Registry(), backend_of(world)
        registry.add("memory", lambda: memory)
        registry.add("ssh", lambda: SshBackend)
        self._clients = Clients(registry, lambda: MemoryDialer(world), self._connect)
        self.declaration = {
            "name": "shop",
            "kubernetes_version": VERSIONS[0],
            "backend": "memory",
            "ssh": {"private_key_file": str(key_file)},
            "remediation": "replace",
            "limits": {"parallel": 1, "max_unhealthy": "100%"},
            "pools": [
                {"name": "cp", "role": "control_plane", "count": 1, "cpus": 2, "image": "one"},
                {"name": "work", "count": 1, "cpus": 2, "image": "one"},
            ],
        }

    def _connect(self, kubeconfig, **_):
        number = kubeconfig["clusters"][0]["cluster"]["server"].rpartition(":")[2]
        return MemoryApi(self.world, next(c for c in self.world.computers if c.uid == f"uid{number}"))

    def pool(self, name):
        return next((pool for pool in self.declaration["pools"] if pool["name"] == name), None)

    def call(self, workflow, *, check=False, **params):
        outcome = workflow(ModuleCall({"cluster": self.declaration, **params}, check), self._clients)
        return {**outcome.results, "changed": outcome.changed, "warnings": outcome.warnings}

    def provision(self, confirm="shop", forget=()):
        """The tasks of the role."""
        plan = self.call(cluster_plan, begin=True, confirm=confirm, forget=forget)
        run = {"run_id": plan["run_id"]}
        if plan["partial"]:
            if plan["tasks"]["start"]:
                self.call(machine_create, names=plan["tasks"]["start"], **run)
            plan = self.call(cluster_plan, begin=True, wait=True, confirm=confirm, forget=forget, **run)
        tasks, approved = plan["tasks"], {**run, "confirm": "shop" if plan["needs_confirmation"] else ""}
        if tasks["remove_first"]:
            self.call(node_remove, names=tasks["remove_first"], only_surplus=True, forget=forget, **approved)
        if tasks["upgrade"]:
            self.call(node_upgrade, **approved)
        ends_with_bootstrap = tasks["bootstrap"] and not tasks["remove"]
        if tasks["bootstrap"]:
            self.call(node_bootstrap, create=tasks["create"], end_run=ends_with_bootstrap, **run)
        elif tasks["create"]:
            self.call(machine_create, names=tasks["create"], **run)
        if tasks["remove"]:
            self.call(node_remove, names=tasks["remove"], only_surplus=True, **approved)
        if plan["steps"] and not ends_with_bootstrap:
            self.call(cluster_lease, state="released", **run)

    def upgrade(self):
        self.call(node_upgrade, confirm="shop")

    def remediate(self):
        self.world.clock.now += 3600
        self.call(node_remediate)

    def teardown(self):
        self.world.tearing_down = True
        self.call(machine_delete, confirm="shop")

    def attempt(self, run, fault=None, *, kubeadm_fails=False):
        """A run that may die or fail. Gives the number of its writes."""
        world = self.world
        world.writes, world.fault, world.kubeadm_fails = 0, fault, kubeadm_fails
        world.log.append(f"-- {getattr(run, '__name__', 'run')} with {fault}, kubeadm_fails={kubeadm_fails}")
        try:
            run()
        except Killed:
            pass
        except MachinistError as error:
            world.log.append(f"failed: {error}")
        world.fault, world.killed, world.kubeadm_fails = None, False, False
        assert not world.harm, self.story()
        return world.writes

    def rerun(self, *runs):
        """Undisturbed runs, which must succeed and leave the world as declared."""
        for run in runs:
            self.world.log.append(f"-- {run.__name__}")
            try:
                run()
            except MachinistError as error:
                raise AssertionError(f"{self.story()}\n{error}") from error
        problems = self.world.harm or self.differences()
        assert not problems, f"{self.story()}\n{problems}"

    def story(self):
        return "\n".join([*self.world.log[-90:], *self.world.harm])

    def note(self, what):
        self.world.log.append(
            f"== {what}: {json.dumps(self.declaration['pools'])} {self.declaration['kubernetes_version']}"
        )

    def live(self, rounds):
        choose = self.random
        self.pool("cp")["count"] = choose.choice([1, 1, 2, 3, 3])
        self._disturb(self.provision, between=self.edit_shape)
        self.rerun(self.provision)
        for _ in range(rounds):
            choose.choice(
                [self._reshape, self._reshape, self._roll_out, self._roll_out, self._break, self._break, self._remove]
            )()
        self._disturb(self.teardown)
        self.teardown()
        assert all(vm.stranger for vm in self.world.vms.values()), self.story()
        assert not self.world.harm, self.story()

    def _disturb(self, run, between=None):
        for _ in range(self.random.choice([0, 1, 1, 2, 3])):
            fault = (self.random.randint(1, self.random.choice([6, 20, 60])), self.random.choice(FAULTS))
            self.attempt(run, fault, kubeadm_fails=self.random.random() < 0.2)
            if between and self.random.random() < 0.3:
                between()

    def _reshape(self):
        self.edit_shape()
        self._disturb(self.provision, between=self.edit_shape)
        self.rerun(self.provision)

    def _roll_out(self):
        choose, pool = self.random, self.pool(self.random.choice(["cp", "work"]))
        surge = choose.choice([1, 1, 2] if pool["name"] == "cp" else [0, 1, 2])
        pool["rollout"] = {
            "strategy": choose.choice(["in_place", "replace"]),
            "max_surge": surge,
            "max_unavailable": choose.choice([1, 2]),
        }
        for change in choose.sample(["version", "version", "image", "cpus", "kubeadm"], choose.choice([1, 1, 2])):
            if change == "version":
                running = max(VERSIONS.index(vm.kubelet) for vm in self.world.vms.values() if vm.kubelet)
                self.declaration["kubernetes_version"] = VERSIONS[min(running + 1, len(VERSIONS) - 1)]
            elif change == "kubeadm":
                pool["kubeadm"] = {"kubelet_args": {"max-pods": self.world.number()}}
            else:
                pool[change] = f"image{self.world.number()}" if change == "image" else pool["cpus"] + 1
        run = choose.choice([self.provision, self.upgrade])
        if run == self.provision and choose.random() < 0.3:
            self.edit_shape()
        self.note("roll out")
        self._disturb(run)
        # Without a state file, upgrade cannot tell a machine that it has just removed from a count that was raised.
        self.rerun(run, self.provision) if run == self.upgrade else self.rerun(run)

    def _break(self):
        for _ in range(self.random.choice([1, 1, 2])):
            self.break_one()
        self._disturb(self.remediate)
        self.rerun(self.remediate, self.provision)

    def _remove(self):
        """By name, perhaps while another is down, when the quorum check must stand in the way."""
        self.break_one(kinds=["off"]) if self.random.random() < 0.6 else None
        name = self.random.choice([vm.name for vm in self.world.vms.values() if not vm.stranger])
        self.note(f"remove {name}")

        def remove():
            self.call(node_remove, names=[name], confirm="shop")

        self._disturb(remove)
        self.attempt(remove)
        self.rerun(self.provision)

    def edit_shape(self):
        choose, pools = self.random, self.declaration["pools"]
        change = choose.choice(["cp", "cp", "work", "work", "labels", "extra", "hosts", "registries"])
        if change in ("cp", "work"):
            self.pool(change)["count"] = choose.choice([1, 2, 3, 3, 5] if change == "cp" else [0, 1, 2, 4])
        elif change == "labels":
            key = choose.choice(["tier", "zone"])
            self.pool("work").update(
                labels={key: f"v{self.world.number()}"}, taints=[f"{key}:NoSchedule"] * choose.randint(0, 1)
            )
        elif change == "registries":
            self.declaration["registries"] = {"docker.io": {"mirrors": [f"https://m{self.world.number()}.example"]}}
        elif change == "extra":
            pools.remove(self.pool("extra")) if self.pool("extra") else pools.append(
                {"name": "extra", "count": 2, "cpus": 2, "image": "one"}
            )
        else:
            # A host that is claimed but has no Node yet is known to nobody once it leaves the list, so it stays on it.
            unknown = [n for n, h in self.world.hosts.items() if h.disk.record and not self._has_record(n)]
            names = sorted({*choose.sample(sorted(self.world.hosts), choose.randint(0, 2)), *unknown})
            pools[:] = [pool for pool in pools if pool["name"] != "rack"]
            hosts = [{"name": name, "address": self.world.hosts[name].address} for name in names]
            pools.append({"name": "rack", "backend": "ssh", "hosts": hosts})
        self.note(change)

    def _has_record(self, name):
        return "machinist.k8s/record" in self.world.objects.get(f"{NODES}/{name}", {}).get("metadata", {}).get(
            "annotations", {}
        )

    def break_one(self, kinds=("off", "hung", "terminal", "vanished", "blank", "evacuating")):
        world, kind = self.world, self.random.choice(kinds)
        voters = [member for member in world.members if world.runs(member) and not world.at(member.address).evacuating]
        may_lose_one = len(voters) - 1 > len(world.members) // 2
        victims = [
            vm for vm in world.vms.values() if not vm.stranger and vm.works and vm.disk.joined and not vm.evacuating
        ]
        victims = [
            vm
            for vm in victims
            if not vm.disk.control_plane or may_lose_one or (kind == "off" and len(world.members) == 1)
        ]
        if not victims:
            return
        vm = self.random.choice(victims)
        self.note(f"{vm.name} is {kind}")
        if kind == "vanished":
            del world.vms[vm.name]
        elif kind == "evacuating":
            vm.evacuating = True
        elif kind == "blank":
            vm.disk, vm.kubelet, vm.boot = Disk(), "", vm.boot + 1
            vm.uid = self.random.choice([vm.uid, f"uid{world.number()}"])
        else:
            vm.on, vm.hung, vm.terminal = kind == "hung", kind == "hung", kind == "terminal"
        report_nodes(world)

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
        for computer in ours:
            pool, node = self.pool(pool_of[computer.name]), nodes[computer.name]
            labels = {k: v for k, v in node["metadata"]["labels"].items() if "/" not in k}
            taints = [f"{t['key']}:{t['effect']}" for t in node["spec"].get("taints", []) if "/" not in t["key"]]
            mapped = [computer] if computer in control_planes else control_planes
            has_and_wants = {
                "Ready": (node["status"]["conditions"][0]["status"], "True"),
                "cordon": (bool(node["spec"].get("unschedulable")), False),
                "activity": (node["metadata"].get("annotations", {}).get("machinist.k8s/activity"), None),
                "evacuating": (computer.evacuating, False),
                "kubelet": (computer.kubelet, version),
                "API server": (computer.disk.api_server, version if computer in control_planes else ""),
                "build": ((computer.image, computer.cpus), (pool.get("image", ""), pool.get("cpus", 2))),
                "labels and taints": ((labels, taints), (pool.get("labels", {}), pool.get("taints", []))),
                "API addresses": (sorted(computer.disk.api_addresses), sorted(c.address for c in mapped)),
            }
            found += [
                f"{computer.name}: {what} is {has}, not {wants}"
                for what, (has, wants) in has_and_wants.items()
                if has != wants
            ]
        if sorted((m.name, m.learner) for m in world.members) != sorted((c.name, False) for c in control_planes):
            found.append(f"etcd's members are {world.members}")
        found += [f"the Secret {secret['metadata']['name']} is left" for secret in below(world, SECRETS)]
        if len([vm for vm in world.vms.values() if vm.stranger]) != 2:
            found.append("a stranger's machine is gone")
        return found or [f"the plan still has {step}" for step in self.call(cluster_plan)["steps"]]
