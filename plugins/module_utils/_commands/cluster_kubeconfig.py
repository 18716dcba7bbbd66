"""cluster_kubeconfig: a kubeconfig that works from the controller."""

from __future__ import annotations

import base64
import dataclasses
import socket
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput, MachinistError, Refused
from .._folders import write_private
from .._host.api_servers import API_PORT
from .._host.ssh.openssh import tunnel_user
from .._kube.client import segment
from .._kube.kubeconfig_file import EXTENSION, Kubeconfig, parse_ours, read_ours, source_of
from .._model.machine import CLUSTER_LABEL
from .._model.world import STABLE_NAME_SUFFIX, ApiState, World
from .._observe import fresh
from .._observe.api import ControlPlane
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import has_api, observe_awake
from .._plan.plan import Action, Plan, Step

RENEW_SECONDS = 30 * 86400
ANSWER_SECONDS = 5


def cluster_kubeconfig(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with ClusterSession(call, clients) as session:
        cluster, secret = session.cluster, call.params.get("secret")
        path = call.params.get("path") or ("" if secret else cluster.kubeconfig)
        if cluster.join or not cluster.has_nodes:
            raise InvalidInput("cluster", "declares no cluster of our own, so there is no kubeconfig to fetch.")
        if not (path or secret):
            raise InvalidInput("path", "is needed.", hint="Or give secret, or kubeconfig in the declaration.")
        if not has_api(session):
            if call.check_mode:
                return ModuleResult(True, {"path": path or None, "server": None})
            if observe_awake(session).api is not ApiState.UP:
                raise Refused(f"There is no cluster {cluster.name} yet.", hint="Run provision.")
        changes, server = {}, None
        if path:
            changes[path], server = _to_file(session, Path(path).absolute())
        if secret:
            changes[f"Secret {secret['namespace']}/{secret['name']}"] = _to_secret(session, secret)
        written = [where for where, changed in changes.items() if changed]
        diff = {"prepared": "".join(f"write {where}\n" for where in written)} if written else None
        return ModuleResult(
            bool(written), {"path": str(Path(path).absolute()) if path else None, "server": server}, diff
        )


def kubeconfig_is_current(session: ClusterSession, world: World, plan: Plan) -> bool:
    """Also refuses, before anything changes, a file that provision could not write in the end."""
    if not session.cluster.kubeconfig or world.api is ApiState.UNUSED:
        return True
    present = read_ours(Path(session.cluster.kubeconfig), session.api.ca)
    return (
        present is not None and not _moves_api(session, plan.steps) and _works(session, world.machines.keys(), present)
    )


def may_outdate_kubeconfig(session: ClusterSession, steps: Sequence[Step]) -> bool:
    return bool(session.cluster.kubeconfig) and not session.check_mode and _moves_api(session, steps)


def _moves_api(session: ClusterSession, steps: Sequence[Step]) -> bool:
    workers = {pool.name for pool in session.cluster.pools if not pool.is_control_plane}
    quiet = (Action.LABEL, Action.CONFIGURE, Action.TIDY)
    return any(step.pool and step.pool not in workers and step.action not in quiet for step in steps)


def write_declared_kubeconfig(session: ClusterSession) -> bool:
    """After a run, which may have changed the control planes."""
    return has_api(session) and _to_file(session, Path(session.cluster.kubeconfig).absolute())[0]


def _to_file(session: ClusterSession, path: Path) -> tuple[bool, str]:
    present = read_ours(path, session.api.ca)
    document = present if present and _works(session, session.api.control_plane_names, present) else _reachable(session)
    changed = document is not present or bool(path.stat().st_mode & 0o077)
    if changed and not session.check_mode:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, yaml.safe_dump(document))
        except OSError as error:
            raise InvalidInput("kubeconfig", f"{path} cannot be written: {error.strerror}.") from error
    return changed, document["clusters"][0]["cluster"]["server"]


