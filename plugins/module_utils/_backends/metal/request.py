"""The body of an allocation."""

from __future__ import annotations

import base64
from typing import Any

from ..._model.machine import CLUSTER_LABEL, POOL_LABEL
from ..base import NewMachine
from .settings import MetalSettings
from .user_data import ignition_of


def allocation_request(new: NewMachine) -> dict[str, Any]:
    settings: MetalSettings = new.spec.settings
    ignition = ignition_of(new.spec.pool, from_outside=settings.connect_to == "external")
    optional = {
        "user_data": base64.b64encode(ignition.encode()).decode(),
        "filesystemlayoutid": settings.filesystem_layout,
        "dns_servers": [{"ip": address} for address in settings.dns_servers],
        "ntp_servers": [{"address": address} for address in settings.ntp_servers],
    }
    return {
        "name": new.spec.name,
        "hostname": new.spec.name,
        "description": f"Pool {new.marks.pool} of cluster {new.marks.cluster}, managed by machinist.k8s",
        "projectid": settings.project,
        "partitionid": settings.partition,
        "sizeid": settings.size,
        "imageid": new.spec.pool.image,
        "networks": [{"networkid": network, "autoacquire": True} for network in settings.networks],
        "ssh_pub_keys": list(new.public_keys),
        "tags": [f"{key}={value}" for key, value in {**settings.tags, **new.marks.labels()}.items()],
        "placement_tags": [f"{CLUSTER_LABEL}={new.marks.cluster}", f"{POOL_LABEL}={new.marks.pool}"],
        **{key: value for key, value in optional.items() if value},
    }
