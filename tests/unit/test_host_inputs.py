"""What host preparation reads on the controller."""

import json
from ipaddress import IPv4Network

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host.staging import packages_folder
from ansible_collections.machinist.k8s.plugins.module_utils._host.trust import load_certificates, no_proxy
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Network, Packages, Proxy
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec
from ansible_collections.machinist.k8s.plugins.module_utils._model.values import Version
from cryptography.hazmat.primitives.serialization import Encoding

from tests.lab.repository import certificate, pem

FIRST, SECOND = certificate("first"), certificate("second")


def certificates(*entries):
    return load_certificates(ClusterSpec(name="a", pools=(), trusted_cas=tuple(map(str, entries))))


def test_certificates_come_as_text_bundles_and_der(tmp_path):
    (tmp_path / "bundle").write_text(f"\ufeff{pem(FIRST)}Bag Attributes\n{pem(SECOND)}", newline="\r\n")
    (tmp_path / "der").write_bytes(SECOND[0].public_bytes(Encoding.DER))
    assert certificates(tmp_path / "bundle") == [pem(FIRST), pem(SECOND)]
    assert certificates(tmp_path / "der", pem(FIRST), pem(SECOND)) == [pem(SECOND), pem(FIRST)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("/nowhere/ca.crt", "neither PEM text nor a readable file"),
        ("A" * 5000, "neither PEM text nor a readable file"),
        (__file__.replace("test_host_inputs", "__init__"), "no valid certificate"),
        (pem(FIRST)[:200], "no valid certificate"),
        (pem(FIRST) + "-----BEGIN EC PRIVATE KEY-----\n", "private key"),
        (pem(FIRST) * 3000, "larger than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_certificate_is_named(entry, message):
    with pytest.raises(InvalidInput, match=rf"^trusted_cas\[1\]: .*{message}"):
        certificates(pem(FIRST), entry)


def test_no_proxy_covers_the_cluster():
    cluster = ClusterSpec(
        name="a",
        pools=(),
        api_endpoint="api.test:6443",
        network=Network(node_cidr=IPv4Network("192.0.2.0/24")),
        proxy=Proxy(no_proxy=("*.corp.test,git.test", "localhost")),
    )
    assert ",".join(no_proxy(cluster, ["192.0.2.7", ""])) == (
        "localhost,127.0.0.1,127.0.0.0/8,::1,10.244.0.0/16,10.96.0.0/12,192.0.2.0/24,"
        ".svc,.cluster.local,.machinist.internal,api.test,192.0.2.7,.corp.test,git.test"
    )


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("bin/kubelet", None, "lacks bin/kubelet"),
        ("bin/containerd", "", "lacks bin/containerd-shim-runc-v2, bin/ctr, bin/runc"),
        ("image.json", json.dumps({"kubernetes_version": "1.33.4"}), "holds Kubernetes 1.33.4, but 1.34.3"),
        ("image.json", "[]", "is not JSON with a kubernetes_version"),
        ("images/etcd.tar", "<html>", "etcd.tar is not an image archive"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, path, content, message):
    for name in ("bin", "images"):
        (tmp_path / name).mkdir()
    for name in ("kubeadm", "kubelet", "kubectl"):
        (tmp_path / "bin" / name).touch()
    if content is None:
        (tmp_path / path).unlink()
    else:
        (tmp_path / path).write_text(content)
    with pytest.raises(InvalidInput, match=f"^packages.directory: .*{message}"):
        packages_folder(Packages(directory=str(tmp_path)), Version(1, 34, 3))
