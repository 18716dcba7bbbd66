"""What can never change in a cluster, and which versions may follow which."""

from __future__ import annotations

from collections.abc import Collection

from .._base.errors import InvalidInput
from .containerd import can_upgrade_containerd, needs_newer_containerd
from .declaration import Declaration
from .encryption import CHANGE, FLAG, has_own_provider, recorded_resources
from .pod_networks import MOVING, has_begun_to_move, is_on_builtin
from .ranges import as_built
from .rules import MAX_KUBELET_LAG
from .spec import Bootstrap, ClusterSpec, PoolSpec
from .world import World

_NEW_POOL = "Put it back; to move, add a pool of another name and then drop this one."
_NEW_CLUSTER = "Put it back, or tear the cluster down."


def check_unchangeable(declared: Declaration, world: World, forget: Collection[str] = ()) -> None:
    cluster = as_built(declared.cluster, world.facts)
    pools = {pool.name: pool for pool in cluster.pools}
    for found in world.machines.values():
        marks = found.machine.marks
        if marks and found.spec.host and marks.pool != found.spec.pool.name:
            problem = f"{found.name} belongs to pool {marks.pool}."
            raise InvalidInput(
                f"{found.spec.pool.path}.hosts", problem, hint="Remove it in one run, add it in the next."
            )
        if marks and (pool := pools.get(marks.pool)):
            _same(f"{pool.path}.role", marks.role, pool.role, _NEW_POOL)
            _same(f"{pool.path}.backend", found.spec.pool.backend, pool.backend, _NEW_POOL)
    # A kubelet can write its record, so that counts only where the whole pool agrees and no machine says otherwise.
    settled = {found.spec.pool.name for found in world.machines.values() if found.machine.marks}
    records = [(node, node.record) for node in world.nodes.values() if node.record and node.name not in forget]
    settled |= {
        node.pool for node, record in records if (record.backend, record.location) == world.places.get(node.pool)
    }
    for node, record in records:
        if pool := pools.get(node.pool):
            if pool.name not in settled:
                hint = f"{_NEW_POOL} If Node {node.name} is wrong, add it to machinist_forget."
                _same(f"{pool.path}.backend", record.backend[:200], pool.backend, hint)
                _same(f"{pool.path}.{pool.backend}", record.location[:200], world.places[pool.name][1], hint)
            if node.name in world.machines and not pool.makes_nodes:
                raise InvalidInput(f"{pool.path}.bootstrap", f"is none, but {node.name} is a node.", hint=_NEW_POOL)
    if cluster.join or any(pool.bootstrap is Bootstrap.SCRIPTS for pool in cluster.control_plane_pools):
        return
    facts = world.facts
    for name in ("pod_cidr", "service_cidr", "dns_domain"):
        _same(f"network.{name}", getattr(facts, name) or None, str(getattr(cluster.network, name)), _NEW_CLUSTER)
    if cluster.api_endpoint and not facts.stable_name:
        _same("api_endpoint", facts.endpoint or None, cluster.api_endpoint, _NEW_CLUSTER)
    elif cluster.api_endpoint and cluster.api_endpoint.rpartition(":")[2] != (
        port := facts.endpoint.rpartition(":")[2]
    ):
        problem = f"must have the port {port}, as nodes go on calling the API {facts.endpoint}."
        raise InvalidInput("api_endpoint", problem, hint="Let the load balancer listen there.")
    if has_own_provider(cluster) and (recorded_resources(facts) or CHANGE in facts.record):
        hint = "First run provision without it, and with encryption.enabled: false."
        raise InvalidInput("kubeadm", f"has an {FLAG}, which could not read what our key has encrypted.", hint=hint)
    wanted = declared.cluster_record()
    _same("name", facts.record.get("name"), cluster.name, _NEW_CLUSTER)
    if not facts.stable_name or facts.record.get("front", "") == (facts.record.get("kube_vip") or None):
        _same("kube_vip.address", facts.record.get("kube_vip"), wanted["kube_vip"], _NEW_CLUSTER)
    _same("network.kube_proxy", facts.record.get("kube_proxy"), wanted["kube_proxy"], _NEW_CLUSTER)
    check_pod_network(cluster.network.cni, world)


