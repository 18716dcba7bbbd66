"""What only a whole ansible-playbook shows: where modules run, what narrows a run, and a playbook that is killed."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.conformance.subjects.foreign import COLLECTIONS, FolderCloud
from tests.lab import playbooks
from tests.lab.apiserver import eventually
from tests.lab.joinable import Joinable
from tests.lab.sshd import SshHost

PROVISION = {"ansible.builtin.include_role": {"name": "machinist.k8s.provision"}}
RECORD = "/var/lib/machinist/machine.json"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **settings):
        paths = f"{playbooks.CHECKOUT}/.collections:{COLLECTIONS}"
        return playbooks.run(*arguments, folder=tmp_path, ANSIBLE_COLLECTIONS_PATH=paths, **settings)

    return run


@pytest.fixture
def cloud(run, tmp_path):
    """With two machines, declared in shop.yml and listed by machinist.yml."""
    cloud = FolderCloud(tmp_path / "cloud")
    cloud.variables = {"machinist_cluster": cloud.declaration("shop", 2), "machinist_credentials": cloud.credentials()}
    playbooks.write(tmp_path / "shop.yml", cloud.variables)
    playbooks.write(tmp_path / "machinist.yml", {"plugin": "machinist.k8s.cluster", "file": "shop.yml"})
    run("ansible-playbook", "machinist.k8s.provision", "-e", "@shop.yml")
    return cloud


def test_a_play_on_other_hosts_runs_modules_here_with_its_environment_and_without_become(run, cloud, tmp_path):
    task = {"machinist.k8s.machine_info": {"cluster": "{{ machinist_cluster }}"}, "register": "info"}
    task["environment"] = {"MACHINIST_BACKEND": "{{ machinist_credentials.backend | to_json }}"}
    show = {"ansible.builtin.debug": {"msg": "Found {{ info.machines | selectattr('exists') | length }}."}}
    play = {"hosts": "all", "gather_facts": False, "become": True, "become_user": "absent", "tasks": [task, show]}
    playbooks.write(tmp_path / "play.yml", [play])
    playbooks.write(
        tmp_path / "hosts.yml", {"all": {"hosts": {"far": {"ansible_host": "127.0.0.1", "ansible_port": 1}}}}
    )
    assert "Found 2." in run("ansible-playbook", "-i", "hosts.yml", "-e", "@shop.yml", "play.yml")


def test_what_would_narrow_a_run_is_refused(run, cloud, tmp_path):
    teardown = ("ansible-playbook", "machinist.k8s.teardown", "-e", "@shop.yml", "-e", "machinist_confirm=shop")
    for inventory in (["-i", "machinist.yml"], []):
        assert "leaves out shop-work-0" in run(*teardown, *inventory, "--limit", "localhost,shop-work-1", status=2)
    assert "cannot narrow teardown" in run(*teardown, "-e", "machinist_names=shop-work-1", status=2)
    provision = ("ansible-playbook", "machinist.k8s.provision", "-e", "@shop.yml")
    assert "'wrk' is not a pool" in run(*provision, "-e", "machinist_pools=wrk", status=2)
    options = {"cluster": "{{ machinist_cluster }}", "confirm": "shop", "names": "{{ nobody }}"}
    playbooks.write(
        tmp_path / "play.yml", [playbooks.local_play({"machinist.k8s.machine_delete": options}, nobody=None)]
    )
    assert "names: is null" in run("ansible-playbook", "-e", "@shop.yml", "play.yml", status=2)
    assert len(cloud.inventory()) == 2
    run(*provision, "-i", "machinist.yml", "--limit", "localhost,cluster_shop")
    run(*teardown, "-i", "machinist.yml", "-i", "localhost,", "--limit", "localhost")
    assert not cloud.inventory()


def test_a_role_in_a_play_on_many_hosts_runs_once_for_each_cluster(run, tmp_path):
    cloud = FolderCloud(tmp_path / "cloud")
    groups = {
        name: {
            "hosts": dict.fromkeys([f"{name}1", f"{name}2"]),
            "vars": {"machinist_cluster": cloud.declaration(name, 2)},
        }
        for name in ("north", "south")
    }
    playbooks.write(
        tmp_path / "hosts.yml", {"all": {"children": groups, "vars": {"machinist_credentials": cloud.credentials()}}}
    )
    everywhere = ("-i", "hosts.yml", "-e", "machinist_target=all")
    output = run("ansible-playbook", "machinist.k8s.provision", *everywhere)
    assert sorted(re.findall(r"^\[(\w+)\] create +(\S+-0)", output, re.M)) == [
        ("north1", "north-work-0"),
        ("south1", "south-work-0"),
    ]
    assert len(cloud.inventory()) == 4
    output = run("ansible-playbook", "machinist.k8s.teardown", *everywhere, "-e", "machinist_confirm=north", status=2)
    assert re.findall(r"^(\w+) +: ok=.* failed=1", output, re.M) == ["south1", "south2"]
    assert len(cloud.inventory()) == 2


def test_the_machines_that_a_role_has_added_are_no_company_for_the_next(run, cloud, tmp_path):
    status = {"ansible.builtin.include_role": {"name": "machinist.k8s.status"}}
    playbooks.write(tmp_path / "play.yml", [playbooks.local_play(PROVISION, status)])
    output = run("ansible-playbook", "-e", "@shop.yml", "play.yml")
    assert re.search(r"^MACHINE +POOL", output, re.M)
    assert "Tell the clusters apart" not in output


def test_tables_print_as_tables_and_a_refusal_shows_its_plan(run, cloud, tmp_path):
    assert re.search(
        r"^shop-work-1 +work +- .* running +-$",
        run("ansible-playbook", "machinist.k8s.status", "-e", "@shop.yml"),
        re.M,
    )
    cloud.variables["machinist_cluster"]["pools"] = []
    playbooks.write(tmp_path / "shop.yml", cloud.variables)
    output = run("ansible-playbook", "machinist.k8s.provision", "-e", "@shop.yml", status=2)
    assert re.search(
        r"^ACTION +MACHINE +REASON\n(remove +shop-work-\d .*\n){2}(.*\n)+Digest: [0-9a-f]{16}$", output, re.M
    )
    assert output.count("ACTION") == 1


def test_a_play_over_a_group_fails_on_a_machine_that_is_off(run, cloud, tmp_path):
    options = {"cluster": "{{ machinist_cluster }}", "credentials": "{{ machinist_credentials }}", "state": "off"}
    playbooks.write(tmp_path / "off.yml", [playbooks.local_play({"machinist.k8s.machine_power": options})])
    run("ansible-playbook", "-e", "@shop.yml", "off.yml")
    output = run("ansible", "-i", "machinist.yml", "pool_work", "-m", "raw", "-a", "true", status=4)
    assert "There is no way to shop-work-1. It is stopped." in output


def test_two_clusters_with_a_host_of_one_name_are_an_error_that_names_both(run, tmp_path):
    pools = [{"name": "work", "hosts": [{"name": "work-a", "address": "127.0.0.1"}]}]
    for name in ("one", "two"):
        cluster = {"name": name, "backend": "ssh", "bootstrap": "none", "pools": pools}
        playbooks.write(
            tmp_path / f"both/{name}.machinist.yml", {"plugin": "machinist.k8s.cluster", "cluster": cluster}
        )
    output = run("ansible-inventory", "-i", "both", "--list", status=1, ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED=True)
    assert "work-a: is the name of a host of cluster one and of one of two" in " ".join(output.split())


@pytest.mark.parametrize("first", ["ansible", "module"])
def test_whoever_logs_in_first_pins_the_host_key_for_both(run, cloud, tmp_path, first):
    with SshHost(tmp_path) as host:
        login = {"user": "root", "config_file": "/dev/null", "private_key_file": str(host.key_file), "port": host.port}
        cloud.variables["machinist_cluster"]["ssh"] = login
        playbooks.write(tmp_path / "shop.yml", cloud.variables)
        logins = {
            "ansible": ("ansible", "-i", "machinist.yml", "machinist", "-m", "raw", "-a", "true"),
            "module": ("ansible-playbook", "machinist.k8s.bootstrap_check", "-e", "@shop.yml"),
        }
        run(*logins[first])
        host.new_host_keys()
        host.restart()
        assert "verification failed" in run(*logins["ansible"], status=4, ANSIBLE_HOST_KEY_CHECKING=False)
        assert "as at first contact" in " ".join(run(*logins["module"], status=2).split())


def test_an_inventory_group_that_comes_back_empty_resets_no_host(run, apiserver, tmp_path):
    with Joinable(apiserver, tmp_path) as world:
        world.provision(world.declaration("a"))
        cluster = {**world.declaration(), "pools": [{"name": "work", "hosts_from": "rack"}]}
        playbooks.write(tmp_path / "play.yml", [playbooks.local_play(PROVISION, machinist_cluster=cluster)])
        playbooks.write(tmp_path / "hosts.yml", {"rack": {"hosts": {}}})
        assert "removes every host of pool work" in run("ansible-playbook", "-i", "hosts.yml", "play.yml", status=2)
        assert world.host("a").path(RECORD).exists()


def test_nothing_goes_on_after_the_playbook_was_killed(apiserver, tmp_path):
    with Joinable(apiserver, tmp_path) as world:
        world.provision(world.declaration("a", "b"))
        world.host("a").fake("kubeadm", ": > /run/lab/resetting; until [ -e /run/lab/go ]; do sleep 0.1; done")
        variables = {"machinist_cluster": world.declaration("a", "b", limits={"parallel": 1})}
        file = playbooks.write(tmp_path / "shop.yml", {**variables, "machinist_confirm": world.name})
        command = [playbooks.PROGRAMS / "ansible-playbook", "machinist.k8s.teardown", "-e", f"@{file}"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, cwd=tmp_path) as playbook:
            eventually(world.host("a").path("/run/lab/resetting").exists, "the first reset")
            children = [file.read_text() for file in Path(f"/proc/{playbook.pid}/task").glob("*/children")]
            workers = [Path("/proc", pid, "status") for pid in " ".join(children).split()]
            playbook.send_signal(signal.SIGKILL)

        def has_ended(status):
            try:
                return re.search(r"State:\s+Z", status.read_text())
            except OSError:
                return True

        assert workers
        eventually(lambda: all(map(has_ended, workers)), "its worker to end", 30)
        world.host("a").write("/run/lab/go", "")
        assert world.host("b").path(RECORD).exists()
