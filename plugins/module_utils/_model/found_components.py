"""The ClusterConfiguration that would give the control planes what they really run with, changes by hand included."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .merge import merge
from .stock import (
    COMPONENTS,
    LIVENESS_FAILURES,
    OF_ITS_JOIN,
    OPTIONAL_FLAGS,
    REQUESTS,
    SECTIONS,
    VOLUMES,
    beyond,
    own_of_cluster,
    section_of,
    stock_flags,
)
from .survey import PATCHES, Document, HostSurvey, Survey, flags_in

_LISTS = {"extraArgs": "flag", "extraVolumes": "volume", "extraEnvs": "variable"}


def normal(configuration: Document, found: Document) -> dict[str, Any]:
    """In one form, and without what kubeadm does by itself in the cluster whose ConfigMap is `found`."""
    own = own_of_cluster(configuration)
    for component in COMPONENTS:
        section = {key: value for key, value in section_of(own, component).items() if key != "timeoutForControlPlane"}
        if isinstance(flags := section.get("extraArgs") or (), Mapping):  # Before v1beta4.
            flags = [{"name": name, "value": value} for name, value in flags.items()]
        pairs = [(flag["name"], flag.get("value") or "") for flag in flags]
        section["extraArgs"] = _own_flags(pairs, stock_flags(component, found))
        section["extraVolumes"] = [beyond(each, {"readOnly": False}) for each in section.get("extraVolumes") or ()]
        section |= {key: sorted(section.get(key) or (), key=lambda each: each["name"]) for key in _LISTS}
        own |= _placed(component, section)
    return beyond(own, {})


def real_configuration(survey: Survey) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """And by control plane, what kubeadm would lose or bring back with it, as no setting can say that."""
    stored = normal(survey.configuration, survey.configuration)
    real, lost = dict(stored), {name: list[str]() for name in survey.pods}
    for component in COMPONENTS:
        pods = {name: each[component] for name, each in survey.pods.items() if component in each}
        said = {name: _section(survey, name, component, section_of(stored, component), lost[name]) for name in pods}
        section = dict(section_of(stored, component))
        for key, word in _LISTS.items() if said else ():
            every = [each[key] for each in said.values()]
            section[key] = [item for item in every[0] if all(item in items for items in every)]
            for name in said:
                alone = (item["name"] for item in said[name][key] if item not in section[key])
                lost[name] += [f"{component}'s {word} {each}, which differs between control planes" for each in alone]
        real |= _placed(component, section)
    return normal(merge(real, {} if survey.has_dns else {"dns": {"disabled": True}}), survey.configuration), lost


def _placed(component: str, section: Document) -> dict[str, Any]:
    return {"etcd": {"local": section}} if component == "etcd" else {SECTIONS[component]: section}


def _own_flags(flags: list[tuple[str, str]], stock: Mapping[str, str]) -> list[dict[str, str]]:
    """One of the user's takes the place of kubeadm's, so a flag that is repeated keeps all its values."""
    own = {name for name, value in flags if stock.get(name) != value and name not in OF_ITS_JOIN}
    return [{"name": name, "value": value} for name, value in flags if name in own]


def _section(survey: Survey, name: str, component: str, stored: Document, lost: list[str]) -> dict[str, list[Any]]:
    pod, address, texts = survey.pods[name][component], survey.nodes[name].address, survey.hosts.get(name, HostSurvey())
    patches = "\n".join(text for path, text in texts.texts.items() if path.startswith(f"{PATCHES}/{component}"))
    container, flags = pod["containers"][0], flags_in(pod)
    stock = stock_flags(component, survey.configuration, name, address)
    own_address = re.compile(rf"(?<![0-9.]){re.escape(address)}(?![0-9])")
    section: dict[str, list[Any]] = {key: [] for key in _LISTS}
    found = {"extraArgs": _own_flags(flags, stock), "extraVolumes": list(_volumes(pod, stored))}
    for key, items in {**found, "extraEnvs": container.get("env") or []}.items():
        for item in items:
            if item not in stored.get(key, ()):
                if re.search(rf"(--|name\W+){re.escape(item['name'])}(?![\w-])", patches):
                    continue
                is_its_own = own_address.search(str(item.get("value"))) or (component, item["name"]) == ("etcd", "name")
                if is_its_own or (key == "extraVolumes" and (component == "etcd" or "hostPath" not in item)):
                    lost.append(f"{component}'s {_LISTS[key]} {item['name']}")
                    continue
            section[key].append(item)
    if not patches:
        absent = sorted(stock.keys() - OPTIONAL_FLAGS - dict(flags).keys())
        lost += [f"{component}'s lack of the flag {flag}" for flag in absent]
        differs = {
            "resources": container.get("resources") != {"requests": REQUESTS[component]},
            "probes": (container.get("livenessProbe") or {}).get("failureThreshold") != LIVENESS_FAILURES,
            "further containers": pod["containers"][1:] or pod.get("initContainers"),
            "image": not container["image"].startswith(f"{_repository(survey.configuration, stored)}/{component}:"),
        }
        lost += [f"{component}'s {what}" for what, does in differs.items() if does]
    return section


def _repository(configuration: Document, section: Document) -> str:
    return str(section.get("imageRepository") or configuration.get("imageRepository") or "registry.k8s.io")


def _volumes(pod: Document, stored: Document) -> Iterator[dict[str, Any]]:
    """One that kubeadm has no words for comes as a name alone."""
    sources = {volume["name"]: volume.get("hostPath") for volume in pod.get("volumes") or ()}
    declared = {volume["name"] for volume in stored.get("extraVolumes", ())}
    for mount in pod["containers"][0].get("volumeMounts") or ():
        name, source = mount["name"], sources.get(mount["name"])
        if name in declared or name not in VOLUMES:
            if not source or mount.get("subPath"):
                yield {"name": name}
                continue
            volume = {"name": name, "hostPath": source["path"], "mountPath": mount["mountPath"]}
            yield volume | beyond({"readOnly": mount.get("readOnly") or None, "pathType": source.get("type")}, {})
