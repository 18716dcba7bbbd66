"""One seeded life of a cluster: the real modules, with edits, breakages, lost replies, kills and sleeping runs."""

import contextlib
import copy
import json
import random

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError, Refused

from tests.histories.api import ACTIVITY, JOURNAL, NODES, RECORD, bind_volume, patch_node, report_nodes
from tests.histories.scenes import age_certificates
from tests.histories.scheduler import SCHEDULER, Process
from tests.histories.shop import POINTS, VERSIONS, Shop
from tests.histories.world import PLAIN, Disk

FAULTS = ("before", "after", "lost", "dropped", "error")
DESTRUCTIVE = ("delete ", "reset ", "etcd_remove", f"DELETE {NODES}")


class History(Shop):
    def __init__(self, seed, key_file):
        super().__init__(seed, key_file)
        self.random, self._lives = random.Random(seed), False
        self._habits = random.Random(f"habits {seed}")  # Apart, so that a pinned seed keeps its story.

    def note(self, what):
        declaration = self.declaration
        self.world.log.append(f"== {what}: {json.dumps(declaration['pools'])} {declaration['kubernetes_version']}")

    def provision(self, confirm=None, **options):
        """However it was disturbed, one that succeeds leaves the world as it was declared then."""
        declared = copy.deepcopy(self.declaration)
        result = super().provision(confirm, **options)
        if self._lives and not result["paused"]:
            edited, self.declaration = self.declaration, declared
            differences, self.declaration = self.differences(), edited
            assert not differences, f"{self.story()}\nIt succeeded, and yet: {differences}"
        return result

    def live(self, rounds):
        choose, self._lives = self.random, True
        self.pool("cp")["count"] = choose.choice([1, 1, 2, 3, 3])
        self.declaration["limits"]["parallel"] = choose.choice([1, 3, 200])
        self.world.resizes_live = choose.random() < 0.2
        if self._habits.random() < 0.3:
            self.declaration["hooks"] = {moment: {"before": ":", "after": ":"} for moment in ("upgrade", "remove")}
        if self._habits.random() < 0.3:
            self.declaration["encryption"] = {"enabled": False}
        self._disturb(self.provision, between=self.edit_shape)
        self.rerun(self.provision)
        scenes = [self._reshape, self._roll_out, self._break] * 2 + [self._remove, self._oversleep, self._nodes_write]
        scenes += [self._partition, self._sleep_through_new_control_planes]
        for _ in range(rounds):
            for event in (self._bind, self._bind, self._cordon):
                if choose.random() < 0.2:
                    event()
            self.skew = choose.choice([0, 0, 400, -400])
            choose.choice(scenes)()
        for scene in (self._reboot, self._age, self._reconfigure, self._reconfigure, self._encrypt):
            if self._habits.random() < 0.2:
                scene()
        self._disturb(self.teardown)
        self.wait(120)
        self.teardown()
        assert all(vm.stranger for vm in self.world.vms.values()), self.story()
        assert not self.world.harm, self.story()

    def _write_number(self):
        return self.random.randint(1, self.random.choice([6, 20, 70]))

    def _disturb(self, run, between=None, meanwhile=None):
        for _ in range(self.random.choice([0, 1, 1, 2, 3])):
            fault, fails = (self._write_number(), self.random.choice(FAULTS)), self.random.random() < 0.2
            event = (self._write_number(), meanwhile) if meanwhile and self.random.random() < 0.5 else None
            self.attempt(run, fault, kubeadm_fails=fails, meanwhile=event)
            if between and self.random.random() < 0.3:
                between()

    def _some_provision(self):
        """A run with tasks at its pauses can be finished only by one that has them too."""
        return self.random.choice([self.provision] * 3 + [self.provision_by_tasks, self._provision_while_editing])

    def _provision_while_editing(self):
        self.provision_with_pauses(lambda paused: self.edit_shape() if self.random.random() < 0.1 else None)

    def _finish(self, run):
        entries = self.world.objects.get(JOURNAL, {}).get("data", {}).values()
        if run == self._provision_while_editing or any('"pauses"' in entry for entry in entries):
            self.wait(2 * 3600)  # One that died at a pause has left its Lease for that long.
            self.rerun(self.provision_with_pauses)
        else:
            # A killed upgrade leaves a count that was raised, and the map of the API's addresses, to provision.
            self.rerun(run) if run == self.provision else self.rerun(run, self.provision)

    def _reshape(self):
        self.edit_shape()
        run = self._some_provision()
        self._disturb(run, between=self.edit_shape, meanwhile=self.random.choice([self.edit_shape, self._bind]))
        self._finish(run)

    def _roll_out(self):
        choose, pool = self.random, self.pool(self.random.choice(["cp", "work", "work", "rack"])) or self.pool("work")
        pool["rollout"] = {
            "strategy": choose.choice(["in_place", "replace"]),
            "max_surge": choose.choice([1, 1, 2] if pool["name"] == "cp" else [0, 1, 2]),
            "max_unavailable": choose.choice([1, 2]),
        }
        changes = ["version", "version", "kubeadm", *["image", "cpus"] * ("hosts" not in pool)]
        for change in choose.sample(changes, choose.choice([1, 1, 2])):
            if change == "version":
                running = max(VERSIONS.index(vm.kubelet) for vm in self.world.vms.values() if vm.kubelet)
                self.declaration["kubernetes_version"] = VERSIONS[min(running + 1, len(VERSIONS) - 1)]
            elif change == "kubeadm":
                pool["kubeadm"] = {"kubelet_args": {"max-pods": self.world.number()}}
            else:
                pool[change] = f"image{self.world.number()}" if change == "image" else pool["cpus"] + 1
        run = choose.choice([self._some_provision(), self.upgrade])
        if run != self.upgrade and choose.random() < 0.3:
            self.edit_shape()
        # A machine that is down when the plan is made, and back in the middle of the run.
        away = self.break_one(kinds=["hung"], workers_only=True) if choose.random() < 0.3 else None
        self.wait()
        self.note("roll out")
        if self._habits.random() < 0.3:
            self.attempt(self._canary)
        self._disturb(run, meanwhile=away and (lambda: away.hung and away.start()))
        if away:
            away.start()
        self._finish(run)

    def _canary(self):
        """Some of a change first, with tasks."""
        names, pools = [computer.name for computer in self._workers()], [p["name"] for p in self.declaration["pools"]]
        scope = (
            {"names": self._habits.sample(names, 1)}
            if names and self._habits.random() < 0.6
            else {"pools": self._habits.sample(pools, 1)}
        )
        self.note(f"canary {scope}")
        self.pass_pauses(self.approve(self._habits.choice(["cluster_apply", "node_upgrade"]), pauses=POINTS, **scope))

    def _reboot(self):
        """However often it is cut off, the same request restarts each node once."""
        nodes = [c for c in self.world.computers if f"{NODES}/{c.name}" in self.world.objects]
        options = {key: self.random.random() < 0.3 for key in ("only_if_required", "update_packages")}
        for computer in nodes:
            computer.disk.has_updates = computer.disk.wants_reboot = self.random.random() < 0.6
        wanted = {c.name: c.boot + (c.disk.wants_reboot or not options["only_if_required"]) for c in nodes}
        self.note(f"reboot {options}")
        self.wait(120)

        def reboot():
            if any(c.boot != wanted[c.name] for c in nodes) or "reboots" in self.world.objects[JOURNAL]["data"]:
                self.approve("node_reboot", **options)

        self._disturb(reboot)
        self.rerun(reboot)
        assert {c.name: c.boot for c in nodes} == wanted, self.story()

    def _age(self):
        """Certificates are near their end, or past it, on some machines or on all."""
        nodes = [c for c in self.world.computers if f"{NODES}/{c.name}" in self.world.objects]
        servers, days = [c for c in nodes if c.disk.control_plane], self.random.choice([30, -1])
        aged = self.random.choice([servers, self.random.sample(servers, 1)])
        age_certificates(self, days, *aged, kubelets=[c for c in nodes if days < 0 and self.random.random() < 0.5])
        self.note(f"certificates end in {days} days on {[c.name for c in aged]}")
        self.wait(120)
        run = self.renew_certificates if days < 0 else self.random.choice([self.provision, self.renew_certificates])
        self._disturb(run)
        self.rerun(run, self.provision) if days > 0 else self.rerun(run)
        assert all(c.holds_certificates_until > SCHEDULER.now + 300 * 86400 for c in servers), self.story()

    def _reconfigure(self):
        """Settings come, change and go, also between the runs that are cut off; a bad one changes nothing."""
        choose, machines = self.random, {c.name: c.uid for c in self.world.computers}
        for pool in self.declaration["pools"]:
            pool.pop("rollout", None)

        def edit():
            flags = choose.choice([{}, {"v": 1}, {"v": 2, "policy-file": "/etc/policy"}])
            what = choose.choice(["apiServer", "etcd", "kubelet", "policy", "files", "front"])
            shared = self.declaration.setdefault("kubeadm", {}).setdefault("cluster_configuration", {})
            if what in ("apiServer", "etcd"):
                shared[what] = {"extraArgs": flags} if what == "apiServer" else {"local": {"extraArgs": flags}}
            elif what == "files":
                self.declaration["files"] = [{"path": "/etc/policy", "content": str(flags)}] * bool(flags)
            elif what == "front":
                self.declaration["api_endpoint"] = self.world.front = "10.8.0.1"
            else:
                flags = {"cpu-manager-policy": choose.choice(["none", "static"])} if what == "policy" else flags
                choose.choice(self.declaration["pools"])["kubeadm"] = {"kubelet_args": flags}
            self.note(f"{what} gets {flags}")

        if choose.random() < 0.3:
            pool = self.pool("cp")
            good, pool["kubeadm"] = pool.get("kubeadm", {}), {"kubelet_args": {"bad": 1}}
            self._disturb(self.provision)
            self.attempt(self.provision)
            pool["kubeadm"] = good
        edit()
        run = choose.choice([self.provision, self.provision, self.provision_by_tasks, self.provision_with_pauses])
        self._disturb(run, between=edit)
        self._finish(self.provision)
        assert {c.name: c.uid for c in self.world.computers} == machines, self.story()

    def _encrypt(self):
        """The world notices when any API server could not read any Secret. Control planes may change meanwhile."""
        choose = self.random

        def edit():
            told = [{"enabled": False}, {"enabled": True}, {"resources": ["secrets", "configmaps"]}]
            self.declaration["encryption"] = choose.choice([*told, {"resources": ["secrets"]}])
            if choose.random() < 0.3:
                self.pool("cp")["count"] = choose.choice([1, 2, 3])
            self.note(f"encryption {self.declaration['encryption']}")

        edit()
        self._disturb(self.provision, between=edit)
        self._disturb(self.rotate_key)
        self.rerun(self.provision)
        encrypts = self.declaration["encryption"].get("enabled", True)
        before = {provider for key, provider in self.world.stored.items() if key.startswith("secrets/")}
        assert len(before) == 1 and (PLAIN not in before) == encrypts, self.story()
        if encrypts:
            self.rerun(self.rotate_key)
            held = {
                provider for c in self.world.computers if c.disk.control_plane for provider in c.disk.keys["secrets"]
            }
            assert before.isdisjoint({*held, *self.world.stored.values()}), self.story()

    def _break(self):
        broken = [self.break_one() for _ in range(self.random.choice([1, 1, 2]))]
        recovering = [vm for vm in broken if vm and vm.hung]
        self._disturb(self.remediate, meanwhile=recovering[0].start if recovering else None)
        # With its one control plane off, the first run only wakes the cluster.
        self.attempt(self.remediate)
        self._mend_by_hand()

    def _mend_by_hand(self):
        """What remediate leaves to a person: more trouble than its limit, cordoned nodes, and volumes."""
        for computer in self._workers():
            if self._is_cordoned_by_others(computer):
                patch_node(self.world, computer.name, {"spec": {"unschedulable": None}})
        self.declaration["limits"]["max_unhealthy"] = "100%"
        self.attempt(self.remediate)
        for holder in {holder.name: holder for holder in self.world.volumes.values()}.values():
            if holder in self.world.computers and not holder.works:
                self.approve("node_remove", names=[holder.name])
        self.rerun(self.remediate, self.provision)
        del self.declaration["limits"]["max_unhealthy"]

    def remediate(self):
        """It touches no node that somebody has cordoned, and deletes no more than its limit."""
        log, spared = self.world.log, [c.name for c in self._workers() if self._is_cordoned_by_others(c)]
        start = len(log)
        try:
            return super().remediate()
        finally:
            harsh = [
                line.split(" [")[0].split() for line in log[start:] if line.startswith(("delete", "reset", "power"))
            ]
            assert not [words for words in harsh if words[-1] in spared], self.story()
            assert len({words[-1] for words in harsh if words[0] != "power"}) <= 3, self.story()

    def _workers(self):
        nodes = (c for c in self.world.computers if f"{NODES}/{c.name}" in self.world.objects)
        return [computer for computer in nodes if "-cp-" not in computer.name]

    def _is_cordoned_by_others(self, computer):
        node = self.world.objects[f"{NODES}/{computer.name}"]
        return node["spec"].get("unschedulable") and "machinist.k8s/cordoned" not in node["metadata"].get(
            "annotations", {}
        )

    def _schedulable(self):
        return [
            c.name for c in self._workers() if not self.world.objects[f"{NODES}/{c.name}"]["spec"].get("unschedulable")
        ]

    def _bind(self):
        if names := [name for name in self._schedulable() if self.world.named(name).kubelet]:
            bind_volume(self.world, self.random.choice(names))

    def _cordon(self):
        if names := self._schedulable():
            self.note(f"somebody cordons {(name := self.random.choice(names))}")
            patch_node(self.world, name, {"spec": {"unschedulable": True}})

    def _partition(self):
        workers = self._workers()
        cut_off, before = self.random.sample(workers, self.random.randint(0, len(workers))), len(self.world.log)
        self.note(f"{[computer.name for computer in cut_off]} lose the API")
        self.wait(0)
        for computer in cut_off:
            computer.partitioned = True
        try:
            self.remediate()
        except MachinistError as error:
            if isinstance(error, Refused) and "max_unhealthy" in str(error):
                assert len(self.world.log) == before + 1, self.story()
        for computer in cut_off:
            computer.partitioned = False
        self.rerun(self.remediate, self.provision)

    def _sleep_through_new_control_planes(self):
        """It wakes knowing only addresses that are gone, and is told the new ones."""
        sleeper = self.break_one(kinds=["hung"], workers_only=True)
        self.pool("cp").update(image=f"image{self.world.number()}", rollout={})
        self.wait()
        self._disturb(self.provision)
        self.wait(120)
        self.attempt(self.provision)
        if sleeper:
            sleeper.start()
            self.wait(120)
            self.attempt(self.random.choice([self.remediate, self.provision]))
            assert sleeper in self.world.computers, self.story()
        self.rerun(self.provision)

    def _remove(self):
        """By name, perhaps while another is down, when the quorum check must stand in the way."""
        if self.random.random() < 0.6:
            self.break_one(kinds=["off"])
            self.wait()
        name = self.random.choice([vm.name for vm in self.world.vms.values() if not vm.stranger])
        self.note(f"remove {name}")

        def remove():
            self.approve("node_remove", names=[name])

        self._disturb(remove)
        self.attempt(remove)
        self.rerun(self.provision)

    def _oversleep(self):
        """A run sleeps past its Lease, another does its work and more, and then it wakes."""
        self.edit_shape()
        sleeper = self.attempt(self.provision, (self._write_number(), "pause"))
        if isinstance(sleeper, Process):
            self.wait(self.random.choice([10, 100, 1000]))
            self.edit_shape()
            self.rerun(self.provision)
            self.world.log.append("-- the sleeper wakes")
            with contextlib.suppress(MachinistError):
                self.finish(SCHEDULER.resume(sleeper))
        self.rerun(self.provision)

    def _nodes_write(self):
        """Whatever a kubelet writes on its Node, nothing is destroyed unless a person confirms it."""
        world, choose = self.world, self.random
        name = choose.choice([c.name for c in world.computers if f"{NODES}/{c.name}" in world.objects])
        metadata = world.objects[f"{NODES}/{name}"]["metadata"]
        record = json.loads(metadata["annotations"][RECORD])
        forged = {
            key: choose.choice([None, [], "other", {"address": "10.66.6.6"}])
            for key in choose.sample(sorted(record), 1)
        }
        patch = choose.choice(
            [
                {"annotations": {ACTIVITY: choose.choice(["removing", "removing", "upgrading", "evacuating", "?"])}},
                {"annotations": {RECORD: json.dumps(record | forged)}},
                {"annotations": {RECORD: choose.choice(["", "{", "[]"]), "machinist.k8s/evacuation-deadline": "soon"}},
                {"labels": {"machinist.k8s/pool": choose.choice(["cp", "gone", None])}},
                {"labels": {"machinist.k8s/cluster": choose.choice(["other", None])}},
            ]
        )
        self.note(f"{name} writes {patch}")
        patch_node(world, name, {"metadata": patch})
        before = len(world.log)
        self.attempt(lambda: self.provision(confirm=""))
        self.attempt(self.remediate)
        assert not [line for line in world.log[before:] if line.startswith(DESTRUCTIVE)], self.story()
        assert not any(login.route.host == "10.66.6.6" for login in world.logins)
        # The way out that the messages name.
        patch_node(world, name, {"metadata": {"annotations": {ACTIVITY: None, RECORD: None}}})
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
            extra = {"name": "extra", "count": 2, "cpus": 2, "image": "one"}
            pools.remove(self.pool("extra")) if self.pool("extra") else pools.append(extra)
        else:
            # A host that was claimed a moment ago is known to nobody once it leaves the list, so it stays on it.
            noted = self.world.objects.get(JOURNAL, {}).get("data", {}).get("hosts", "")
            listed = [host["name"] for host in (self.pool("rack") or {}).get("hosts", ())]
            unknown = [n for n, h in self.world.hosts.items() if (h.disk.record or n in listed) and n not in noted]
            self.list_hosts(*sorted({*choose.sample(sorted(self.world.hosts), choose.randint(0, 2)), *unknown}))
        self.note(change)

    def break_one(
        self, kinds=("off", "hung", "mute", "broken", "terminal", "vanished", "blank", "evacuating"), workers_only=False
    ):
        world, kind = self.world, self.random.choice(kinds)
        voters = [
            m
            for m in world.members
            if world.runs(m) and not (world.at(m.address).evacuating or world.at(m.address).mute)
        ]
        may_lose_one = len(voters) - 1 > len(world.members) // 2 or (kind == "off" and len(world.members) == 1)
        victims = [
            vm
            for vm in world.vms.values()
            if not vm.stranger and vm.works and vm.disk.joined and not (vm.evacuating or vm.mute)
            if not vm.disk.control_plane or (may_lose_one and not workers_only)
        ]
        if not victims:
            return None
        vm = self.random.choice(victims)
        self.note(f"{vm.name} is {kind}")
        report_nodes(world)
        if kind == "vanished":
            del world.vms[vm.name]
        elif kind == "blank":
            vm.disk, vm.kubelet, vm.boot = Disk(), "", vm.boot + 1
            vm.uid = self.random.choice([vm.uid, f"uid{world.number()}"])
        elif kind in ("off", "terminal"):
            vm.on, vm.terminal = False, kind == "terminal"
        else:
            setattr(vm, kind, True)
        return vm
