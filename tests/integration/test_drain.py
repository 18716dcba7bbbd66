"""Draining against a real API server and disruption controller. The kubelet is a stand-in."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Refused, TimedOut, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.eviction import Verdict, evict
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.model import DRAIN_LABEL, read_pod
from ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.volumes import ATTACHMENTS

from tests.lab.apiserver import ADMIN, eventually
from tests.lab.drain_scene import EMPTYDIR, Scene
from tests.lab.kubelet import set_readiness
from tests.lab.relay import Relay

WEB = {"app": "web"}
NOT_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}


@pytest.fixture
def scene(apiserver):
    # Started early, so that it is up by the first test that has a budget.
    apiserver.start_controllers("disruption")
    with Scene(apiserver) as scene:
        yield scene


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def blocked(result):
    return {entry["pod"].split("/")[1]: entry for entry in result["blocked"]}


def wait_until_terminating(scene, name):
    eventually(lambda: "deletionTimestamp" in scene.pod(name)["metadata"], f"the eviction of {name}")


def test_a_drain_costs_one_request_a_pod_and_a_second_changes_nothing(scene):
    names = [f"web-{number:02}" for number in range(30)]
    for name in names:
        scene.add_pod(name, status=None)
    scene.add_pod("neighbour", node="elsewhere")

    result = scene.succeed()

    assert (result["changed"], result["evicted"], result["terminating"]) == (True, scene.keys(*names), [])
    assert (scene.pods(), scene.cordoned()) == ([], True)
    assert "deletionTimestamp" not in scene.pod("neighbour")["metadata"]
    assert len(scene.requests("create")) == len(names)
    assert len(scene.requests()) <= len(names) + 15
    again = scene.succeed()
    assert (again["changed"], again["evicted"]) == (False, [])


def test_daemonset_mirror_skipped_and_unselected_pods_stay_whatever_is_allowed(scene):
    scene.add_pod("daemon", owner="DaemonSet", volumes=EMPTYDIR)
    scene.add_pod("mirror", owner=None, annotations={"kubernetes.io/config.mirror": "hash"})
    scene.add_pod("skip", labels={DRAIN_LABEL: "skip"})
    scene.add_pod("db", labels={"app": "db"})
    scene.add_pod("web", owner=None, volumes=EMPTYDIR)

    result = scene.succeed(force=True, delete_emptydir_data=True, pod_selector="app notin (db)")

    assert result["evicted"] == scene.keys("web")
    assert scene.pods() == ["daemon", "db", "mirror", "skip"]
    assert [entry["pod"] for entry in result["ignored"]] == scene.keys(*scene.pods())


@pytest.mark.parametrize("check", [False, True])
def test_unmanaged_and_emptydir_pods_are_refused_before_any_write(scene, check):
    scene.add_pod("bare", owner=None)
    scene.add_pod("cache", volumes=EMPTYDIR)
    scene.add_pod("web")

    result = scene.call(check=check)

    assert result["failed"]
    assert "bare has no controller to replace it (allow with force)" in result["msg"]
    assert "cache would lose its emptyDir data (allow with delete_emptydir_data)" in result["msg"]
    assert (list(blocked(result)), result["evicted"]) == (["bare", "cache"], [])
    assert scene.requests("patch") == scene.requests("create") == []


def test_a_pod_that_is_gone_before_its_eviction_is_done(scene):
    scene.add_pod("web")
    client = scene.meddling_client("/eviction", lambda send: (scene.remove_pod("web"), send()))
    assert scene.drain(client).evicted == []
    assert scene.evictions("web") == 1


@pytest.mark.parametrize("same_node", [False, True])
def test_a_namesake_is_evicted_only_if_it_is_on_this_node(scene, same_node):
    scene.add_pod("db-0")

    def replace_first(send):
        scene.remove_pod("db-0")
        scene.add_pod("db-0", node=None if same_node else "elsewhere")
        return send()

    result = scene.drain(scene.meddling_client("/eviction", replace_first))

    assert (result.evicted, scene.pods()) == (scene.keys("db-0") if same_node else [], [])
    assert same_node or "deletionTimestamp" not in scene.pod("db-0")["metadata"]


def test_a_latecomer_is_evicted(scene):
    scene.add_pod("early")
    client = scene.meddling_client("/eviction", lambda send: (scene.add_pod("late"), send()))
    assert scene.drain(client).evicted == scene.keys("early", "late")
    assert scene.pods() == []


def test_a_pod_that_lands_on_an_empty_node_just_before_the_cordon_is_evicted(scene):
    client = scene.meddling_client(f"PATCH {scene.node_path}", lambda send: (scene.add_pod("late"), send()))
    assert scene.drain(client).evicted == scene.keys("late")


def test_an_unmanaged_latecomer_is_refused_and_our_cordon_lifted(scene):
    client = scene.meddling_client(f"PATCH {scene.node_path}", lambda send: (scene.add_pod("bare", owner=None), send()))
    with pytest.raises(Refused, match="bare has no controller"):
        scene.drain(client)
    assert (scene.pods(), scene.cordoned()) == (["bare"], False)


def test_an_eviction_whose_answer_is_lost_still_counts(scene):
    scene.add_pod("web")

    def lose_answer(send):
        send()
        raise Unreachable("The connection broke.")

    assert scene.drain(scene.meddling_client("/eviction", lose_answer)).evicted == scene.keys("web")


def test_an_eviction_that_is_shed_is_tried_again(scene):
    scene.add_pod("web")

    def shed(send):
        raise ApiError(429, body={"message": "Too many requests, please try again later."}, retry_after=0.3)

    assert scene.drain(scene.meddling_client("/eviction", shed)).evicted == scene.keys("web")


def test_a_terminating_namespace_is_waited_for_without_more_evictions(scene, background):
    scene.add_pod("web")
    scene.client.delete(f"/api/v1/namespaces/{scene.name}")
    pod = read_pod(scene.pod("web"))

    def verdict():
        return evict(scene.client, pod, grace_period=None, timeout=60, dry_run=True).verdict

    eventually(lambda: verdict() is Verdict.NAMESPACE_ENDING, "admission to see the namespace end")
    draining = background(scene.drain)
    eventually(lambda: len(scene.requests("list")) > 1, "a second look at the node")
    assert not draining.done()
    scene.remove_pod("web")
    assert draining.result().evicted == []
    assert scene.evictions("web") == 1


def test_a_wait_completed_pod_is_waited_for_and_not_evicted(scene, background):
    scene.add_pod("job", labels={DRAIN_LABEL: "wait-completed"})
    scene.add_pod("web")
    draining = background(scene.drain)
    eventually(lambda: scene.pods() == ["job"], "the other pod to go")
    assert not draining.done()
    scene.client.patch(f"{scene.pods_path}/job/status", {"status": {"phase": "Succeeded"}})
    assert draining.result().evicted == scene.keys("web")
    assert scene.evictions("job") == 0


def test_a_drain_survives_losing_its_watch_and_the_server(scene, background):
    scene.add_pod("held", finalizers=["example.com/hold"])
    with Relay(scene.apiserver.port) as relay:
        kubeconfig = json.loads(Path(scene.kubeconfig).read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://{relay.address}"
        draining = background(scene.drain, connect(kubeconfig))
        wait_until_terminating(scene, "held")
        eventually(lambda: scene.requests("watch"), "the watch")
        relay.down = True
        relay.cut()
        scene.add_pod("late")
        scene.client.patch(f"{scene.pods_path}/held", {"metadata": {"finalizers": None}})
        eventually(lambda: relay.refusals, "a try while the server is away")
        relay.down = False
        assert draining.result().evicted == scene.keys("held", "late")
    assert len(scene.requests("watch")) > 1


@pytest.mark.parametrize(("grace_period", "expected"), [(None, 30), (0, 1), (7, 7)])
def test_pods_on_a_dead_node_are_evicted_but_not_waited_for_or_forced(scene, grace_period, expected):
    scene.kubelet.stop()
    scene.add_pod("web")
    set_readiness(scene.client, scene.name, "Unknown")

    result = scene.succeed(grace_period=grace_period, wait_for_volumes=True)

    assert result["evicted"] == result["terminating"] == scene.keys("web")
    assert result["node_dead"]
    assert scene.pod("web")["metadata"]["deletionGracePeriodSeconds"] == expected
    again = scene.succeed()
    assert (again["changed"], again["terminating"]) == (False, scene.keys("web"))


def test_a_node_that_dies_during_the_drain_ends_the_wait(scene, background, monkeypatch):
    monkeypatch.setattr(
        "ansible_collections.machinist.k8s.plugins.module_utils._kube.drain.loop.NODE_POLL_SECONDS", 0.1
    )
    scene.kubelet.stop()
    scene.add_pod("web")
    set_readiness(scene.client, scene.name, "False")
    draining = background(scene.drain)
    wait_until_terminating(scene, "web")
    eventually(lambda: len(scene.requests("get")) > 2, "another look at the node")
    assert not draining.done()
    set_readiness(scene.client, scene.name, "Unknown")
    assert draining.result().terminating == scene.keys("web")


def test_a_grace_period_of_zero_is_passed_on(scene):
    scene.kubelet.stop()
    scene.add_pod("web")
    assert scene.succeed(grace_period=0)["evicted"] == scene.keys("web")
    assert scene.pods() == []


def test_missing_rights_fail_at_once_and_leave_the_node_as_it_was(scene):
    scene.add_pod("web")
    user = f"{scene.name}-reader"
    scene.apiserver.grant(
        user, [{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "patch"]}]
    )

    result = scene.call(impersonate_user=user)

    assert result["msg"].startswith("Cannot finish draining")
    assert 'cannot create resource "pods/eviction"' in blocked(result)["web"]["reason"]
    assert (result["changed"], scene.cordoned()) == (False, False)


def test_a_budget_that_frees_up_lets_the_drain_finish_without_dropping_below_it(scene, background):
    scene.add_pod("web-0", labels=WEB)
    scene.add_pod("web-1", labels=WEB)
    scene.add_budget("web", "web", 1)
    draining = background(scene.drain)
    eventually(lambda: len(scene.pods()) == 1 and scene.evictions(scene.pods()[0]) > 1, "one pod to go and one to wait")
    assert "deletionTimestamp" not in scene.pod(scene.pods()[0])["metadata"]

    scene.add_pod("web-2", labels=WEB, node="elsewhere")

    assert draining.result().evicted == scene.keys("web-0", "web-1")


def test_the_deadline_names_each_pod_and_what_blocks_it_and_no_other_pod_is_held_up(scene):
    scene.add_pod("a-strict", labels={"app": "strict"})
    scene.add_pod("b-double", labels={"app": "double"})
    scene.add_pod("c-held", finalizers=["example.com/hold"])
    scene.add_pod("d-sick", labels={"app": "sick"}, status=NOT_READY)
    scene.add_pod("e-sick-allowed", labels={"app": "allowed"}, status=NOT_READY)
    scene.add_pod("f-pending", labels={"app": "strict"}, status=None)
    scene.add_pod("g-failed", labels={"app": "strict"}, status={"phase": "Failed"}, owner=None, volumes=EMPTYDIR)
    scene.add_pod("h-free")
    scene.add_budget("strict", "strict", 1)
    scene.add_budget("first", "double", 0)
    scene.add_budget("second", "double", 0)
    scene.add_budget("sick", "sick", 1)
    scene.add_budget("allowed", "allowed", 1, unhealthyPodEvictionPolicy="AlwaysAllow")

    result = scene.call(timeout=3)

    assert (result["failed"], result["changed"], scene.cordoned()) == (True, True, True)
    assert {name: entry["budgets"] + entry["finalizers"] for name, entry in blocked(result).items()} == {
        "a-strict": ["strict"],
        "b-double": ["first", "second"],
        "c-held": ["example.com/hold"],
        "d-sick": ["sick"],
    }
    for text in (
        "Waited 3 s",
        "a-strict is blocked: the disruption budget strict",
        "first, second",
        "example.com/hold",
    ):
        assert text in result["msg"]
    assert result["evicted"] == scene.keys("c-held", "e-sick-allowed", "f-pending", "g-failed", "h-free")


@pytest.mark.parametrize("foreign", [False, True])
def test_uncordon_on_failure_lifts_only_our_cordon(scene, foreign):
    scene.add_pod("job", labels={DRAIN_LABEL: "wait-completed"})
    if foreign:
        scene.kubectl("cordon")
    with pytest.raises(TimedOut, match="job has not completed") as failure:
        scene.drain(timeout=0.1, uncordon_on_failure=True)
    assert failure.value.details["cordoned"] == scene.cordoned() == foreign


def test_check_mode_counts_down_a_budget_and_changes_nothing(scene):
    for name in ("web-0", "web-1", "web-2"):
        scene.add_pod(name)
    scene.add_budget("whole-namespace", None, 2)

    result = scene.succeed(check=True, diff=True)

    assert (result["changed"], result["evicted"]) == (True, scene.keys("web-0"))
    assert {name: entry["budgets"] for name, entry in blocked(result).items()} == {
        "web-1": ["whole-namespace"],
        "web-2": ["whole-namespace"],
    }
    assert result["diff"]["after"] == {"cordoned": True, "pods": scene.keys("web-1", "web-2")}
    assert not scene.cordoned()
    assert not any("deletionTimestamp" in scene.pod(name)["metadata"] for name in ("web-0", "web-1", "web-2"))
    assert scene.client.get(f"{scene.budgets_path}/whole-namespace")["status"]["disruptionsAllowed"] == 1


def freeze_budgets(scene):
    """Keep the controller, which runs as the admin, from writing the status of the scene's budgets."""
    api = "/apis/admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["policy"], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "resources": ["poddisruptionbudgets/status"]}]},
        "validations": [
            {"expression": f"request.namespace != '{scene.name}' || request.userInfo.username != '{ADMIN}'"}
        ],
    }
    binding = {"policyName": scene.name, "validationActions": ["Deny"]}
    scene.client.create(f"{api}/validatingadmissionpolicies", {"metadata": {"name": scene.name}, "spec": policy})
    scene.client.create(f"{api}/validatingadmissionpolicybindings", {"metadata": {"name": scene.name}, "spec": binding})

    def frozen():
        try:
            scene.client.patch(f"{scene.budgets_path}/web/status", {})
        except ApiError as error:
            return error.status == 422
        return False

    eventually(frozen, "the admission policy")


