"""Through the real playbooks at -vvv: secrets appear nowhere, and what users write arrives as they wrote it."""

import base64
import json
import shlex
import shutil

import yaml

from tests.lab.awx_job import run_job, secrets_in
from tests.lab.kubevirt import KubeVirt

TEXT = 'it\'s "x", y: $(echo ran) `echo ran` ${#a[@]} {{ 7 * 7 }} {% raw %} \\n é\n# second line'
ONE_WORD = "a,b=$(id){{7}}"
PASSWORD = "s3cret/with$(sign)"


def provision(declaration, **variables):
    return run_job("playbooks/provision.yml", {"machinist_cluster": declaration, **variables})


def test_a_version_that_yaml_made_a_number_is_refused_through_the_role():
    declaration = yaml.safe_load("{name: shop, kubernetes_version: 1.30, pools: [{name: cp, role: control_plane}]}")
    provision(declaration).failed_with("kubernetes_version: YAML read it as the number 1.3.")


def test_failing_runs_show_no_secret(world):
    host, kubeconfig = world.host("a"), world.apiserver.kubeconfig.read_text()
    key = host.key_file.read_text()
    proxy = {"http": "http://127.0.0.1:9"}
    declaration = world.declaration("a", join={"kubeconfig": json.loads(kubeconfig)}, proxy=proxy)
    del declaration["ssh"]["private_key_file"]
    credentials = {"ssh_private_key": key, "proxy_login": f"robot:{PASSWORD}"}
    # As talkative as a program can be: it prints its token and the proxy's login.
    host.fake(
        "kubeadm", 'cat "$3" /etc/apt/apt.conf.d/90machinist-proxy | grep -e token -e Proxy; echo gave up; exit 1'
    )
    as_text = {**declaration, "join": {"kubeconfig": kubeconfig + "\n]"}}

    jobs = [
        provision(declaration, machinist_credentials=credentials, machinist_forget={"a": 1}).failed_with("Validation"),
        provision(as_text, machinist_credentials=credentials).failed_with("is not valid YAML"),
        provision(declaration, machinist_credentials=credentials).failed_with(
            "gave up", '.********"', "robot:********@"
        ),
    ]

    assert [job.leaks(["s3cret", *secrets_in(key, kubeconfig)]) for job in jobs] == [[], [], []]


def test_free_text_arrives_as_text(world, tmp_path):
    host = world.host("a")
    folder = tmp_path / TEXT.partition("\n")[0]
    folder.mkdir()
    ssh = {
        "private_key_file": shutil.copy(host.key_file, folder),
        "known_hosts_file": shutil.copy(host.known_hosts, folder),
    }
    kubeadm = {
        "patches": {"kubeletconfiguration+merge.yaml": TEXT, "kubeletconfiguration1.json": {TEXT: TEXT}},
        "kubelet_args": {"system-reserved": ONE_WORD},
        "join_configuration": {"caCertPath": TEXT},
    }
    hooks = {"kubeadm": {when: f"printf %s {shlex.quote(TEXT)} > /run/lab/{when}" for when in ("before", "after")}}
    kubeconfig = world.apiserver.kubeconfig.read_text()
    declaration = world.declaration(
        "a",
        pool={"ssh": ssh, "kubeadm": kubeadm, "hooks": hooks},
        proxy={"http": f"http://127.0.0.1:9/{ONE_WORD}"},
        join={"kubeconfig": kubeconfig.replace('"lab"', json.dumps(TEXT)), "context": TEXT},
    )

    job = provision(declaration, machinist_credentials={"proxy_login": f"robot:{PASSWORD}"}).succeeded()

    assert [host.read(f"/run/lab/{when}") for when in ("before", "after")] == [TEXT, TEXT]
    assert host.read("/etc/kubernetes/patches/kubeletconfiguration+merge.yaml") == TEXT
    assert json.loads(host.read("/etc/kubernetes/patches/kubeletconfiguration1.json")) == {TEXT: TEXT}
    (joined,) = world.joins[host.name]
    assert joined["caCertPath"] == TEXT
    assert {"name": "system-reserved", "value": ONE_WORD} in joined["nodeRegistration"]["kubeletExtraArgs"]
    assert f'/{ONE_WORD}";' in host.read("/etc/apt/apt.conf.d/90machinist-proxy")
    assert not job.leaks(["s3cret", *secrets_in(kubeconfig=kubeconfig), *world.issued_secrets()])


def test_user_data_and_backend_settings_arrive_as_text_and_stay_out_of_the_output(apiserver):
    with KubeVirt(apiserver) as lab:
        machine = {"image": "registry.example/node:1"}
        cloud_init = {"runcmd": [TEXT], "password": PASSWORD}
        settings = {"network_data": {"note": TEXT}, "template": {"metadata": {"annotations": {"note": TEXT}}}}
        user_data = f"#!/bin/sh\n# {PASSWORD}\n{TEXT}\n"
        pools = [
            {"name": "merged", **machine, "cloud_init": cloud_init, "kubevirt": settings},
            {"name": "own", **machine, "user_data": user_data},
        ]
        declaration = {"name": "shop", "backend": "kubevirt", "bootstrap": "none", "pools": pools}
        declaration["kubevirt"] = {"namespace": lab.namespace}
        kubeconfig = lab.kubeconfig.read_text()

        job = run_job(
            "playbooks/awx/provision.yml",
            {"machinist_declaration": yaml.dump(declaration)},
            credentials={"KubeVirt": {"kubeconfig": kubeconfig}},
        ).succeeded()

        merged, own = (
            {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            for secret in lab.client.list(f"/api/v1/namespaces/{lab.namespace}/secrets")
        )
        assert cloud_init.items() <= yaml.safe_load(merged["userdata"]).items()
        assert yaml.safe_load(merged["networkdata"]) == {"note": TEXT}
        assert own["userdata"] == user_data
        assert lab.vm("shop-merged-0")["metadata"]["annotations"]["note"] == TEXT
        assert not job.leaks(["s3cret", *secrets_in(kubeconfig=kubeconfig)])