def _to_secret(session: ClusterSession, secret: Mapping[str, Any]) -> bool:
    """For use from another cluster, so with an address that needs neither SSH nor the controller's loopback."""
    client = session.api.client_for(secret["kubeconfig"], "secret.kubeconfig", secret["context"])
    collection = f"/api/v1/namespaces/{segment(secret['namespace'])}/secrets"
    path, key = f"{collection}/{segment(secret['name'])}", secret["key"]
    stored = ((client.get(path) or {}).get("data") or {}).get(key)
    control_plane = session.api.control_plane
    document = control_plane.admin
    if document["clusters"][0]["cluster"]["server"].rpartition(":")[0].endswith(STABLE_NAME_SUFFIX):
        node = fresh.node(session, control_plane.found.name)
        document = control_plane.kubeconfig(
            f"{node.address if node else control_plane.found.machine.internal_ip}:{API_PORT}"
        )
    document = _from(document, control_plane)
    if stored:
        present = parse_ours(base64.b64decode(stored), session.api.ca, f"Secret {secret['name']}")
        if present["clusters"] == document["clusters"] and _lasts(session, present):
            return False
    if not session.check_mode:
        metadata = {"name": secret["name"], "labels": {CLUSTER_LABEL: session.cluster.name}}
        data = {key: base64.b64encode(yaml.safe_dump(document).encode()).decode()}
        client.apply(path, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    return True


def _reachable(session: ClusterSession) -> Kubeconfig:
    control_plane, cluster = session.api.control_plane, session.cluster
    found = control_plane.found
    shared = [
        address
        for address in (cluster.api_endpoint, cluster.kube_vip and f"{cluster.kube_vip.address}:6443")
        if address
    ]
    own = list(session.fleet.backend(found.spec.pool).api_addresses(found.machine))
    # Local machines have a network of their own, which the controller is not on.
    for address in [*own, *shared] if own and own[0].startswith("127.") else [*shared, *own]:
        document = control_plane.kubeconfig(address)
        if _answers(session, document):
            return _from(document, control_plane)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    document = control_plane.kubeconfig(f"127.0.0.1:{port}")
    user = document["users"][0]["user"]
    certificate, key = (base64.b64decode(user[f"client-{part}-data"]).decode() for part in ("certificate", "key"))
    login = dataclasses.replace(session.logins.login(found), host_key=control_plane.shell.host_key)
    document["users"][0]["user"] = tunnel_user(login, port, certificate, key, remote_port=API_PORT)
    return _from(document, control_plane)


def _from(document: Kubeconfig, control_plane: ControlPlane) -> Kubeconfig:
    expires = _expiry(control_plane)
    source = {
        "format": 1,
        "machine": control_plane.found.name,
        "uid": control_plane.found.machine.uid,
        "expires": expires,
    }
    return {**document, "extensions": [{"name": EXTENSION, "extension": source}]}


def _expiry(control_plane: ControlPlane) -> int:
    from cryptography import x509

    certificate = base64.b64decode(control_plane.admin["users"][0]["user"]["client-certificate-data"])
    return int(x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp())


def _lasts(session: ClusterSession, document: Kubeconfig) -> bool:
    """Its end is far, or no nearer than that of the one that we would write."""
    expires: int = source_of(document).get("expires", 0)
    return expires - time.time() > RENEW_SECONDS or expires >= _expiry(session.api.control_plane)


def _works(session: ClusterSession, machines: Collection[str], document: Kubeconfig) -> bool:
    """One that opens a tunnel is not tried, as that would leave a process behind."""
    tunnelled = any("exec" in entry.get("user", {}) for entry in document.get("users") or ())
    return _lasts(session, document) and (
        source_of(document).get("machine") in machines if tunnelled else _answers(session, document)
    )


def _answers(session: ClusterSession, document: Kubeconfig) -> bool:
    try:
        session.api.client_for(document).request("GET", "/api", timeout=ANSWER_SECONDS * session.fleet.slowness**2)
    except MachinistError:
        return False
    return True
