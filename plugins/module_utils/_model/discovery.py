"""The declaration that a person would have written for a surveyed cluster."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from .findings import Findings
from .journal import Limit
from .naming import some
from .node import Node
from .sections import Network
from .spec import CONTROL_PLANE_LABEL, Role
from .stock import COMPONENTS, PKI, beyond
from .survey import LOCAL_PROXY_FILES, Survey
from .values import LOGIN_IN_URL

_OF_CONTROLLERS = re.compile(
    r"(?!node-role\.)([^/]*\.)?(kubernetes|k8s|cilium)\.io/.*|(machinist\.k8s|nvidia\.com|topology\.[^/]*)/.*"
    r"|(ToBeDeletedBy|DeletionCandidateOf)ClusterAutoscaler"
)
_SECRET_NAME = re.compile(r"passw|secret|token|credential|key$", re.IGNORECASE)
_HARMLESS = re.compile(r"/.*|true|false|[0-9.hms]*")
_JINJA = re.compile(r"\{[{%#]")


class Variable(str):
    """Stands for a secret, which the user gives as a variable of Ansible's."""

    __slots__ = ()


def declaration_of(
    name: str, survey: Survey, findings: Findings, ways: Mapping[str, Mapping[str, Any]], given: Mapping[str, Any]
) -> dict[str, Any]:
    """`ways` has what a host's entry says beside its name. `given` has `ssh` and `join`, as far as they are known."""
    networking, stock, own = survey.networking, Network(), survey.has_own_etcd
    ranges = {"pod_cidr": "podSubnet", "service_cidr": "serviceSubnet", "dns_domain": "dnsDomain"}
    network = {key: networking.get(theirs) for key, theirs in ranges.items()} | {"kube_proxy": bool(survey.kube_proxy)}
    network = beyond(network, {key: str(getattr(stock, key)) for key in ranges} | {"kube_proxy": True}) if own else {}
    pools, shared = _pools(survey, findings, ways)
    files = list(_files(survey, findings))
    if any(file["path"] in LOCAL_PROXY_FILES for file in files):
        shared["ignore_preflight_errors"] = ["DirAvailable--etc-kubernetes-manifests"]
    from_packages = any(host.packaged for host in survey.hosts.values()) or not survey.hosts
    declaration = {
        "name": name,
        "kubernetes_version": str(findings.version),
        "backend": "ssh",
        "ssh": given.get("ssh"),
        "api_endpoint": survey.endpoint if own and Limit.NO_ENDPOINT not in findings.limits else None,
        "network": {"cni": "none", **network},
        "cloud_provider": findings.cloud_provider if findings.cloud_provider != "none" else None,
        "packages": None if from_packages else {"source": "download"},
        "kubeadm": _without_secrets({k: v for k, v in findings.kubeadm.items() if v and own} | shared),
        "files": files,
        "hooks": {"kubeadm": {"before": script}} if (script := "".join(_preparation(survey))) else None,
    }
    joining = {} if own else {"join": dict(given.get("join") or {})}
    return {**{key: value for key, value in declaration.items() if value}, **joining, "pools": pools}


