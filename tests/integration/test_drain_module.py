"""node_drain's cordons, options and credentials, against a real API server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._kube.cordon import (
    CORDON_ANNOTATION,
    cordon,
    cordon_purpose,
    uncordon,
)

from tests.lab import modules
from tests.lab.drain_scene import Scene


@pytest.fixture
def scene(apiserver):
    with Scene(apiserver) as scene:
        yield scene


def test_cordon_and_uncordon_are_idempotent_and_honour_check_mode(scene):
    scene.add_pod("web")
    for state, cordoned in (("cordoned", True), ("uncordoned", False)):
        assert scene.succeed(state=state, check=True)["changed"]
        assert scene.cordoned() != cordoned
        result = scene.succeed(state=state, diff=True)
        assert result["changed"]
        assert result["cordoned"] == result["diff"]["after"]["cordoned"] == scene.cordoned() == cordoned
        assert (CORDON_ANNOTATION in scene.node()["metadata"].get("annotations", {})) == cordoned
        assert not scene.succeed(state=state)["changed"]
    assert scene.evictions("web") == 0


def test_a_cordon_set_after_ours_was_lifted_by_hand_is_not_ours(scene):
    assert cordon(scene.client, scene.name)
    scene.kubectl("uncordon")
    scene.kubectl("cordon")
    assert CORDON_ANNOTATION in scene.node()["metadata"]["annotations"]

    assert not scene.succeed(state="uncordoned", keep_foreign_cordon=True)["changed"]
    assert not uncordon(scene.client, scene.name, only_ours=True)
    assert scene.succeed(state="uncordoned")["changed"]


def test_a_cordon_that_wins_the_race_against_ours_is_not_claimed(scene):
    client = scene.meddling_client(f"PATCH {scene.node_path}", lambda send: (scene.kubectl("cordon"), send()))
    assert not cordon(client, scene.name)
    assert CORDON_ANNOTATION not in scene.node()["metadata"].get("annotations", {})


def test_a_cordon_keeps_its_first_purpose(scene):
    assert cordon(scene.client, scene.name, purpose="upgrade")
    scene.succeed()
    assert cordon_purpose(scene.node()) == "upgrade"
    assert not scene.succeed(state="uncordoned", keep_foreign_cordon=True)["changed"]
    assert uncordon(scene.client, scene.name, only_ours=True, purpose="upgrade")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "absent"}, "name: the cluster has no node absent."),
        ({"name": "../pods"}, "name: '../pods' is not a node's name"),
        ({"timeout": 0}, "timeout: must be more than 0"),
        ({"timeout": "nan"}, "timeout: must be more than 0"),
        ({"grace_period": -1}, "grace_period: must be 0 to"),
        ({"pod_selector": "app in web"}, "pod_selector: cannot understand"),
        ({"context": "other"}, "kubeconfig: has no context named 'other'. Its contexts: lab."),
    ],
)
def test_bad_input_is_named_and_changes_nothing(scene, options, message):
    assert scene.call(**options)["msg"].startswith(message)
    assert not scene.cordoned()


def test_credentials_come_from_the_variables_of_kubernetes_core(scene, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("K8S_AUTH_HOST", scene.apiserver.url)
    certificate, key = scene.apiserver.certificate_for(scene.name)
    for variable, content in {"SSL_CA_CERT": scene.apiserver.ca_pem, "CERT_FILE": certificate, "KEY_FILE": key}.items():
        (tmp_path / variable).write_text(content)
        monkeypatch.setenv(f"K8S_AUTH_{variable}", str(tmp_path / variable))

    assert modules.succeed("node_drain", name=scene.name, state="cordoned")["changed"]


def test_a_token_replaces_the_certificate_of_the_kubeconfig(scene):
    result = scene.call(api_key="not-a-valid-token")
    assert "rejected the credentials" in result["msg"]
    assert "not-a-valid-token" not in json.dumps(result)


def test_a_playbook_drains_with_kubeconfig_content_that_is_neither_shown_nor_masks_results(scene, tmp_path):
    # A masked mapping would also mask "lab", the name of its context, wherever that occurs.
    scene.add_pod("lab")
    kubeconfig = json.loads(Path(scene.kubeconfig).read_text())
    task = {"machinist.k8s.node_drain": {"name": scene.name, "kubeconfig": kubeconfig}}
    playbook = tmp_path / "drain.yml"
    playbook.write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": [task]}]))
    root = Path(__file__).parents[2]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(root / ".collections")}

    command = [sys.executable, "-m", "ansible", "playbook", "-vvv", playbook]
    run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert scene.keys("lab")[0] in run.stdout
    assert f"{scene.name}: drained; pods evicted: 1" in run.stdout
    assert kubeconfig["users"][0]["user"]["client-key-data"][40:80] not in run.stdout + run.stderr
