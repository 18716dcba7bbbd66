"""node_image: find the versions that are asked for, and build those that the cache lacks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._base.call import ModuleResult
from .._base.errors import InvalidInput
from .._base.progress import Progress
from .._image.architectures import architecture_named
from .._image.hypervisor import host_architecture
from .._image.node_image import checked_version, ensure_bundle, ensure_node_image, locate_bundle, locate_node_image


def build_requested(
    *,
    kubernetes_version: object,
    cluster: object,
    architecture: str | None,
    bundle_only: bool,
    check_mode: bool,
    progress: Progress,
) -> ModuleResult:
    versions = requested_versions(kubernetes_version, cluster)
    architecture = architecture_named(architecture).name if architecture else host_architecture()
    images, cached = [], []
    for version in versions:
        image, bundle = locate_node_image(version, architecture), locate_bundle(version, architecture)
        if bundle.is_dir() and (bundle_only or image.disk.is_file()):
            cached.append(version)
        elif not check_mode:
            if not bundle_only:
                ensure_node_image(version, architecture, progress)
            ensure_bundle(version, architecture, progress)
        files = {} if bundle_only else {name: str(value) for name, value in asdict(image).items()}
        images.append({"kubernetes_version": version, "architecture": architecture, "bundle": str(bundle), **files})
    return ModuleResult(
        changed=cached != versions,
        results={"images": images},
        diff={"before": {"cached": cached}, "after": {"cached": versions}},
    )


def requested_versions(kubernetes_version: object, cluster: object) -> list[str]:
    """Only the versions of a declaration are read, so an image can be built before the rest is written."""
    if kubernetes_version is not None:
        return [checked_version(kubernetes_version)]
    if not isinstance(cluster, Mapping | None):
        raise InvalidInput("cluster", "must be a mapping.")
    places: dict[str, Any] = {"cluster": cluster}
    pools = (cluster or {}).get("pools") or []
    if not isinstance(pools, list):
        raise InvalidInput("cluster.pools", "must be a list.")
    places |= {f"cluster.pools[{index}]": pool for index, pool in enumerate(pools)}
    versions = [
        checked_version(settings["kubernetes_version"], f"{place}.kubernetes_version")
        for place, settings in places.items()
        if isinstance(settings, Mapping) and settings.get("kubernetes_version") is not None
    ]
    if not versions:
        raise InvalidInput(
            "kubernetes_version",
            "is missing.",
            hint="Give it, or a cluster that has one; the role reads machinist_kubernetes_version.",
        )
    return list(dict.fromkeys(versions))
