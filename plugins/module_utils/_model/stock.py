"""What kubeadm 1.31 to 1.34 makes when it is told nothing, and so what no declaration needs to say."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any

from .survey import Document
from .values import API_PORT

PKI = "/etc/kubernetes/pki"
SECTIONS = {
    "kube-apiserver": "apiServer",
    "kube-controller-manager": "controllerManager",
    "kube-scheduler": "scheduler",
}
COMPONENTS = (*SECTIONS, "etcd")
VOLUMES = {
    *("ca-certs", "k8s-certs", "kubeconfig", "flexvolume-dir", "etcd-certs", "etcd-data", "etc-ca-certificates"),
    *("etc-pki", "etc-pki-ca-trust", "etc-pki-tls-certs", "usr-local-share-ca-certificates"),
    "usr-share-ca-certificates",
}
REQUESTS = {
    "kube-apiserver": {"cpu": "250m"},
    "kube-controller-manager": {"cpu": "200m"},
    "kube-scheduler": {"cpu": "100m"},
    "etcd": {"cpu": "100m", "memory": "100Mi"},
}
LIVENESS_FAILURES = 8
# Flags that only some versions or settings bring, so that a component may lack them.
_OF_SOME_ETCD = {
    "experimental-initial-corrupt-check": "true",
    "experimental-watch-progress-notify-interval": "5s",
    "feature-gates": "InitialCorruptCheck=true",
    "watch-progress-notify-interval": "5s",
}
OPTIONAL_FLAGS = {*_OF_SOME_ETCD, "authorization-mode"}
OF_ITS_JOIN = ("initial-cluster", "initial-cluster-state")
KUBELET_FLAGS = {
    *("config", "kubeconfig", "bootstrap-kubeconfig", "container-runtime-endpoint", "pod-infra-container-image"),
    *("node-ip", "hostname-override", "provider-id", "node-labels", "register-with-taints", "cloud-provider"),
}

_SAYS_NOTHING: tuple[object, ...] = (None, "", "0s", {}, [])
_LOGGING = {"flushFrequency": 0, "verbosity": 0, "options": {k: {"infoBufferSize": "0"} for k in ("json", "text")}}
_CLUSTER = {
    "caCertificateValidityPeriod": "87600h0m0s",
    "certificateValidityPeriod": "8760h0m0s",
    "encryptionAlgorithm": "RSA-2048",
    "etcd": {"local": {"dataDir": "/var/lib/etcd"}},
    "imageRepository": "registry.k8s.io",
    **{key: {"disabled": False} for key in ("dns", "proxy")},
}
_PROXY = {
    "bindAddress": "0.0.0.0",
    "bindAddressHardFail": False,
    "clientConnection": {"burst": 0, "qps": 0, "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf"},
    "conntrack": {"tcpBeLiberal": False},
    "enableProfiling": False,
    "ipvs": {"strictARP": False},
    "logging": _LOGGING,
    "winkernel": {"enableDSR": False, "forwardHealthCheckVip": False},
    **{key: {"masqueradeAll": False} for key in ("iptables", "nftables")},
}


def stock_flags(component: str, configuration: Document, name: str = "", address: str = "") -> dict[str, str]:
    """On the Node of that name and address."""
    pki, networking = configuration.get("certificatesDir") or PKI, configuration.get("networking") or {}
    services, pods = networking.get("serviceSubnet") or "10.96.0.0/12", networking.get("podSubnet")
    domain = networking.get("dnsDomain") or "cluster.local"
    if component == "etcd":
        return {
            **_OF_SOME_ETCD,
            **{f"{side}client-cert-auth": "true" for side in ("", "peer-")},
            **{f"{side}trusted-ca-file": f"{pki}/etcd/ca.crt" for side in ("", "peer-")},
            "cert-file": f"{pki}/etcd/server.crt",
            "key-file": f"{pki}/etcd/server.key",
            "peer-cert-file": f"{pki}/etcd/peer.crt",
            "peer-key-file": f"{pki}/etcd/peer.key",
            **dict.fromkeys(("initial-advertise-peer-urls", "listen-peer-urls"), f"https://{address}:2380"),
            "advertise-client-urls": f"https://{address}:2379",
            "listen-client-urls": f"https://127.0.0.1:2379,https://{address}:2379",
            "listen-metrics-urls": "http://127.0.0.1:2381",
            "data-dir": data_folder(configuration),
            "name": name,
            "snapshot-count": "10000",
        }
    if component == "kube-apiserver":
        return {
            "advertise-address": address,
            **dict.fromkeys(("allow-privileged", "enable-bootstrap-token-auth"), "true"),
            "authorization-mode": "Node,RBAC",
            "client-ca-file": f"{pki}/ca.crt",
            "enable-admission-plugins": "NodeRestriction",
            "etcd-cafile": f"{pki}/etcd/ca.crt",
            "etcd-certfile": f"{pki}/apiserver-etcd-client.crt",
            "etcd-keyfile": f"{pki}/apiserver-etcd-client.key",
            "etcd-servers": "https://127.0.0.1:2379",
            "kubelet-client-certificate": f"{pki}/apiserver-kubelet-client.crt",
            "kubelet-client-key": f"{pki}/apiserver-kubelet-client.key",
            "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
            "proxy-client-cert-file": f"{pki}/front-proxy-client.crt",
            "proxy-client-key-file": f"{pki}/front-proxy-client.key",
            "requestheader-allowed-names": "front-proxy-client",
            "requestheader-client-ca-file": f"{pki}/front-proxy-ca.crt",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-username-headers": "X-Remote-User",
            "secure-port": str(API_PORT),
            "service-account-issuer": f"https://kubernetes.default.svc.{domain}",
            "service-account-key-file": f"{pki}/sa.pub",
            "service-account-signing-key-file": f"{pki}/sa.key",
            "service-cluster-ip-range": services,
            "tls-cert-file": f"{pki}/apiserver.crt",
            "tls-private-key-file": f"{pki}/apiserver.key",
        }
    kubeconfigs = ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig")
    flags = dict.fromkeys(kubeconfigs, f"/etc/kubernetes/{component.removeprefix('kube-')}.conf")
    flags |= {"bind-address": "127.0.0.1", "leader-elect": "true"}
    if component == "kube-scheduler":
        return flags
    ranges = {"allocate-node-cidrs": "true", "cluster-cidr": pods, "service-cluster-ip-range": services} if pods else {}
    return {
        **flags,
        **ranges,
        **dict.fromkeys(("client-ca-file", "cluster-signing-cert-file", "root-ca-file"), f"{pki}/ca.crt"),
        "cluster-name": configuration.get("clusterName") or "kubernetes",
        "cluster-signing-key-file": f"{pki}/ca.key",
        "controllers": "*,bootstrapsigner,tokencleaner",
        "requestheader-client-ca-file": f"{pki}/front-proxy-ca.crt",
        "service-account-private-key-file": f"{pki}/sa.key",
        "use-service-account-credentials": "true",
    }


def data_folder(configuration: Document) -> str:
    return str(section_of(configuration, "etcd").get("dataDir") or "/var/lib/etcd").rstrip("/")


def section_of(configuration: Document, component: str) -> Document:
    if component == "etcd":
        return (configuration.get("etcd") or {}).get("local") or {}
    return configuration.get(SECTIONS[component]) or {}


def own_of_cluster(document: Document) -> dict[str, Any]:
    """Without the keys that stand elsewhere in a declaration."""
    elsewhere = ("kubernetesVersion", "controlPlaneEndpoint", "networking", "clusterName", "certificatesDir", "proxy")
    return _beyond(document, _CLUSTER, *elsewhere)


def own_of_kubelet(document: Document, configuration: Document) -> dict[str, Any]:
    networking = configuration.get("networking") or {}
    stock: dict[str, Any] = {
        "authentication": {
            "anonymous": {"enabled": False},
            "webhook": {"enabled": True},
            "x509": {"clientCAFile": f"{configuration.get('certificatesDir') or PKI}/ca.crt"},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDomain": networking.get("dnsDomain") or "cluster.local",
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": 10248,
        "logging": _LOGGING,
        "resolvConf": "/run/systemd/resolve/resolv.conf",  # kubeadm adds it where that runs.
        "rotateCertificates": True,
        "staticPodPath": "/etc/kubernetes/manifests",
    }
    with contextlib.suppress(ValueError, IndexError):
        stock["clusterDNS"] = [str(IPv4Network(networking.get("serviceSubnet") or "10.96.0.0/12")[10])]
    return _beyond(document, stock, "containerRuntimeEndpoint", "providerID")


def own_of_kube_proxy(document: Document, configuration: Document) -> dict[str, Any]:
    stock = {**_PROXY, "clusterCIDR": (configuration.get("networking") or {}).get("podSubnet")}
    return _beyond(document, stock, "hostnameOverride")


def _beyond(document: Document, stock: Document, *ignored: str) -> dict[str, Any]:
    return beyond({k: v for k, v in document.items() if k not in ("apiVersion", "kind", *ignored)}, stock)


def beyond(document: Document, other: Document) -> dict[str, Any]:
    """What `document` says, and `other` does not."""
    own = {}
    for key, value in document.items():
        if isinstance(value, Mapping):
            value = beyond(value, other[key] if isinstance(other.get(key), Mapping) else {})
        if value not in _SAYS_NOTHING and (key not in other or value != other[key]):
            own[key] = value
    return own
