"""Reading certificates on a real host, and kubelets' requests on a real API server."""

import base64
import datetime
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._host import certificates
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._kube import serving_requests
from ansible_collections.machinist.k8s.plugins.module_utils._kube.client import ApiError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect
from ansible_collections.machinist.k8s.plugins.module_utils._model.certificates import Use
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Address, Machine, State
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.lab.serving import KEY, names_of, request_of
from tests.lab.sshd import SshHost

PEM = serialization.Encoding.PEM
KEY_TEXT = KEY.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
OWN = names_of("shop-work-0", "192.0.2.7")
MACHINE = Machine(name="shop-work-0", marks=None, state=State.RUNNING, addresses=(Address("InternalIP", "192.0.2.7"),))


def ending_in(year):
    days = (datetime.datetime(each, 1, 1, tzinfo=datetime.UTC) for each in (2020, year))
    builder = x509.CertificateBuilder(x509.Name([]), x509.Name([]), KEY.public_key(), 1, *days)
    return builder.sign(KEY, hashes.SHA256()).public_bytes(PEM).decode()


def year_of(end):
    return datetime.datetime.fromtimestamp(end, datetime.UTC).year


def test_each_end_is_read_with_what_a_peer_serves_and_no_key_leaves_the_machine(apiserver, tmp_path, monkeypatch):
    port = urlsplit(apiserver.client.endpoint.url).port
    monkeypatch.setattr(certificates, "API_PORT", port)
    embedded = [base64.b64encode(text.encode()).decode() for text in (ending_in(2033), KEY_TEXT)]
    files = {
        "/etc/kubernetes/pki/ca.crt": ending_in(2040),
        "/etc/kubernetes/pki/apiserver.crt": ending_in(2031).replace("\n", "\r\n").strip(),
        "/etc/kubernetes/pki/etcd/healthcheck-client.crt": ending_in(2032) + ending_in(2040),
        "/etc/kubernetes/pki/etcd/healthcheck-client.key": KEY_TEXT,
        "/etc/kubernetes/pki/etcd/peer.crt": "-----BEGIN CERTIFICATE-----\ndamaged\n-----END CERTIFICATE-----\n",
        "/var/lib/machinist/due/restart_components": "",
        "/etc/kubernetes/pki/of-the-user.crt": ending_in(2021),
        "/etc/kubernetes/admin.conf": "    client-certificate-data: {}\n    client-key-data: {}\n".format(*embedded),
        "/var/lib/kubelet/pki/kubelet-client-current.pem": KEY_TEXT + ending_in(2022),
    }
    with SshHost(tmp_path) as host, closing(SshDialer()) as dialer:
        for path, text in files.items():
            host.write(path, text)
        shell, outputs = dialer.connect(host.login()), []
        run = shell.run
        shell.run = lambda script, timeout: outputs.append(run(script, timeout=timeout)) or outputs[-1]
        ends, served = certificates.read_with_peers(shell, ["127.0.0.1"])
    assert sorted(map(year_of, ends.ends.values())) == [2022, 2031, 2032, 2033, 2040]
    assert [year_of(ends.first(use)) for use in (Use.AUTHORITY, Use.COMPONENT, Use.KUBELET)] == [2040, 2031, 2022]
    assert (ends.have_ended, ends.unfinished) == (True, True)
    real = x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", port)).encode())
    assert served == {"127.0.0.1": real.not_valid_after_utc.timestamp()}
    assert not [secret for secret in (KEY_TEXT.splitlines()[1], embedded[1]) if secret in outputs[0].output]


@pytest.fixture
def send(apiserver):
    """As the kubelet of shop-work-0, and gives what we then read of it."""
    user = "system:node:shop-work-0"
    apiserver.grant(user, [{"apiGroups": ["certificates.k8s.io"], "resources": ["*"], "verbs": ["create"]}])

    def send(spec, groups=("system:nodes",)):
        apiserver.client.delete(f"{serving_requests.REQUESTS}/ours")
        body = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "spec": spec}
        with connect(str(apiserver.kubeconfig_for(user, groups))) as client:
            client.create(serving_requests.REQUESTS, {**body, "metadata": {"name": "ours"}})
        return serving_requests.newest_requests(apiserver.client)["shop-work-0"]

    return send


def test_only_a_request_for_the_machines_own_names_is_sound(send):
    def objection(names=OWN, groups=("system:nodes",), **spec):
        item = send(request_of("shop-work-0", names, **spec), groups)
        return serving_requests.parse_request(item).objection(MACHINE, None)

    assert objection() == ""
    assert "IP:10.96.0.1" in objection(names_of("shop-work-0", "10.96.0.1"))
    assert "DNS:kubernetes" in objection([*OWN, x509.DNSName("Kubernetes")])
    assert "other:" in objection([*OWN, x509.RFC822Name("shop-work-0@example.com")])
    assert "subject" in objection(subject="CN=system:node:shop-cp-0,O=system:nodes")
    assert "subject" in objection(subject="CN=system:node:shop-work-0,O=system:nodes,O=system:masters")
    assert "more than serving" in objection(usages=["server auth", "client auth"])
    assert "system:nodes" in objection(groups=("others",))


def test_an_approval_is_of_the_request_that_was_checked_and_no_namesake(apiserver, send):
    checked = send(request_of("shop-work-0", OWN))
    other = send(request_of("shop-work-0", [x509.DNSName("kubernetes")]))
    with pytest.raises(ApiError) as refusal:
        serving_requests.approve(apiserver.client, checked)
    assert refusal.value.status == 409
    serving_requests.approve(apiserver.client, other)
    assert not serving_requests.parse_request(serving_requests.newest_requests(apiserver.client)["shop-work-0"]).pending
