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
        ({"names": ["a"]}, "names: give exactly one of"),
        ({"name": None, "node_selector": " "}, "node_selector: is empty"),
        ({"cluster": {"name": "shop"}}, "kubeconfig: does not go with cluster"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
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


@pytest.fixture
def other(apiserver):
    with Scene(apiserver) as scene:
        yield scene


def test_several_nodes_are_all_cordoned_before_the_first_eviction(scene, other):
    for each in (scene, other):
        each.add_pod("web")
        each.client.patch(each.node_path, {"metadata": {"labels": {"rack": scene.name}}})
    result = scene.succeed(name=None, node_selector=f"rack={scene.name}", timeout="2m", diff=True)
    assert result["evicted"] == sorted(scene.keys("web") + other.keys("web"))
    assert result["server"] == scene.apiserver.url
    assert result["diff"]["after"].keys() == {node["name"] for node in result["nodes"]} == {scene.name, other.name}
    writes = [verb for verb, _ in scene.apiserver.requests_of(scene.name) if verb in ("patch", "create")]
    assert writes == ["patch", "patch", "create", "create"]
    assert scene.succeed(name=None, names=[scene.name, other.name], state="uncordoned")["changed"]
    assert not (scene.cordoned() or other.cordoned())


def test_one_node_that_must_be_refused_keeps_all_untouched(scene, other):
    scene.add_pod("web")
    other.add_pod("bare", owner=None)
    assert f"Will not drain {other.name}" in scene.call(name=None, names=[scene.name, other.name])["msg"]
    assert (scene.cordoned(), other.cordoned(), scene.pods()) == (False, False, ["web"])


def test_a_budget_counts_across_nodes_and_only_deleting_passes_over_it(scene, other):
    scene.add_pod("here", labels={"app": "db"})
    scene.add_pod("there", labels={"app": "db"}, node=other.name)
    scene.add_budget("db", "db", 1)
    both = {"name": None, "names": [scene.name, other.name]}
    assert [blocker["pod"] for blocker in scene.succeed(check=True, **both)["blocked"]] == scene.keys("there")
    assert scene.succeed(check=True, disable_eviction=True, **both)["evicted"] == scene.keys("here", "there")
    assert not scene.pod("here")["metadata"].get("deletionTimestamp")
    assert scene.succeed(disable_eviction=True, grace_period="0s", **both)["evicted"] == scene.keys("here", "there")


def test_nothing_named_is_no_node(scene):
    assert not scene.succeed(name=None, names=[])["changed"]
    assert scene.succeed(name=None, node_selector={"rack": "none"})["warnings"] == ["node_selector matches no node."]


def test_provider_id_sets_that_of_any_node_once(scene):
    node = {"name": scene.name, "kubeconfig": scene.kubeconfig}
    assert [modules.succeed("provider_id", provider_id="aws:///a/i-1", **node)["changed"] for _ in "ab"] == [
        True,
        False,
    ]
    assert "has the provider ID aws:///a/i-1, not ssh://far" in modules.fail(
        "provider_id", backend="ssh", machine="far", **node
    )
    assert "give either it or backend" in modules.fail("provider_id", **node)