def _pools(
    survey: Survey, findings: Findings, ways: Mapping[str, Mapping[str, Any]]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """And the kubelet flags and patches that they share. Nodes that differ only in labels are one pool."""
    groups: dict[str, list[Node]] = {}
    for name, found in findings.nodes.items():
        node = survey.nodes[name]
        kind = [not node.is_control_plane, str(node.version), _taints(node), found.kubeadm, found.grade]
        groups.setdefault(json.dumps(kind, sort_keys=True), []).append(node)
    every = [found.kubeadm for found in findings.nodes.values()]
    shared = {key: _common([each.get(key, {}) for each in every]) for key in ("kubelet_args", "patches")}
    pools: list[dict[str, Any]] = []
    for nodes in sorted(groups.values(), key=lambda nodes: (not nodes[0].is_control_plane, -len(nodes))):
        first, hosts = nodes[0], [{"name": node.name, **ways.get(node.name, {})} for node in nodes]
        stem = "control" if first.is_control_plane else "workers"
        number = 1 + sum(pool["name"].startswith(stem) for pool in pools)
        labels = _common([node.labels for node in nodes])
        pool = {
            "name": f"{stem}-{number}" if number > 1 else stem,
            "role": str(Role.CONTROL_PLANE) * first.is_control_plane,
            "kubernetes_version": str(first.version) * (first.version != findings.version),
            "labels": {
                k: v for k, v in labels.items() if k != CONTROL_PLANE_LABEL and not _OF_CONTROLLERS.fullmatch(k)
            },
            "kubeadm": _without_secrets(beyond(findings.nodes[first.name].kubeadm, shared)),
        }
        usual = [f"{CONTROL_PLANE_LABEL}:NoSchedule"] * first.is_control_plane
        taints = {} if _taints(first) == usual else {"taints": _taints(first)}
        pools.append({**{key: value for key, value in pool.items() if value}, **taints, "hosts": hosts})
    return pools, {key: value for key, value in shared.items() if value}


def _common(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    first = mappings[0] if mappings else {}
    return {key: value for key, value in first.items() if all(each.get(key) == value for each in mappings)}


def _taints(node: Node) -> list[str]:
    return sorted(
        f"{'='.join(filter(None, [taint['key'], taint.get('value')]))}:{taint['effect']}"
        for taint in node.taints
        if not _OF_CONTROLLERS.fullmatch(taint["key"])
    )


def _files(survey: Survey, findings: Findings) -> Iterator[dict[str, str]]:
    """Those that a new node needs, that hold no secret, and that are alike on all nodes of a role."""
    for role, paths in ((Role.CONTROL_PLANE, survey.audit_policies), (Role.WORKER, LOCAL_PROXY_FILES)):
        names = [name for name in findings.nodes if survey.nodes[name].is_control_plane == (role is Role.CONTROL_PLANE)]
        hosts = [survey.hosts[name] for name in names if name in survey.hosts]
        for path in paths if role is Role.CONTROL_PLANE or Limit.LOCAL_PROXY in findings.limits else ():
            if len({host.sums.get(path) for host in hosts}) == 1 and path in hosts[0].texts:
                mode = hosts[0].sums[path][0].zfill(4)
                yield {"path": path, "role": str(role), "mode": mode, "content": hosts[0].texts[path]}


def _preparation(survey: Survey) -> Iterator[str]:
    """What the old nodes were given by hand, and without which no new one could join."""
    if (folder := str(survey.configuration.get("certificatesDir") or PKI).rstrip("/")) != PKI:
        link = shlex.quote(folder)
        yield f'mkdir -p {PKI} "$(dirname {link})"\n[ -e {link} ] || ln -s {PKI} {link}\n'
    name = survey.endpoint.rpartition(":")[0]
    hosts = sorted(survey.hosts.items(), key=lambda item: survey.nodes[item[0]].is_control_plane)
    for _, host in hosts[:1]:
        if host.endpoint_in_hosts and host.endpoint_addresses and name != "localhost":
            line = shlex.quote(f"{host.endpoint_addresses[0]} {name}")
            yield f"getent hosts {shlex.quote(name)} > /dev/null || echo {line} >> /etc/hosts\n"


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {
            key: _without_secrets(item, value.get("name", key) if key == "value" else key)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_without_secrets(item, name) for item in value]
    if not isinstance(value, str):
        return value
    is_patch = name.endswith((".yaml", ".json"))
    is_named_so = _SECRET_NAME.search(value if is_patch else name) and not _HARMLESS.fullmatch(value)
    if is_named_so or LOGIN_IN_URL.search(value):
        return Variable(f"{{{{ secret_{re.sub('[^a-z0-9]', '_', name.lower())} }}}}")
    return value


def remarks(survey: Survey, findings: Findings, declaration: Mapping[str, Any]) -> list[str]:
    """What the declaration does not say, and its reader must."""
    said = [f"Define the variable {name}: it stands for a secret." for name in sorted({*_variables(declaration)})]
    if not survey.has_own_etcd:
        said.append("Its etcd is not kubeadm's, so only the workers are declared, as with any cluster that we join.")
    if unread := sorted(findings.nodes.keys() - survey.hosts.keys()):
        said.append(f"The kubelet's settings and the patches of {some(unread)} were not read. That takes SSH.")
    declared = {file["path"] for file in declaration.get("files", ())}
    said += [
        f"A new control plane needs {path}. Add it to files." for path in findings.needed_files if path not in declared
    ]
    others = {pod for name in findings.nodes.keys() & survey.hosts.keys() for pod in survey.hosts[name].static_pods}
    others -= {*declared, *(f"/etc/kubernetes/manifests/{component}.yaml" for component in COMPONENTS)}
    return said + [f"New nodes will lack the static pod {path}, unless you add it to files." for path in sorted(others)]


def _variables(value: Any) -> Iterator[str]:
    if isinstance(value, Variable):
        yield value.strip("{ }")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _variables(item)


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def text(self, value: str) -> yaml.Node:
        """Ansible would run what looks like Jinja."""
        is_unsafe = _JINJA.search(value) and not isinstance(value, Variable)
        style = "|" if "\n" in value else '"' if re.fullmatch(r"[0-9.]+", value) else None
        return self.represent_scalar("!unsafe" if is_unsafe else "tag:yaml.org,2002:str", str(value), style)


_Writer.add_multi_representer(str, _Writer.text)
_Writer.add_representer(str, _Writer.text)


def as_text(declaration: Mapping[str, Any], comments: Sequence[str]) -> str:
    head = "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in comments)
    body = yaml.dump({"machinist_cluster": declaration}, Dumper=_Writer, sort_keys=False, width=120, allow_unicode=True)
    return f"---\n{head}{body}"
