"""The inventory plugin, provision's hosts and the Molecule playbooks, through Ansible's own programs."""

import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.conformance.subjects.foreign import COLLECTIONS, TOKEN, FolderCloud
from tests.lab import playbooks
from tests.lab.sshd import SshHost

PROVISION = {"ansible.builtin.include_role": {"name": "machinist.k8s.provision"}}


@pytest.fixture
def cloud(tmp_path):
    return FolderCloud(tmp_path / "cloud")


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **settings):
        paths = f"{playbooks.CHECKOUT}/.collections:{COLLECTIONS}"
        return playbooks.run(*arguments, folder=tmp_path, ANSIBLE_COLLECTIONS_PATH=paths, **settings)

    return run


def listing(run, tmp_path, *arguments):
    output = run("ansible-inventory", "--list", "--output", "listed.json", *arguments)
    assert "WARNING" not in output
    return json.loads((tmp_path / "listed.json").read_text())


def login(host):
    files = {"private_key_file": str(host.key_file), "known_hosts_file": str(host.known_hosts)}
    return {"user": "root", "config_file": "/dev/null", **files}


def test_later_plays_reach_the_machines_of_another_collections_backend(run, cloud, tmp_path):
    with SshHost(tmp_path) as host:
        cluster = {**cloud.declaration("shop", 2), "ssh": {**login(host), "port": host.port}}
        first = playbooks.local_play(PROVISION, machinist_cluster=cluster, machinist_credentials=cloud.credentials())
        second = {"hosts": "pool_work", "gather_facts": False, "tasks": [{"ansible.builtin.raw": "true"}]}
        playbooks.write(tmp_path / "play.yml", [first, second])
        outputs = [run("ansible-playbook", "-vvv", "play.yml") for _ in range(2)]
    assert len(cloud.inventory()) == 2
    for output in outputs:
        assert re.findall(r"^(shop-\S+) +: ok=1 ", output, re.M) == ["shop-work-0", "shop-work-1"]
        assert TOKEN not in output
    assert re.findall(r"Using module file \S+/(\w+)\.py", outputs[1]) == ["cluster_apply"]
    assert re.search(r"^localhost +: ok=\d+ +changed=0", outputs[1], re.M)


def test_given_hosts_behind_a_jump_host_and_from_a_group(run, tmp_path):
    with SshHost(tmp_path, "gate") as gate, SshHost(tmp_path, "inner") as inner:
        behind = {"port": inner.port, "proxy_jump": f"root@127.0.0.1:{gate.port}"}
        pools = [
            {"name": "new", "hosts": [{"name": "inner", "address": "127.0.0.1", "ssh": behind}]},
            {"name": "old-rack", "hosts_from": "rack"},
        ]
        cluster = {"name": "{{ shop }}", "backend": "ssh", "bootstrap": "none", "ssh": login(gate), "pools": pools}
        playbooks.write(tmp_path / "shop.yml", {"shop": "shop", "machinist_cluster": cluster})
        playbooks.write(tmp_path / "inventory/1-hosts.yml", {"rack": {"hosts": {"gate.example": {"own": gate.port}}}})
        variables = {"ansible_host": "127.0.0.1", "ansible_port": "{{ own }}"}
        playbooks.write(tmp_path / "inventory/group_vars/rack.yml", variables)
        source = {
            "plugin": "machinist.k8s.cluster",
            "file": "../shop.yml",
            "compose": {"where": "machinist_machine.pool | upper"},
            "groups": {"inside": "machinist_machine.name == 'inner'"},
            "keyed_groups": [{"key": "machinist_machine.name", "prefix": "node"}],
        }
        playbooks.write(tmp_path / "inventory/2-shop.machinist.yml", source)

        listed = listing(run, tmp_path, "-i", "inventory")
        assert listed["cluster_shop"]["hosts"] == listed["backend_ssh"]["hosts"] == ["gate.example", "inner"]
        assert listed["pool_old_rack"]["hosts"] == listed["node_gate"]["hosts"] == ["gate.example"]
        assert "NEW" in str(listed["_meta"]["hostvars"]["inner"]["where"])
        assert gate.logins() == inner.logins() == 0

        assert re.search(
            r"^inner\s*$", run("ansible", "inside", "-i", "inventory", "-m", "raw", "-a", "uname -n"), re.M
        )
        assert gate.logins() == inner.logins() == 1


