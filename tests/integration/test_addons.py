"""Add-ons on a real API server, with real Helm 3 and 4."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.lab import binaries
from tests.lab.apiserver import ApiServer, eventually
from tests.lab.charts import ChartServer, package
from tests.lab.joinable import Joinable
from tests.lab.modules import fail, succeed

SECRET = "correct-horse-battery"


def definition(group, *fields):
    schema = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}]
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"}, "versions": versions}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return {**head, "metadata": {"name": f"things.{group}"}, "spec": spec}


def thing(group, **fields):
    return {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "first"}, **fields}


def settings(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


class Scene:
    """Each test has a namespace of its own."""

    def __init__(self, world, declaration, folder):
        self.world, self.client, self.folder, self._declaration = world, world.client, folder, declaration
        self.namespace = f"n{os.urandom(4).hex()}"
        self.group = f"{self.namespace}.example"
        self.credentials = {}

    def options(self, *addons, **more):
        addons = [{"namespace": self.namespace, **addon} for addon in addons]
        cluster = {**self._declaration, "addons": addons, **more}
        return {"cluster": cluster, "credentials": self.credentials, "inventory": False}

    def provision(self, *addons, **options):
        return succeed("cluster_apply", **self.options(*addons), **options)

    def refusal(self, *addons):
        return fail("cluster_apply", **self.options(*addons))

    def manifests(self, name, *objects):
        (self.folder / f"{name}.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        return {"name": name, "manifests": [str(self.folder / f"{name}.yaml")]}

    def path(self, name, kind="configmaps"):
        root = {"things": f"/apis/{self.group}/v1", "jobs": "/apis/batch/v1"}.get(kind, "/api/v1")
        return f"{root}/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def data(self, name):
        return (self.client.get(self.path(name)) or {}).get("data")

    def revisions(self):
        return [
            each["metadata"]["labels"]["status"]
            for each in self.client.list(self.path("", "secrets"), labels={"owner": "helm"})
        ]

    def is_settled(self, *addons):
        """And without a write, or a helm to start."""
        before = len(self.world.apiserver.requests_of(self.world.name))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", "/usr/bin:/bin")
            changed = self.provision(*addons)["changed"]
        verbs = {verb for verb, _ in self.world.apiserver.requests_of(self.world.name)[before:]}
        return not changed and verbs == {"get", "list"}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with (
        ApiServer(tmp_path_factory.mktemp("server")) as server,
        Joinable(server, tmp_path_factory.mktemp("addons")) as world,
        world.own_cluster(network={"cni": "none"}) as declaration,
    ):
        world.provision(declaration)
        yield world, declaration


@pytest.fixture
def scene(own, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scene = Scene(*own, tmp_path)
    yield scene
    scene.provision(confirm=scene.world.name)


@pytest.fixture(params=binaries.HELM_VERSIONS)
def helm(request, monkeypatch):
    monkeypatch.setenv("PATH", f"{binaries.helm(request.param).parent}:{os.environ['PATH']}")


def test_manifests_are_planned_applied_left_alone_changed_and_pruned(scene):
    addon = scene.manifests("basics", settings("a", x="1"), settings("b"))
    plan = scene.provision(addon, check=True)
    assert f"creates ConfigMap {scene.namespace}/a, ConfigMap {scene.namespace}/b" in "\n".join(plan["table"])
    assert scene.data("a") is None
    scene.provision(addon, confirm=plan["digest"])
    assert scene.is_settled(addon)
    Path(addon["manifests"][0]).write_bytes(b"\xef\xbb\xbf# note\r\n---\r\n" + Path(addon["manifests"][0]).read_bytes())
    assert scene.is_settled(addon)
    scene.client.patch(scene.path("a"), {"data": {"x": "by hand", "theirs": "kept"}})
    scene.provision(addon, deep=True)
    assert scene.data("a") == {"x": "1", "theirs": "kept"}
    table = "\n".join(scene.provision(scene.manifests("basics", settings("a", x="2")))["table"])
    assert f"changes ConfigMap {scene.namespace}/a" in table
    assert (scene.data("a")["x"], scene.client.get(scene.path("b"))) == ("2", None)
    assert [step["action"] for step in scene.provision()["steps"]] == ["prune"]
    assert scene.data("a") is None
    assert scene.is_settled()


def test_a_definition_comes_before_its_first_object_and_both_go_only_with_confirmation(scene):
    addon = scene.manifests("things", thing(scene.group, colour="red"), definition(scene.group, "colour"))
    scene.provision(addon)
    assert scene.client.get(scene.path("first", "things"))["colour"] == "red"
    assert f"deletes CustomResourceDefinition things.{scene.group}, Thing" in scene.refusal()
    assert scene.client.get(scene.path("first", "things"))
    scene.provision(confirm=scene.world.name)
    eventually(lambda: scene.client.get(scene.path("first", "things")) is None, "the object's end")


def test_an_object_moves_between_add_ons_and_is_never_deleted_on_the_way(scene):
    scene.provision(scene.manifests("one", settings("a"), settings("b")))
    uid = scene.client.get(scene.path("b"))["metadata"]["uid"]
    both = scene.manifests("one", settings("a"), settings("b")), scene.manifests("two", settings("b"))
    assert "Keep it in one" in scene.refusal(*both)
    scene.provision(scene.manifests("one", settings("a")), both[1])
    scene.provision(scene.manifests("three", settings("b")))
    assert scene.client.get(scene.path("b"))["metadata"]["uid"] == uid


def test_a_strangers_object_is_neither_changed_nor_pruned(scene):
    scene.provision(scene.manifests("basics", settings("a"), settings("b")))
    scene.client.delete(scene.path("b"))
    for name in "bc":
        scene.client.create(scene.path(""), settings(name, whose="theirs"))
    assert "/c exists and is not ours" in scene.refusal(scene.manifests("basics", settings("a"), settings("c")))
    scene.provision()
    assert [scene.data(name) for name in "abc"] == [None, {"whose": "theirs"}, {"whose": "theirs"}]


def test_what_the_server_would_reject_stops_the_run_before_any_change(scene):
    scene.provision(good := scene.manifests("good", settings("a", x="1")))
    good = scene.manifests("good", settings("a", x="2"))
    assert "Kubernetes rejects ConfigMap" in scene.refusal(good, scene.manifests("bad", {**settings("b"), "spec": 1}))
    assert scene.data("a") == {"x": "1"}


def test_folders_and_downloads_come_in_order_and_each_is_waited_for(scene):
    (scene.folder / "tree/deeper").mkdir(parents=True)
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "first"}, "spec": {"template": pod}}
    (scene.folder / "tree/deeper/job.YML").write_text(json.dumps(job))
    (scene.folder / "tree/README.md").write_text("No manifest.")
    data = Path(scene.manifests("far", settings("far", x="1"))["manifests"][0]).read_bytes()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=scene.folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        download = {"url": f"http://127.0.0.1:{server.server_port}/far.yaml", "checksum": f"sha256:{'0' * 64}"}
        addons = {"name": "tree", "manifests": [str(scene.folder / "tree")]}, {"name": "far", "manifests": [download]}
        assert "has the checksum" in scene.refusal(*addons)
        download["checksum"] = f"sha256:{hashlib.sha256(data).hexdigest()}"
        assert "it has not finished" in fail("cluster_apply", **scene.options(*addons, timeouts={"ready": 2}))
        assert scene.data("far") is None
        scene.provision({**addons[0], "wait": False}, addons[1])
        server.shutdown()
    assert scene.data("far") == {"x": "1"}
    assert scene.is_settled(*addons)


def test_a_chart_is_installed_left_alone_upgraded_and_removed(helm, scene):
    scene.credentials = {"secrets": {"db": f"{SECRET}\n"}}
    addon = {"name": "app", "chart": package(scene.folder), "values": {"size": 1, "text": "{{ a }}"}}
    addon["secret_values"] = {"auth.password": "db"}
    results = [scene.provision(addon, diff=True)]
    assert json.loads(scene.data("app")["values"]) == {"size": 1, "text": "{{ a }}", "auth": {"password": SECRET}}
    assert scene.is_settled(addon)
    addon = {"name": "app", "chart": "app", "repository": str(scene.folder), "version": "1.1.0", "values": {"size": 2}}
    package(scene.folder, version="1.1.0")
    results.append(scene.provision(addon, diff=True))
    assert {"key": "values.size", "old": "1", "new": "2"} in results[1]["steps"][0]["changes"]
    assert scene.data("app") == {"version": "1.1.0", "values": '{"size":2}'}
    assert scene.revisions() == ["superseded", "deployed"]
    assert SECRET not in json.dumps(results)
    scene.provision()
    assert (scene.data("app"), scene.revisions()) == (None, [])


def test_a_charts_definitions_are_upgraded_and_its_data_goes_only_with_confirmation(helm, scene):
    def addon(version, *fields):
        files = {"crds/things.yaml": json.dumps(definition(scene.group, *fields))}
        files |= (
            {"templates/thing.yaml": json.dumps(thing(scene.group, **dict.fromkeys(fields, "a")))} if fields else {}
        )
        return {"name": "app", "chart": package(scene.folder, version=version, files=files)}

    scene.provision(addon("1.0.0", "colour"))
    scene.provision(addon("1.1.0", "colour", "shape"))
    assert scene.client.get(scene.path("first", "things"))["shape"] == "a"
    for without in ([addon("2.0.0")], []):
        assert f"deletes Thing {scene.namespace}/first" in scene.refusal(*without)
    scene.provision(confirm=scene.world.name)
    assert scene.client.get(scene.path("first", "things")) is None


def test_an_install_that_was_killed_is_mended_and_keeps_its_objects(helm, scene):
    pod = {"spec": {"containers": [{"name": "a", "image": "a"}]}}
    never_ready = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **pod})
    addon = {"name": "app", "chart": package(scene.folder, files={"templates/pod.yaml": never_ready})}
    program = (
        "import json, sys; from tests.lab import joinable, modules; "
        f"joinable.access.API_PORT = {scene.world.apiserver.port}; "
        "modules.call('cluster_apply', **json.load(sys.stdin))"
    )
    (scene.folder / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(scene.folder / "tmp")}
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, env=environment) as run:
        run.stdin.write(json.dumps(scene.options(addon)).encode())
        run.stdin.close()
        uid = eventually(lambda: scene.client.get(scene.path("a", "pods")), "the release's pod")["metadata"]["uid"]
        run.kill()
    eventually(lambda: not list((scene.folder / "tmp").glob("machinist-helm-*")), "the end of helm's folders")
    scene.client.delete(scene.world.lease_path)
    assert scene.revisions() == ["pending-install"]
    assert "a killed run left it pending-install" in scene.provision({**addon, "wait": False})["steps"][0]["reason"]
    assert (scene.revisions(), scene.client.get(scene.path("a", "pods"))["metadata"]["uid"]) == (["deployed"], uid)


def test_a_strangers_release_or_object_stops_a_chart(helm, scene):
    addon = {"name": "app", "chart": package(scene.folder)}
    theirs = [f"--kubeconfig={scene.world.apiserver.kubeconfig}", f"--namespace={scene.namespace}"]
    subprocess.run(["helm", "install", "app", addon["chart"], "--create-namespace", *theirs], check=True)
    assert f"The release {scene.namespace}/app is not ours" in scene.refusal(addon)
    scene.client.create(scene.path(""), settings("other", whose="theirs"))
    assert "invalid ownership metadata" in scene.refusal({**addon, "name": "other"})
    assert (scene.data("other"), scene.revisions()) == ({"whose": "theirs"}, ["deployed"])


@pytest.mark.parametrize(
    "source", [{"repository": "https://{}"}, {"chart": "oci://{}/charts/app"}], ids=["https", "oci"]
)
def test_a_chart_comes_from_a_server_with_a_login(helm, scene, source, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(scene.world.apiserver.folder / "ca.crt"))
    with ChartServer(scene.world.apiserver, Path(package(scene.folder)).read_bytes(), f"robot:{SECRET}") as server:
        addon = {"name": "app", "chart": "app", "version": "1.0.0", "username": "robot"}
        addon |= {key: text.format(server.host) for key, text in source.items()}
        scene.credentials = {"registry_passwords": {server.host: "stale"}}
        assert "401" in scene.refusal(addon)
        scene.credentials = {"registry_passwords": {server.host: SECRET}}
        scene.provision(addon)
    assert scene.data("app")["version"] == "1.0.0"
    assert scene.is_settled(addon)


def test_a_pod_network_gets_our_values_under_the_users_keeps_its_version_and_is_never_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{binaries.helm(binaries.HELM_VERSIONS[-1]).parent}:{os.environ['PATH']}")
    package(tmp_path, "cilium", "1.18.0")
    network = {
        "cni": "cilium",
        "repository": str(tmp_path),
        "kube_proxy": False,
        "values": {"operator": {"replicas": 2}},
    }
    with (
        ApiServer(tmp_path / "server") as server,
        Joinable(server, tmp_path) as world,
        world.own_cluster(network={**network, "version": "1.18.0"}) as declaration,
    ):
        world.provision(declaration)
        path = "/api/v1/namespaces/kube-system/configmaps/cilium"
        assert json.loads(server.client.get(path)["data"]["values"]) == {
            "ipam": {"mode": "kubernetes"},
            "operator": {"replicas": 2},
            "kubeProxyReplacement": True,
            "k8sServiceHost": "127.0.0.1",
            "k8sServicePort": str(server.port),
        }
        assert not world.provision({**declaration, "network": network})["changed"]
        world.provision({**declaration, "network": {"cni": "none", "kube_proxy": False}})
        other = {
            **declaration,
            "network": {**network, "cni": "calico"},
            "api_endpoint": f"127.0.0.1:{server.port}",
        }
        assert "never swapped" in fail("cluster_apply", cluster=other)
        assert server.client.get(path)
