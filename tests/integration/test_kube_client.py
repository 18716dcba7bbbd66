"""The Kubernetes client against a real API server, and a scripted one for faults that the real one will not show."""

import base64
import http.server
import json
import secrets
import ssl
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    InvalidInput,
    MachinistError,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._kube import client as client_module
from ansible_collections.machinist.k8s.plugins.module_utils._kube import credentials, endpoint
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.lab.apiserver import RBAC, ApiServer, eventually
from tests.lab.relay import Relay
from tests.lab.repository import certificate, pem

SECRET = "s3cr3t-material"
PLUGIN = """
import json, pathlib, sys
queue = pathlib.Path(sys.argv[1])
status, *rest = json.loads(queue.read_text())
queue.write_text(json.dumps(rest))
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def kubeconfig(cluster, user=None):
    return {
        "current-context": "one",
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "one", "namespace": "shop"}}],
        "clusters": [{"name": "one", "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
        "users": [{"name": "one", "user": user or {"token": SECRET}}],
    }


def whoami(client):
    review = client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


@pytest.fixture
def namespace(apiserver):
    name = f"client-{secrets.token_hex(4)}"
    apiserver.client.create("/api/v1/namespaces", {"metadata": {"name": name}})
    return f"/api/v1/namespaces/{name}"


@pytest.fixture
def token_for(apiserver, namespace):
    def token_for(name):
        apiserver.client.create(f"{namespace}/serviceaccounts", {"metadata": {"name": name}})
        return apiserver.client.create(f"{namespace}/serviceaccounts/{name}/token", {"spec": {}})["status"]["token"]

    return token_for


@pytest.fixture
def scripted():
    """A client, the (status, headers, body) answers that its server gives in turn, and the requests that it got."""
    answers, requests = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self.command)
            status, headers, body = answers.pop(0)
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_POST = answer  # noqa: N815

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield connect(kubeconfig({"server": f"http://127.0.0.1:{server.server_port}"})), answers, requests
        server.shutdown()


def test_an_object_through_its_life(apiserver, namespace):
    client, path = apiserver.client, f"{namespace}/configmaps/one"
    assert client.get(path) is None
    made = client.create(f"{namespace}/configmaps", {"metadata": {"name": "one"}, "data": {"a": "1"}})
    assert client.patch(path, {"data": {"b": "2"}})["data"] == {"a": "1", "b": "2"}
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one"}, "data": {"a": "3"}}
    assert client.apply(path, applied)["data"] == {"a": "3", "b": "2"}
    with pytest.raises(ApiError) as stale:
        client.replace(path, made)
    assert (stale.value.status, stale.value.reason) == (409, "Conflict")
    with pytest.raises(ApiError, match='unknown field "dta"'):
        client.patch(path, {"dta": {"c": "4"}})
    with pytest.raises(ApiError, match="409"):
        client.delete(path, uid="of-a-namesake")
    assert client.delete(path, uid=made["metadata"]["uid"])
    assert not client.delete(path)


def test_lists_are_paged_and_selector_values_stay_values(apiserver, namespace, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    client, path = apiserver.client, f"{namespace}/configmaps"
    for name in "abcde":
        client.create(path, {"metadata": {"name": name, "labels": {"app": "web"}}})
    assert [len(page["items"]) for page in client.pages(path, labels={"app": "web"})] == [2, 2, 1]
    assert [item["metadata"]["name"] for item in client.list(path, labels={"app": "web"})] == list("abcde")
    assert list(client.list(path, fields={"metadata.name": "a,metadata.name=a"})) == []
    with pytest.raises(InvalidInput):
        list(client.list(path, labels={"app": "web,app"}))


def test_a_watch_starts_after_its_version(apiserver, namespace):
    client, path = apiserver.client, f"{namespace}/configmaps"
    version = client.create(path, {"metadata": {"name": "one"}})["metadata"]["resourceVersion"]
    client.delete(f"{path}/one")
    event = next(client.watch(path, resource_version=version, fields={"metadata.name": "one"}, timeout=60))
    assert (event["type"], event["object"]["metadata"]["name"]) == ("DELETED", "one")


def test_bad_credentials_missing_rights_and_a_wrong_name_differ(apiserver):
    with pytest.raises(Denied):
        connect(apiserver.kubeconfig_with({"token": SECRET})).get("/api/v1/nodes")
    with pytest.raises(ApiError, match="403 Forbidden"):
        connect(str(apiserver.kubeconfig_for("nobody", groups=()))).get("/api/v1/nodes")
    with pytest.raises(Unreachable, match="wrong"):
        whoami(connect(apiserver.kubeconfig_with({"token": SECRET}, **{"tls-server-name": "wrong"})))


def test_proxy_url_and_tls_server_name(apiserver, token_for):
    with Relay(apiserver.port, proxy=True) as proxy:
        cluster = {"server": "https://127.0.0.2:1", "tls-server-name": "kubernetes"}
        cluster["proxy-url"] = f"http://user:pa\\ss@{proxy.address}"
        assert whoami(connect(apiserver.kubeconfig_with({"token": token_for("app")}, **cluster))).endswith(":app")
    assert proxy.tunnels[0].startswith("CONNECT 127.0.0.2:1 ")
    assert base64.b64encode(b"user:pa\\ss").decode() in proxy.tunnels[0]


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.shop.example", "", True),
        ("api.shop.example", "other, .shop.example", False),
        ("api.myshop.example", "shop.example", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("127.0.0.1", "", False),
    ],
)
def test_the_proxy_of_the_environment_is_chosen_as_kubectl_does(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    proxy = connect(kubeconfig({"server": f"https://{host}:6443"})).endpoint.proxy
    assert proxy == ("http://127.0.0.1:1" if proxied else None)


def test_an_exec_plugin_runs_again_when_its_credentials_expire_or_are_rejected(apiserver, token_for, tmp_path):
    certificate, key = apiserver.certificate_for("by-certificate")
    expired = {"expirationTimestamp": "2020-01-01T00:00:00Z"}
    queue = tmp_path / "queue.json"
    statuses = [
        {"token": "never-sent", **expired},
        {"clientCertificateData": certificate, "clientKeyData": key, **expired},
        {"token": "revoked"},
        {"token": token_for("app")},
    ]
    queue.write_text(json.dumps(statuses))
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable}
    client = connect(apiserver.kubeconfig_with({"exec": {**plugin, "args": ["-I", "-S", "-c", PLUGIN, str(queue)]}}))
    assert [whoami(client).split(":")[-1] for _ in range(3)] == ["by-certificate", "app", "app"]


def test_a_failing_exec_plugin_is_reported():
    plugin = {"apiVersion": "v1", "command": "sh", "args": ["-c", "echo please log in >&2; exit 3"]}
    with pytest.raises(Denied, match="infra: the credential plugin sh exited with 3: please log in"):
        connect(kubeconfig({}, {"exec": plugin}), field="infra")


def test_in_a_pod_the_rotating_service_account_token_is_used(apiserver, token_for, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(apiserver.port))
    for name, content in {"ca.crt": apiserver.ca_pem, "token": token_for("first"), "namespace": "shop\n"}.items():
        (tmp_path / name).write_text(content)
    client = connect(None)
    assert (whoami(client).split(":")[-1], client.namespace) == ("first", "shop")
    (tmp_path / "token").write_text(token_for("second"))
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(time=lambda: time.time() + 61))
    assert whoami(client).endswith(":second")


def test_default_files_are_merged_and_their_paths_are_relative_to_each(apiserver, token_for, tmp_path, monkeypatch):
    whole = apiserver.kubeconfig_with({"tokenFile": "token"})
    (tmp_path / "user").mkdir()
    (tmp_path / "user/token").write_text(token_for("app") + "\n")
    (tmp_path / "user/config").write_text(json.dumps({"users": whole.pop("users"), "current-context": "loses"}))
    (tmp_path / "config").write_text(json.dumps(whole))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/config:{tmp_path}/absent:{tmp_path}/user/config")
    assert whoami(connect(None)).endswith(":app")


def test_an_auth_provider_is_asked_by_the_library(apiserver, token_for):
    oidc = {"auth-provider": {"name": "oidc", "config": {"id-token": token_for("app")}}}
    assert whoami(connect(apiserver.kubeconfig_with(oidc))).endswith(":app")
    with pytest.raises(Denied, match="the auth-provider gave no token"):
        connect(apiserver.kubeconfig_with({"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}}))


def test_inline_keys_are_in_a_private_folder_in_memory_and_only_while_they_are_loaded(apiserver, monkeypatch):
    seen, load = [], ssl.SSLContext.load_cert_chain

    def noting(tls, certificate, key, **options):
        seen.append((Path(key), Path(key).parent.stat().st_mode & 0o777))
        load(tls, certificate, key, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", noting)
    client = connect(apiserver.kubeconfig_for("inline").read_text())
    ((key, mode),) = seen
    assert (mode, key.parent.exists()) == (0o700, False)
    assert key.is_relative_to("/dev/shm") or sys.platform != "linux"
    assert whoami(client) == "inline"


def test_an_exec_plugin_has_a_deadline(monkeypatch):
    monkeypatch.setattr(endpoint, "PLUGIN_SECONDS", 0.2)
    with pytest.raises(Denied, match=r"sleep did not finish in 0\.2 s"):
        connect(kubeconfig({}, {"exec": {"apiVersion": "v1", "command": "sleep", "args": [30]}}))


def test_a_read_is_repeated_after_a_server_error_and_a_list_after_its_version_has_gone(scripted):
    client, answers, requests = scripted

    def page(*names, more=""):
        return (
            200,
            {},
            json.dumps({"metadata": {"continue": more}, "items": [{"metadata": {"name": n}} for n in names]}),
        )

    answers += [(500, {}, ""), page("a", more="1"), (410, {}, "{}"), page("a", "b", more="2"), page("c"), (500, {}, "")]
    assert [item["metadata"]["name"] for item in client.list("/pods")] == ["a", "b", "c"]
    with pytest.raises(ApiError, match="500"):
        client.create("/pods", {})
    assert requests.count("POST") == 1


def test_now_is_the_servers_time(scripted):
    client, answers, _ = scripted
    answers.append((200, {"Date": "Sat, 01 Jan 2000 00:00:00 GMT"}, "{}"))
    client.get("/pods")
    assert 0 <= client.now() - 946684800 < 3600


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (f"users:\n- token: {SECRET}\n  : [", "is not valid YAML"),
        (f"- {SECRET}\n- b", "is not a kubeconfig"),
        ({"token": SECRET}, "has no current context"),
        ({"contexts": SECRET}, "'contexts' must be a list"),
        ({**kubeconfig({}), "users": []}, "the context 'one' names a user that is not defined"),
        (kubeconfig({"server": SECRET}), "the server must be an address"),
        (kubeconfig({"proxy-url": f"ftp://{SECRET}"}), "the proxy must be"),
        (kubeconfig({"certificate-authority-data": "AAAA"}), "the certificate authority is not"),
        (kubeconfig({}, {"client-certificate-data": "AAAA", "client-key-data": "AAAA"}), "the client certificate"),
        (kubeconfig({}, {"exec": SECRET}), "the context's cluster or user section is malformed"),
        ("/absent/kubeconfig", "/absent/kubeconfig cannot be read: No such file"),
        ([SECRET], "must be a path"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_never_quoted(content, problem):
    with pytest.raises(InvalidInput) as failure:
        connect(content, field="join.kubeconfig")
    assert str(failure.value).startswith(f"join.kubeconfig: {problem}")
    assert SECRET not in str(failure.value)


def test_load_shedding_is_waited_out_within_bounds_but_not_for_an_eviction(scripted):
    client, answers, requests = scripted
    shed = (429, {"Retry-After": "0"}, "Too many requests, please try again later.")
    answers.extend([shed, (201, {}, '{"kind": "Pod"}'), shed, (429, {"Retry-After": "3600"}, "")])
    assert client.create("/pods", {}) == {"kind": "Pod"}
    for path in ("/pods/web/eviction", "/pods"):
        with pytest.raises(ApiError, match="429"):
            client.create(path, {})
    assert len(requests) == 4


def test_the_pauses_after_429_grow_and_are_never_shorter_than_the_server_asks(scripted, monkeypatch):
    client, answers, _ = scripted
    pauses = []
    monkeypatch.setattr(client_module, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append))
    answers.extend([*[(429, {}, "")] * 4, (429, {"Retry-After": "9"}, ""), (200, {}, "{}")])
    assert client.get("/pods") == {}
    assert pauses == sorted(pauses)
    assert pauses[3] > 5 * pauses[0]
    assert pauses[4] >= 9


def test_only_reads_are_repeated_after_a_gateway_error(scripted):
    client, answers, requests = scripted
    answers.extend([(503, {}, ""), (200, {}, "{}"), (504, {}, "")])
    assert client.get("/pods") == {}
    with pytest.raises(Unreachable):
        client.create("/pods", {})
    assert requests == ["GET", "GET", "POST"]


def test_a_web_page_is_not_taken_for_an_empty_list_and_a_redirect_is_not_followed(scripted):
    client, answers, _ = scripted
    answers.extend([(200, {"Content-Type": "text/plain"}, "Welcome"), (302, {"Location": "/login"}, "")])
    with pytest.raises(Unreachable, match="not from a Kubernetes API server"):
        list(client.list("/pods"))
    with pytest.raises(ApiError, match="302"):
        client.get("/pods")


def test_a_watch_that_is_too_far_behind_says_so(scripted):
    client, answers, _ = scripted
    answers.append((200, {}, json.dumps({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}}) + "\n"))
    with pytest.raises(ApiError, match="410 Expired"):
        list(client.watch("/pods", resource_version="1", timeout=5))


def test_a_server_that_knows_no_roles_is_unreachable_and_not_a_refusal(tmp_path):
    """As each is for its first seconds, which an upgrade meets."""

    def failure():
        with pytest.raises((ApiError, Unreachable), match='cannot list resource "nodes"') as raised:
            list(client.list("/api/v1/nodes"))
        return raised.type

    with ApiServer(tmp_path) as server:
        client = connect(str(server.kubeconfig_for("visitor", groups=())))
        assert failure() is ApiError
        server.client.delete(f"{RBAC}/clusterrolebindings")
        eventually(lambda: failure() is Unreachable, "the server to forget the roles", timeout=20)


def test_a_request_refused_just_before_the_server_became_ready_is_repeated(scripted):
    client, answers, requests = scripted
    refusal = (403, {}, json.dumps({"message": 'nodes is forbidden: User "admin" cannot create resource "nodes"'}))
    answers += [refusal, (200, {}, "ok"), (201, {}, '{"kind": "Node"}')]
    assert client.create("/api/v1/nodes", {}) == {"kind": "Node"}
    assert requests == ["POST", "GET", "POST"]
    answers += [refusal, (500, {}, "[-]informer-sync failed")]
    with pytest.raises(Unreachable, match="not ready"):
        client.create("/api/v1/nodes", {})


def test_the_clusters_ca_may_be_signed_by_another_and_no_other_is_taken(tmp_path):
    root = certificate("company")
    own, other = certificate("kubernetes", root), certificate("another", root)
    server = certificate("api", own, ["localhost"])
    key = server[1].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "pair").write_text(pem(server) + key.decode())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    def ask(authority):
        data = base64.b64encode(pem(authority).encode()).decode()
        cluster = {"server": f"https://localhost:{api.server_port}", "certificate-authority-data": data}
        return connect(kubeconfig(cluster)).get("/api/v1/nodes/a")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as api:
        api.socket = tls.wrap_socket(api.socket, server_side=True)
        threading.Thread(target=api.serve_forever, args=(0.02,), daemon=True).start()
        try:
            assert ask(own) is None
            with pytest.raises(MachinistError, match=r"(?i)certificate"):
                ask(other)
        finally:
            api.shutdown()
