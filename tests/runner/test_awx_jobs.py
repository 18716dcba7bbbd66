"""Each job template's playbook as AWX runs it, at -vvv. Every job is also searched for secrets."""

import json

import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of

from tests.lab.awx_job import run_job, secrets_in, survey
from tests.lab.metal import SIZES, MetalApi

SUDO_PASSWORD = "correct 'horse' $(battery)"


def test_workers_join_after_approval_and_are_looked_after_by_jobs_that_share_no_file(world):
    for short in "ab":
        world.host(short).add_user("admin", password=SUDO_PASSWORD, sudo="password")
    key, kubeconfig = world.host("a").key_file.read_text(), world.apiserver.kubeconfig.read_text()
    credentials = {
        "SSH hosts": {"known_hosts": world.host("a").known_hosts.read_text(), "sudo_password": SUDO_PASSWORD},
        "cluster to join": {"kubeconfig": kubeconfig},
    }

    def declaration(*shorts, **more):
        return world.declaration(*shorts, join={}, ssh={"user": "admin", "config_file": "/dev/null"}, **more)

    def job(name, variables, inventory=None):
        done = run_job(
            f"playbooks/awx/{name}.yml", variables, credentials=credentials, ssh_key=key, inventory=inventory
        )
        assert not done.leaks(["battery", *secrets_in(key, kubeconfig), *world.issued_secrets()])
        return done

    answers = survey("plan", declaration=yaml.dump(declaration("a", "b")).replace("\n", "\r\n"))
    plan = job("plan", answers).succeeded()
    assert not plan.changed
    assert sum("join" in line for line in plan.artifacts["machinist_planned"]["table"]) == 2
    assert world.node("a") is None

    applied = job("apply", plan.artifacts | answers).succeeded()
    assert [step["action"] for step in applied.artifacts["machinist_result"]["steps"]].count("join") == 2
    assert world.issued_secrets()
    assert world.node("b")

    inventory = {"machinist_cluster": declaration("a", "b")}
    checked = job("check", survey("check", wait=" 30 "), inventory).succeeded()
    assert [machine["ok"] for machine in checked.artifacts["machinist_result"]["machines"]] == [True, True]
    shown = job("status", survey("status", names=f"{world.host('b').name}, "), inventory).succeeded()
    assert [machine["state"] for machine in shown.artifacts["machinist_result"]["machines"]] == ["Ready"]
    for name, given in (("remediate", {}), ("upgrade", {"pools": "work, "}), ("reboot", {"required": "yes"})):
        assert job(name, survey(name, **given), inventory).succeeded().artifacts == {"machinist_result": {"steps": []}}
    job("renew_certificates", survey("renew_certificates"), inventory).failed_with("no cluster of our own")
    job("rotate_encryption_key", survey("rotate_encryption_key"), inventory).failed_with("no cluster of our own")
    job("backup", survey("backup"), inventory).failed_with("backup: is not declared")
    job("restore", survey("restore", survivor="yes"), inventory).failed_with("no cluster of our own")
    job("defragment", survey("defragment"), inventory).failed_with("no cluster of our own")
    found = job("discover", survey("discover", name=world.name), inventory).succeeded()
    assert world.host("b").name in found.artifacts["machinist_result"]["text"]
    assert job("release", survey("release"), inventory).succeeded().artifacts == {"machinist_result": {"steps": []}}
    job("adopt", survey("adopt"), inventory).failed_with("cannot be adopted")

    inventory = {"machinist_cluster": declaration("a")}
    job("provision", survey("provision"), inventory).succeeded()
    assert world.node("b") is None
    assert world.calls("b", "kubeadm")[-1].startswith("reset")

    job("teardown", survey("teardown"), inventory).failed_with("confirm: is needed")
    job("teardown", survey("teardown", confirm=f"{world.name} "), inventory).succeeded()
    assert (world.node("a"), world.tokens(), world.lease()) == (None, [], None)


def test_an_approval_holds_for_its_own_plan_alone(tmp_path):
    ensure_key(tmp_path / "key")
    key = (tmp_path / "key").read_text()
    with MetalApi(machines=4) as api:
        hmac_key = api.credentials()["metal_hmac_key"]

        def job(name, variables, size=SIZES[0], hmac_key=hmac_key):
            pool = {"name": "work", "image": "ubuntu-24.04"}
            cluster = {"name": "shop", "backend": "metal", "bootstrap": "none", "metal": api.settings(size=size)}
            done = run_job(
                f"playbooks/awx/{name}.yml",
                variables,
                credentials={"metal-stack": {"hmac_key": hmac_key}},
                ssh_key=key,
                inventory={"machinist_cluster": {**cluster, "pools": [pool]}},
            )
            assert not done.leaks([hmac_key, *secrets_in(key)])
            return done

        job("plan", survey("plan"), hmac_key="a-key-of-last-year").failed_with("metal")
        approved = job("plan", survey("plan")).succeeded().artifacts | survey("plan")
        job("apply", approved, size=SIZES[1]).failed_with("the plan may have changed")
        job("apply", approved | {"machinist_confirm": "shop"}, size=SIZES[1]).failed_with("takes its approval from")
        assert not api.allocated()

        job("apply", approved).succeeded()
        (machine,) = api.allocated()
        assert public_key_of(tmp_path / "key").split()[1] in json.dumps(machine.allocation)

        answers = survey("plan", state="absent")
        job("apply", job("plan", answers).succeeded().artifacts | answers).succeeded()
        assert not api.allocated()
