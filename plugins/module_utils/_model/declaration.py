"""The declaration with the files that it names read in, and the digests by which we tell what has been applied."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .digest import digest
from .node import Node
from .phases import Phase
from .setup_file import SetupItem
from .spec import Bootstrap, ClusterSpec, MachineSpec, PoolSpec
from .values import without_files
from .world import ClusterFacts, World

# Raising it gives running nodes this release's service of the built-in network.
NETWORK_REVISION = 2
# Keys of the cluster's record: those of kubeadm's add-ons, with their names, and that of an unfinished upload.
ADD_ONS = {"kube_proxy_configuration": "kube-proxy", "dns": "coredns"}
UPLOADING = "uploading"
# Of an adopted cluster: the keys of its ClusterConfiguration that stay, and those that kubeadm's ConfigMap still lacks.
ADOPTED, UNPUBLISHED = "adopted", "unpublished"


def network_inputs(*, tunnel: bool) -> object:
    return (NETWORK_REVISION, "tunnel") if tunnel else NETWORK_REVISION


@dataclass(frozen=True)
class Declaration:
    """secrets: a slow digest of the proxy and registry passwords. setup_items: the picked item, by pool."""

    cluster: ClusterSpec
    secrets: str = ""
    manifests: Sequence[Mapping[str, Any]] = ()
    setup_items: Mapping[str, SetupItem] = field(default_factory=dict)
    _digests: dict[Any, str] = field(default_factory=dict, repr=False, compare=False)

    def phases(self, pool: PoolSpec, facts: ClusterFacts) -> list[Phase]:
        """Those that apply to the pool in this cluster, skipped ones included."""
        left_out = set() if pool.has_extras else {Phase.EXTRAS}
        if pool.bootstrap is Bootstrap.SCRIPTS:
            left_out |= {Phase.HOST, Phase.PACKAGES, Phase.RUNTIME}
        if not facts.stable_name:
            left_out.add(Phase.ENDPOINT)
        if not self.uses_builtin_network(facts):
            left_out.add(Phase.NETWORK)
        return [phase for phase in Phase if phase not in left_out]

    def uses_builtin_network(self, facts: ClusterFacts) -> bool:
        """Until a cluster has begun to leave it, new nodes get it too."""
        declared = self.cluster.network.cni == "builtin" and (facts.builtin_network or not self.cluster.join)
        return declared or facts.record.get("cni") == "builtin"

    def digest_of(self, phase: Phase, pool: PoolSpec) -> str:
        """Of the declared inputs, not of our scripts, so that a new release alone replaces no machine."""
        key = (phase, pool.name)
        if key not in self._digests:
            cluster = self.cluster
            shared = cluster.kubeadm
            runtime = (cluster.registries, cluster.proxy, cluster.trusted_cas, self.secrets)
            inputs = {
                Phase.TRUST: (cluster.proxy, cluster.trusted_cas, self.secrets if cluster.proxy else ""),
                Phase.EXTRAS: pool.extras,
                Phase.RUNTIME: (*runtime, *filter(None, [pool.containerd])),
                Phase.NETWORK: network_inputs(tunnel=cluster.network.tunnel),
                Phase.KUBEADM: (
                    pool.kubeadm,
                    cluster.cloud_provider,
                    shared.kubelet_configuration,
                    (shared.cluster_configuration, cluster.kube_vip) if pool.is_control_plane else None,
                ),
            }
            self._digests[key] = digest(inputs.get(phase))
        return self._digests[key]

    def built_from(self, spec: MachineSpec) -> dict[str, Any]:
        pool = spec.pool
        joins_by_itself = None
        if pool.bootstrap is Bootstrap.CLOUD_INIT:
            joins_by_itself = [self.digest_of(phase, pool) for phase in (Phase.TRUST, Phase.RUNTIME, Phase.KUBEADM)]
            joins_by_itself += ["tunnel"] * self.cluster.network.tunnel
            joins_by_itself += [self.digest_of(Phase.EXTRAS, pool)] * pool.has_extras
            joins_by_itself += pool.ssh.authorized_keys
        return {
            **({"disks": pool.disks} if pool.disks else {}),
            "image": (pool.image, pool.image_checksum.lower()),
            "cloud_init": (pool.cloud_init, pool.user_data, joins_by_itself),
        }

    def target_of(self, pool: PoolSpec) -> str:
        """A digest of all that a machine of this pool is to be. What differs between controllers is left out."""
        if pool.name not in self._digests:
            size = (pool.cpus, pool.memory, pool.disk, pool.disks)
            marks = (pool.labels, pool.annotations, pool.taints, pool.role)
            applied = [self.digest_of(phase, pool) for phase in Phase]
            system = (pool.image, pool.image_checksum, pool.cloud_init, pool.user_data, without_files(pool.settings))
            software = (
                pool.kubernetes_version,
                pool.bootstrap,
                pool.hooks,
                pool.selinux,
                pool.skip_phases,
                pool.ssh.authorized_keys,
                without_files(pool.packages),
            )
            item = self.setup_items.get(pool.name)
            setup = item and (item.startup, item.upgrade, item.shutdown, pool.scripts and pool.scripts.variables)
            self._digests[pool.name] = digest((pool.backend, size, marks, applied, system, software, setup))
        return self._digests[pool.name]

    def stale_phases(self, node: Node, pool: PoolSpec, world: World) -> list[Phase]:
        """What of its way to the API and to other pods must be applied again on a complete node."""
        if node.record is None or pool.bootstrap is Bootstrap.CLOUD_INIT:
            return []
        stale = []
        for phase in self.phases(pool, world.facts):
            if phase is Phase.ENDPOINT:
                done = pool.is_control_plane or list(node.record.endpoints) == list(world.api_addresses)
                done = done or not world.api_addresses
            else:
                done = phase is not Phase.NETWORK or self.cluster.network.cni != "builtin"
                done = done or node.record.condition(phase).is_done(self.digest_of(phase, pool))
            if not done and phase not in pool.skip_phases:
                stale.append(phase)
        return stale

    def policies(self, world: World) -> str:
        """What becomes of a NetworkPolicy. Empty leaves it as it is, as a cluster keeps the default it began with."""
        cluster, record = self.cluster, world.facts.record
        if cluster.join or cluster.network.cni != "builtin":
            return ""
        if cluster.network.policies or (record and "policies" not in record):
            return cluster.network.policies
        mirrored = cluster.proxy or {"registry.k8s.io", "_default"} & cluster.registries.keys()
        offline = any(pool.makes_nodes and pool.name in world.offline for pool in cluster.pools) and not mirrored
        return "refuse" if offline and record.get("policies") != "enforce" else "enforce"

    def stale_uploads(self, facts: ClusterFacts) -> set[str]:
        """The keys of the cluster's record whose settings kubeadm must upload again."""
        record, wanted = facts.record, self.cluster_record()
        if UPLOADING in record:
            return {
                "configuration",
                *(key for key in ADD_ONS if key in record[UPLOADING] or record.get(key) != wanted[key]),
            }
        stale = {"configuration"} if record.get("configuration") != wanted["configuration"] else set()
        # A record of the first release has only the digest of all, and that release never applied CoreDNS again.
        assumed = {"dns": digest((None, None, {}))} if stale else wanted
        stale |= {key for key in ADD_ONS if record.get(key, assumed.get(key)) != wanted[key]}
        return stale | {
            key for key in ("api_endpoint", "kube_vip") if facts.stable_name and record.get(key, "") != wanted[key]
        }

    def add_ons(self, uploads: Collection[str]) -> list[str]:
        """Those of kubeadm's that these uploads apply again, unless the cluster goes without them."""
        kubeadm = self.cluster.kubeadm
        skipped = {*(kubeadm.init_configuration.get("skipPhases") or ())}
        skipped |= set() if self.cluster.network.kube_proxy else {"addon/kube-proxy"}
        skipped |= {"addon/coredns"} if (kubeadm.cluster_configuration.get("dns") or {}).get("disabled") else set()
        return [name for key, name in ADD_ONS.items() if key in uploads and not {"addon", f"addon/{name}"} & skipped]

    def cluster_record(self) -> dict[str, str]:
        """What our ConfigMap should hold, apart from the version."""
        cluster, kubeadm = self.cluster, self.cluster.kubeadm
        shared = (kubeadm.cluster_configuration, kubeadm.kubelet_configuration, kubeadm.kube_proxy_configuration)
        repository = kubeadm.cluster_configuration.get("imageRepository")
        patches = (patch for pool in cluster.control_plane_pools for patch in pool.kubeadm.patches.items())
        dns_patches = {name: patch for name, patch in patches if name.startswith("coredns")}
        return {
            "name": cluster.name,
            "cni": cluster.network.cni,
            "kube_proxy": str(cluster.network.kube_proxy).lower(),
            "api_endpoint": cluster.api_endpoint,
            "kube_vip": cluster.kube_vip.address if cluster.kube_vip else "",
            "configuration": digest((*shared, *filter(None, [cluster.certificates.validity]))),
            "kube_proxy_configuration": digest((kubeadm.kube_proxy_configuration, repository)),
            "dns": digest((kubeadm.cluster_configuration.get("dns"), repository, dns_patches)),
            "init_configuration": digest(kubeadm.init_configuration),
            "manifests": digest(self.manifests),
        }
