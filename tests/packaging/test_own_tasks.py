"""machinist_tasks through ansible-playbook, on a real API server and sshd."""

import re
import subprocess
from collections import Counter

import pytest

from tests.lab import playbooks
from tests.lab.apiserver import eventually
from tests.lab.joinable import Joinable

SERVICE = ("before_drain", "after_drain", "before_release")
LOG = "/run/lab/points"
NOTE = """
if [ -e /run/lab/fail-{{ machinist_point }} ]; then echo "{{ machinist_point }} says no"; exit 1; fi
echo {{ machinist_point }} {{ site }} >> /run/lab/points
if [ -e /run/lab/hang-{{ machinist_point }} ]; then mv /run/lab/hang-{{ machinist_point }} /run/lab/hanging; sleep 5; fi
"""


class Rack:
    """Hosts of an inventory group, under other names than their Nodes."""

    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        join = 'kubeadm join "$MASTER" --token "$TOKEN" --discovery-token-ca-cert-hash "$CA_CERT_HASH"'
        scripts = {"startupScript": join, "upgradeScript": 'kubeadm upgrade node "$KUBELET_VERSION"'}
        versions = ({"roles": ["Node"], "versions": {"kubelet": version}} for version in ("1.33.4", "1.34.3"))
        playbooks.write(
            folder / "setup.yml", {"items": [{"machineParams": one, "metadata": scripts} for one in versions]}
        )
        on_each = {"loop": "{{ machinist_machines }}", "changed_when": False}
        batch = "BATCH {{ machinist_point }} {{ machinist_machines | map(attribute='name') | join(' ') }} END"
        playbooks.write(folder / "tell.yml", [{"ansible.builtin.debug": {"msg": batch}}])
        tasks = [{"ansible.builtin.raw": NOTE, "delegate_to": "{{ item.host }}", **on_each}]
        playbooks.write(folder / "note.yml", [{"ansible.builtin.import_tasks": "tell.yml"}, *tasks])
        world.kubelet_version = "1.33.4"

    def write(self, role, shorts, version, tasks, **variables):
        cluster = self.world.declaration()
        pool = {"name": "work", "hosts_from": "rack", "kubernetes_version": version, "rollout": {"max_unavailable": 2}}
        hooks = {
            moment: {when: f"echo {when} {moment} hook >> {LOG}" for when in ("before", "after")}
            for moment in ("upgrade", "remove")
        }
        cluster["pools"] = [{**pool, "bootstrap": "scripts", "scripts": {"file": "setup.yml"}, "hooks": hooks}]
        hosts = {f"{host.name}.dc.example": {"ansible_port": host.port} for host in map(self.world.host, shorts)}
        login = {
            "ansible_host": "127.0.0.1",
            "ansible_user": "root",
            "ansible_ssh_private_key_file": cluster["ssh"]["private_key_file"],
            "ansible_ssh_common_args": f"-F /dev/null -o UserKnownHostsFile={cluster['ssh']['known_hosts_file']}",
        }
        playbooks.write(self.folder / "hosts.yml", {"rack": {"hosts": hosts, "vars": login}})
        play = playbooks.local_play(machinist_cluster=cluster, machinist_tasks=tasks, site="north", **variables)
        playbooks.write(self.folder / "play.yml", [{**play, "roles": [f"machinist.k8s.{role}"]}])

    def run(self, status=0):
        output = playbooks.run("ansible-playbook", "-i", "hosts.yml", "play.yml", folder=self.folder, status=status)
        self.batches = [found.split() for found in re.findall(r"BATCH ([-\w ]*) END", output)]
        return output

    def log(self, short):
        file = self.world.host(short).path(LOG)
        return [line.removesuffix(" north") for line in file.read_text().splitlines()] if file.exists() else []

    def versions(self):
        return "".join(self.world.node(short)["status"]["nodeInfo"]["kubeletVersion"][4] for short in "abcdef")


@pytest.fixture
def rack(apiserver, tmp_path):
    with Joinable(apiserver, tmp_path) as world:
        yield Rack(world, tmp_path)


def test_an_upgrade_runs_them_at_each_point_stops_at_a_failure_and_outlives_a_kill(rack):
    world = rack.world
    rack.write("provision", "abcdef", "1.33.4", {"after_join": "note.yml"})
    rack.run()
    assert [rack.log(short) for short in "abcdef"] == [["after_join"]] * 6

    rack.write("upgrade", "abcdef", "1.34.3", dict.fromkeys(SERVICE, "note.yml"))
    world.host("c").write("/run/lab/fail-after_drain", "")
    assert "after_drain says no" in rack.run(status=2)
    assert max(len(names) for _, *names in rack.batches) == 2
    assert (rack.versions(), world.lease(), rack.log("e")) == ("443333", None, ["after_join"])
    assert world.node("c")["spec"]["unschedulable"]

    world.host("c").run("rm /run/lab/fail-after_drain")
    world.host("e").write("/run/lab/hang-before_release", "")
    command = ["ansible-playbook", "-i", "hosts.yml", "play.yml"]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=rack.folder, env=playbooks.environment_of(rack.folder), **quiet) as playbook:
        eventually(world.host("e").path("/run/lab/hanging").exists, "the last tasks", 300)
        assert world.client.get(world.lease_path)["spec"]["leaseDurationSeconds"] > 3600
        playbook.kill()
    rack.run()

    assert (rack.versions(), world.lease()) == ("444444", None)
    assert not any(world.node(short)["spec"].get("unschedulable") for short in "abcdef")
    once = ["after_join", "before_drain", "after_drain", "before upgrade hook", "after upgrade hook", "before_release"]
    assert [rack.log(short) for short in "abc"] == [once] * 3
    # The tasks of a point run for the machines at hand together, and so again for all of them.
    assert [list(Counter(rack.log(short))) for short in "def"] == [once] * 3
    assert rack.log("e").count("before_release") == 2
    assert "included:" not in rack.run().partition("Upgrade, resize")[2]


def test_removals_run_them_and_a_missing_file_stops_the_run_before_it_begins(rack):
    rack.write("provision", "ab", "1.33.4", {"after_join": "absent.yml"})
    assert "machinist_tasks.after_join: there is no file" in rack.run(status=2)
    assert rack.world.node("a") is None
    rack.write("provision", "ab", "1.33.4", {})
    rack.run()
    tasks = {"before_drain": "note.yml", "after_remove": "tell.yml"}
    for role, gone in (("provision", "b"), ("teardown", "a")):
        rack.write(role, "a", "1.33.4", tasks, machinist_confirm=rack.world.name)
        rack.run()
        assert rack.batches == [[point, rack.world.host(gone).name] for point in tasks]
        assert rack.log(gone) == ["before_drain", "before remove hook", "after remove hook"]
    assert (rack.world.node("a"), rack.world.lease()) == (None, None)