def check_pod_network(wants: str, world: World) -> None:
    """It is never swapped, but for the built-in one. That move can be given up until a node has made it."""
    has, nodes = world.facts.record.get("cni"), world.nodes.values()
    if MOVING in world.facts.record:
        may_change = wants == "builtin" and all(is_on_builtin(n) and not has_begun_to_move(n) for n in nodes)
    else:
        is_first = has == "none" and (wants == "manifests" or not any(node.ready for node in nodes))
        may_change = has == "builtin" or wants == "none" or (is_first and wants != "builtin")
    if not may_change:
        _same("network.cni", has, wants, "A pod network is never swapped. Put it back, or tear the cluster down.")


def _same(field: str, has: object, wants: object, hint: str) -> None:
    if has is not None and has != wants:
        raise InvalidInput(field, f"cannot change from {has or 'nothing'} to {wants or 'nothing'}.", hint=hint)


def check_versions(cluster: ClusterSpec, world: World) -> None:
    current = world.facts.version
    target = current if cluster.join else cluster.kubernetes_version
    if target is None or current is None:
        return
    servers = [node.version for node in world.control_plane_nodes if node.version] or [current]
    if not cluster.join:
        newest, oldest = max(current, *servers), min(current, *servers)
        if target < newest:
            raise InvalidInput("kubernetes_version", f"{target} is a downgrade from {newest}.", hint="Put it back.")
        if target.minor > oldest.minor + 1:
            hint = f"Finish the upgrade to a version of 1.{oldest.minor + 1} first."
            raise InvalidInput("kubernetes_version", f"{target} skips a minor after {oldest}.", hint=hint)
    ceiling = min(servers) if cluster.join else target
    for pool in cluster.pools:
        version = pool.kubernetes_version
        if version and pool.makes_nodes and not ceiling.minor >= version.minor >= target.minor - MAX_KUBELET_LAG:
            problem = (
                f"{version} must be of the control plane's minor, 1.{ceiling.minor}, or up to {MAX_KUBELET_LAG} older."
            )
            raise InvalidInput(f"{pool.path}.kubernetes_version", problem)
    for node in world.nodes.values():
        pool_of_node = cluster.pool(node.pool)
        if not (node.version and pool_of_node and pool_of_node.kubernetes_version):
            continue
        field, version = f"{pool_of_node.path}.kubernetes_version", pool_of_node.kubernetes_version
        if version < node.version:
            raise InvalidInput(field, f"{version} is a downgrade from {node.version} on {node.name}.")
        replaced = pool_of_node.rollout.strategy == "replace" or pool_of_node.bootstrap is Bootstrap.CLOUD_INIT
        if needs_newer_containerd(node, version) and not (replaced or can_upgrade_containerd(pool_of_node)):
            problem = f"{version} does not run on containerd {node.containerd}, which {node.name} has."
            raise InvalidInput(field, problem, hint="Set packages.containerd: docker, or install containerd 2 there.")
        if target != current and target.minor - node.version.minor > MAX_KUBELET_LAG:
            hint = f"Upgrade pool {node.pool} to the cluster's {current} first."
            raise InvalidInput(
                "kubernetes_version", f"{target} is too far ahead of {node.name}'s {node.version}.", hint=hint
            )


def too_new(pool: PoolSpec, world: World) -> str:
    """Why a machine of this pool cannot join yet; empty if it can."""
    version = pool.kubernetes_version
    servers = [world.facts.version]
    if not pool.is_control_plane:
        servers += [node.version for node in world.control_plane_nodes]
    oldest = min(filter(None, servers), default=None)
    if version and oldest and version.minor > oldest.minor:
        return f"A kubelet of {version} cannot join a control plane of {oldest}. Run upgrade first."
    return ""
