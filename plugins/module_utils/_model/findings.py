"""What a survey means: the settings that a cluster has, what limits us in it, and what rules its adoption out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .found_components import real_configuration
from .journal import Limit
from .machine import Grade
from .naming import some
from .rules import OLDEST_KUBEADM
from .stock import (
    COMPONENTS,
    KUBELET_FLAGS,
    PKI,
    SECTIONS,
    beyond,
    data_folder,
    own_of_kube_proxy,
    own_of_kubelet,
    section_of,
)
from .survey import PATCHES, Survey, flags_in
from .values import API_PORT, Version
from .world import STABLE_NAME_SUFFIX

_OTHER_MANAGERS = re.compile(
    r"cluster\.x-k8s\.io/(machine|cluster-name|owner-kind)|machine-controller/.*|machinist\.k8s/cluster"
    r"|([^/]*\.)?(rke2\.io|k3s\.io|rke\.cattle\.io|k0sproject\.io|kubeone\.io|kops\.k8s\.io|openshift\.io|talos\.dev)/.*"
)
_LOOPBACK = re.compile(r"https://(localhost|127\.[0-9.]+):")


@dataclass(frozen=True, kw_only=True, repr=False)
class NodeFindings:
    """kubeadm: as a pool would declare it. unexpressed: what kubeadm would change, as no declaration can say it."""

    grade: Grade
    kubeadm: Mapping[str, Any]
    unexpressed: Sequence[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    """kubeadm: as the cluster would declare it. nodes: those that can be adopted; with an external etcd, workers.

    holders: the control planes that the API's address leads to. needed_files: those that the components' flags name.
    """

    version: Version | None
    kubeadm: Mapping[str, Mapping[str, Any]]
    cloud_provider: str
    nodes: Mapping[str, NodeFindings]
    limits: Sequence[Limit]
    holders: Sequence[str]
    needed_files: Sequence[str]
    refusals: Sequence[str]


def findings_of(survey: Survey, cluster: str) -> Findings:
    own, configuration = survey.has_own_etcd, survey.configuration
    real, lost = real_configuration(survey) if own else ({}, {})
    shared = own_of_kubelet(survey.kubelet, configuration)
    kubeadm = {
        "cluster_configuration": real,
        "kubelet_configuration": shared,
        "kube_proxy_configuration": own_of_kube_proxy(survey.kube_proxy or {}, configuration),
    }
    names = [name for name, node in survey.nodes.items() if own or not node.is_control_plane]
    flags = [flag for component in COMPONENTS for flag in section_of(real, component).get("extraArgs", ())]
    paths = {flag["value"] for flag in flags if not {"log", "dir", "prefix"} & {*flag["name"].split("-")}}
    limits = {
        Limit.NO_ENDPOINT: own and not configuration.get("controlPlaneEndpoint"),
        Limit.LOCAL_PROXY: _LOOPBACK.match(survey.proxy_server) or _LOOPBACK.match(f"https://{survey.endpoint}"),
        Limit.NO_TOKENS: not survey.admits_joins,
    }
    is_external = any(host.kubelet_flags.get("cloud-provider") == "external" for host in survey.hosts.values())
    version = Version.find(str(configuration.get("kubernetesVersion")))
    return Findings(
        version=version,
        kubeadm=kubeadm,
        cloud_provider="external" if is_external else "none",
        nodes={name: _of_node(survey, name, shared, lost.get(name, ())) for name in sorted(names)},
        limits=[limit for limit, holds in limits.items() if holds],
        holders=_holders(survey) if own else [],
        needed_files=sorted(path for path in paths if path.startswith("/") and not _is_kubeadms(path)),
        refusals=list(_refusals(survey, version, cluster)),
    )


def _is_kubeadms(path: str) -> bool:
    return bool(re.search(r"/(etcd/\w+|ca|sa|apiserver[a-z-]*|front-proxy-[a-z]*)\.(crt|key|pub)$", path))


def _of_node(survey: Survey, name: str, shared: Mapping[str, Any], lost: Sequence[str]) -> NodeFindings:
    host, grade = survey.hosts.get(name), Grade.WHOLE
    if not survey.runtimes[name].startswith("containerd://"):
        grade = Grade.RUNTIME
    elif (host and not host.stock_unit) or (survey.configuration.get("certificatesDir") or PKI).rstrip("/") != PKI:
        grade = Grade.LAYOUT
    if host is None:
        return NodeFindings(grade=grade, kubeadm={}, unexpressed=lost)
    texts = host.texts.items()
    kubeadm: dict[str, Any] = {"patches": {path.rpartition("/")[2]: text for path, text in texts if PATCHES in path}}
    if host.stock_unit:
        has = own_of_kubelet(host.kubelet, survey.configuration)
        kubeadm["kubelet_args"] = {flag: text for flag, text in host.kubelet_flags.items() if flag not in KUBELET_FLAGS}
        kubeadm["kubelet_configuration"] = beyond(has, shared)
        lost = [*lost, *(f"the kubelet's lack of {key}" for key in shared if key not in has)]
    return NodeFindings(grade=grade, kubeadm={key: value for key, value in kubeadm.items() if value}, unexpressed=lost)


def _holders(survey: Survey) -> list[str]:
    places = {survey.endpoint.rpartition(":")[0]}
    # A control plane may well call its own API server by that name.
    workers = [host for name, host in survey.hosts.items() if not survey.nodes[name].is_control_plane]
    for host in workers or survey.hosts.values():
        places.update(host.endpoint_addresses[:1] if len(host.endpoint_addresses) == 1 else ())
    return sorted(
        name for name, node in survey.nodes.items() if node.is_control_plane and {name, node.address} & places
    )


def _refusals(survey: Survey, version: Version | None, cluster: str) -> Iterator[str]:
    if version is None or version < OLDEST_KUBEADM:
        yield f"Kubernetes {version or 'of an unknown version'} is too old. Upgrade it to {OLDEST_KUBEADM} or later."
    if ":" in f"{survey.networking.get('podSubnet', '')}{survey.networking.get('serviceSubnet', '')}":
        yield "It has IPv6 ranges, and we keep only IPv4 clusters."
    if survey.endpoint.rpartition(":")[0].endswith(STABLE_NAME_SUFFIX):
        yield "We have built it, so it needs only its declaration."
    marks = {
        name: f"{name} ({key})"
        for name, node in survey.nodes.items()
        for key, value in (*node.labels.items(), *node.annotations.items())
        if _OTHER_MANAGERS.fullmatch(key) and (key, value) != ("machinist.k8s/cluster", cluster)
    }
    if marks:
        yield f"Another manager has marked the Nodes {some(list(marks.values()))}. It must give them up first."
    if survey.has_own_etcd:
        for name in (name for name, node in survey.nodes.items() if node.is_control_plane):
            yield from _refusals_of_control_plane(survey, name, version)


def _refusals_of_control_plane(survey: Survey, name: str, version: Version | None) -> Iterator[str]:
    pods, host = survey.pods.get(name, {}), survey.hosts.get(name)
    if missing := [component for component in COMPONENTS if component not in pods]:
        yield f"The control plane {name} has no static pod of {', '.join(missing)}. Mend that first."
        return
    images = (pods[component]["containers"][0]["image"].partition("@")[0] for component in SECTIONS)
    versions = {survey.nodes[name].version, *(Version.find(image.rpartition(":")[2]) for image in images)}
    if others := sorted(map(str, versions - {version})):
        yield f"The control planes have mixed versions: {name} has {some(others)}, not {version}. Finish that upgrade."
    if (port := dict(flags_in(pods["kube-apiserver"])).get("secure-port")) not in (str(API_PORT), None):
        yield f"The API server of {name} has the port {port}, and we need {API_PORT}."
    folders = {(volume.get("hostPath") or {}).get("path") for volume in pods["etcd"].get("volumes") or ()}
    folder = data_folder(survey.configuration)
    if folder not in folders or dict(flags_in(pods["etcd"])).get("data-dir", "").rstrip("/") != folder:
        yield (
            f"etcd on {name} keeps its data elsewhere than in {folder}, to which an upgrade would send it. "
            "Set etcd.local.dataDir in the ConfigMap kubeadm-config, and mount that folder at the same path."
        )
    if host and not host.has_ca_keys:
        yield f"{name} has no CA key in {PKI}, without which we can neither renew nor add a control plane."