def test_a_budget_that_lags_or_overflows_is_named_and_retried_at_our_own_pace(scene):
    pod = read_pod(scene.add_pod("web", labels=WEB))
    scene.add_budget("web", "web", 0)
    freeze_budgets(scene)

    pending = {f"gone-{number}": "2026-01-01T00:00:00Z" for number in range(2001)}
    with connect(scene.kubeconfig) as client:
        client.patch(f"{scene.budgets_path}/web/status", {"status": {"disruptedPods": pending}})
    overflowing = blocked(scene.succeed(check=True))["web"]
    assert (overflowing["budgets"], "too many evictions" in overflowing["reason"]) == (["web"], True)

    scene.client.patch(f"{scene.budgets_path}/web", {"spec": {"minAvailable": "0%"}})
    lagging = evict(scene.client, pod, grace_period=None, timeout=60)
    assert (lagging.verdict, lagging.retry_after) == (Verdict.BUDGET, 0)
    assert "web is still being processed" in lagging.reason


def attach_volume(scene, name):
    volume = f"{scene.name}-{name}"
    size = {"storage": "1Gi"}
    modes = {"accessModes": ["ReadWriteOnce"]}
    source = {"csi": {"driver": "disk.example.com", "volumeHandle": name}, "capacity": size, **modes}
    scene.client.create("/api/v1/persistentvolumes", {"metadata": {"name": volume}, "spec": source})
    claim = {"metadata": {"name": name}, "spec": {"volumeName": volume, "resources": {"requests": size}, **modes}}
    scene.client.create(f"/api/v1/namespaces/{scene.name}/persistentvolumeclaims", claim)
    attachment = {"attacher": "disk.example.com", "nodeName": scene.name, "source": {"persistentVolumeName": volume}}
    scene.client.create(ATTACHMENTS, {"metadata": {"name": volume}, "spec": attachment})
    scene.client.patch(f"{ATTACHMENTS}/{volume}/status", {"status": {"attached": True}})
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def test_volumes_are_waited_for_except_those_of_pods_that_stay(scene):
    def report_attached(*handles):
        attached = [{"name": f"kubernetes.io/csi/disk.example.com^{handle}", "devicePath": ""} for handle in handles]
        scene.client.patch(f"{scene.node_path}/status", {"status": {"volumesAttached": attached}})

    scene.add_pod("daemon", owner="DaemonSet", volumes=attach_volume(scene, "logs"))
    scene.add_pod("db", volumes=attach_volume(scene, "data"))
    report_attached("logs", "data")
    assert scene.succeed()["evicted"] == scene.keys("db")

    message = scene.call(wait_for_volumes=True, timeout=0.1)["msg"]
    assert message.endswith(f"still attached: {scene.name}-data, kubernetes.io/csi/disk.example.com^data.")

    scene.client.delete(f"{ATTACHMENTS}/{scene.name}-data")
    report_attached("logs")
    scene.succeed(wait_for_volumes=True)
