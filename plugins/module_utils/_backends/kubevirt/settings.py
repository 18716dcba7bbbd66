"""What users write under `kubevirt`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._model.fields import Boolean, Choice, Document, ListOf, MapOf, Text, setting
from ..._model.values import DNS_LABEL, DNS_NAME, LABEL_KEY, Kubeconfig

_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_SIZING = Text(rf"(?:\./)?{_NAME}", "a name, or ./NAME for one in the namespace")
_NETWORK = Text(rf"(?:{DNS_LABEL.pattern}/)?{_NAME}", "NAME or NAMESPACE/NAME")


@dataclass(frozen=True, kw_only=True, repr=False)
class KubeVirtSettings:
    kubeconfig: str | Mapping[str, Any] = setting(
        Kubeconfig(), "Of the hosting cluster; or use credentials.kubevirt_kubeconfig.", ""
    )
    context: str = setting(Text(), "The context to use in it; needed if it has several.", "")
    namespace: str = setting(DNS_LABEL, "Where the VMs are. It must exist.", "default")
    instancetype: str = setting(_SIZING, "In place of cpus and memory; ./NAME is one in the namespace.", "")
    preference: str = setting(_SIZING, "A preference; ./NAME is one in the namespace.", "")
    storage_class: str = setting(DNS_NAME, "For a persistent disk.", "")
    access_mode: str = setting(
        Choice("ReadWriteOnce", "ReadWriteMany"), "Of that disk, for storage that CDI does not know, as on kind.", ""
    )
    volume_mode: str = setting(Choice("Filesystem", "Block"), "Likewise.", "")
    ephemeral: bool = setting(Boolean(), "Nodes boot a container disk, which is blank at every start.", False)
    pod_network: str = setting(Choice("bridge", "masquerade", "none"), "How guests join the pod network.", "bridge")
    networks: tuple[str, ...] = setting(ListOf(_NETWORK), "Multus networks. The first has the node's address.", ())
    network_data: Mapping[str, Any] = setting(Document(), "The network configuration for cloud-init.", {})
    ssh_via: str = setting(
        Choice("port_forward", "direct"),
        "How SSH is reached; port_forward, or direct with pod_network: none.",
        "",
    )
    run_strategy: str = setting(Choice("Always", "Once"), "Whether a guest that ends is started again.", "Always")
    eviction_strategy: str = setting(
        Choice("None", "LiveMigrate", "LiveMigrateIfPossible", "External"),
        "What a drain of the host does; the hosting cluster's default unless given.",
        "",
    )
    api_service: str = setting(
        Choice("ClusterIP", "LoadBalancer", "none"), "The Service in front of the control planes.", "ClusterIP"
    )
    api_service_annotations: Mapping[str, str] = setting(MapOf(Text(), LABEL_KEY), "Put on a new Service.", {})
    spread: str = setting(
        Choice("preferred", "required", "none"), "Whether control planes get a host each.", "preferred"
    )
    control_plane_may_lose: tuple[str, ...] = setting(
        ListOf(Choice("disk", "address")), "What a control plane need not keep over a restart.", ()
    )
    template: Mapping[str, Any] = setting(Document(), "metadata and spec, laid over our VirtualMachine.", {})