def test_the_playbook_adds_hosts_only_if_another_follows(run, cloud, tmp_path):
    variables = {"machinist_cluster": cloud.declaration("shop", 1), "machinist_credentials": cloud.credentials()}
    playbooks.write(tmp_path / "shop.yml", variables)
    show = playbooks.local_play({"ansible.builtin.debug": {"msg": "Found {{ groups.machinist | join }}."}})
    playbooks.write(tmp_path / "next.yml", [show])
    playbooks.write(tmp_path / "both.yml", [{"ansible.builtin.import_playbook": "machinist.k8s.provision"}, show])
    assert "Add the machines to the inventory" not in run(
        "ansible-playbook", "machinist.k8s.provision", "-e", "@shop.yml", ANSIBLE_DISPLAY_SKIPPED_HOSTS=False
    )
    for given in (["machinist.k8s.provision", "next.yml"], ["both.yml"]):
        assert "Found shop-work-0." in run("ansible-playbook", *given, "-e", "@shop.yml")


def test_the_cache_serves_only_the_declaration_that_filled_it(run, cloud, tmp_path):
    variables = {"machinist_cluster": cloud.declaration("shop", 1), "machinist_credentials": cloud.credentials()}
    playbooks.write(tmp_path / "shop.yml", variables)
    run("ansible-playbook", "machinist.k8s.provision", "-e", "@shop.yml")
    source = {
        "plugin": "machinist.k8s.cluster",
        "cluster": cloud.declaration("shop", 1),
        "credentials": cloud.credentials(),
        "cache": True,
        "cache_plugin": "ansible.builtin.jsonfile",
        "cache_connection": str(tmp_path / "cache"),
    }
    file = playbooks.write(tmp_path / "machinist.yml", source)
    fresh = listing(run, tmp_path, "-i", file)
    assert fresh["machinist"]["hosts"] == ["shop-work-0"]
    with cloud.outage():
        assert listing(run, tmp_path, "-i", file) == fresh
        playbooks.write(file, {**source, "cluster": cloud.declaration("shop", 2)})
        failure = run("ansible-inventory", "--list", "-i", file, status=1, ANSIBLE_INVENTORY_UNPARSED_FAILED=True)
    assert "cannot be read" in failure
    assert [TOKEN in cached.read_text() for cached in (tmp_path / "cache").iterdir()] == [False]


def test_two_molecule_runs_do_not_collide(run, cloud, tmp_path):
    def molecule(playbook, name):
        (tmp_path / name / "inventory").mkdir(parents=True, exist_ok=True)
        folders = {"MOLECULE_SCENARIO_DIRECTORY": tmp_path, "MOLECULE_EPHEMERAL_DIRECTORY": tmp_path / name}
        run("ansible-playbook", f"machinist.k8s.{playbook}", **folders)

    with SshHost(tmp_path) as host:
        host.fake("cloud-init", "echo 'status: done'")
        cluster = {**cloud.declaration("role", 1), "ssh": {**login(host), "port": host.port}}
        variables = {"machinist_cluster": cluster, "machinist_credentials": cloud.credentials()}
        playbooks.write(tmp_path / "machines.yml", {**variables, "machinist_molecule_timeout": 60})
        with ThreadPoolExecutor() as threads:
            list(threads.map(molecule, ["create"] * 2, ["one", "two"]))
        # As `molecule login` puts its command together.
        (entry,) = yaml.safe_load((tmp_path / "two/instance_config.yml").read_text())
        command = "ssh {address} -l {user} -p {port} -i {identity_file} -o StrictHostKeyChecking=no".format(**entry)
        shell = subprocess.run(shlex.split(command), input="echo I am $(id -un)", capture_output=True, text=True)
        assert "I am root" in shell.stdout, shell.stderr
    assert len(cloud.inventory()) == 2
    (other,) = listing(run, tmp_path, "-i", "two/inventory")["machinist"]["hosts"]
    shown = run("ansible", "-i", "two/inventory", "localhost", "-m", "debug", "-a", "var=machinist_cluster.name")
    assert other.removesuffix("-work-0") in shown
    molecule("destroy", "one")
    assert [machine.split()[0] for machine in cloud.inventory()] == [other]
    assert not list((tmp_path / "one/inventory").iterdir())


def test_the_checkouts_inventory_is_harmless_without_a_demo(run, tmp_path):
    listed = listing(lambda *words: run(*words, ANSIBLE_CONFIG=playbooks.CHECKOUT / "ansible.cfg"), tmp_path)
    assert listed["_meta"]["hostvars"] == {}
    assert not (tmp_path / "data").exists()
