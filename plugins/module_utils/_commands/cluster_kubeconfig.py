"""cluster_kubeconfig: a kubeconfig that works from the controller."""

from __future__ import annotations

import base64
import dataclasses
import socket
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError, Refused
from .._host.ssh.openssh import tunnel_credential, tunnel_user
from .._kube.client import KubeClient, segment
from .._kube.kubeconfig_file import Access, Entries, Kubeconfig, credential_file, write_ours
from .._model.machine import CLUSTER_LABEL
from .._model.values import API_PORT, with_api_port
from .._model.world import STABLE_NAME_SUFFIX, ApiState, World
from .._observe import fresh
from .._observe.api import ControlPlane
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import has_api, observe_awake
from .._plan.plan import Action, Plan, Step

ANSWER_SECONDS = 5


def cluster_kubeconfig(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with ClusterSession(call, clients) as session:
        cluster, secret = session.cluster, call.params.get("secret")
        path = call.params.get("path") or ("" if secret else cluster.kubeconfig)
        if cluster.join or not cluster.has_nodes:
            raise InvalidInput("cluster", "declares no cluster of our own, so there is no kubeconfig to fetch.")
        if not (path or secret):
            raise InvalidInput("path", "is needed.", hint="Or give secret, or kubeconfig in the declaration.")
        client = (
            session.api.client_for(secret["kubeconfig"], "secret.kubeconfig", secret["context"]) if secret else None
        )
        if not has_api(session):
            if call.check_mode:
                return ModuleResult(True, {"path": path or None, "server": None, "secret": None})
            if observe_awake(session).api is not ApiState.UP:
                raise Refused(f"There is no cluster {cluster.name} yet.", hint="Run provision.")
        changes, warnings = dict[str, bool](), list[str]()
        results: dict[str, Any] = {"path": None, "server": None, "secret": None}
        if path:
            results["path"] = str(Path(path).absolute())
            changes[path], results["server"] = _to_file(session, Path(path).absolute(), warnings)
        if secret and client:
            results["secret"] = {"server": client.endpoint.url, **{key: secret[key] for key in ("namespace", "name")}}
            where = "Secret {namespace}/{name} at {server}".format(**results["secret"])
            changes[where] = _to_secret(session, client, secret)
        written = [where for where, changed in changes.items() if changed]
        diff = {"prepared": "".join(f"write {where}\n" for where in written)} if written else None
        return ModuleResult(bool(written), results, diff, warnings)


def kubeconfig_is_current(session: ClusterSession, world: World, plan: Plan) -> bool:
    """Also refuses, before anything changes, a file that provision could not write in the end."""
    if not session.cluster.kubeconfig or world.api is ApiState.UNUSED:
        return True
    path = Path(session.cluster.kubeconfig).absolute()
    present = Entries.read(path, session.cluster.name).ours_for(session.api.ca)
    return bool(present and not _moves_api(session, plan.steps) and _works(session, world.machines, present, path))


def may_outdate_kubeconfig(session: ClusterSession, steps: Sequence[Step]) -> bool:
    return bool(session.cluster.kubeconfig) and not session.check_mode and _moves_api(session, steps)


def _moves_api(session: ClusterSession, steps: Sequence[Step]) -> bool:
    workers = {pool.name for pool in session.cluster.pools if not pool.is_control_plane}
    quiet = (Action.LABEL, Action.CONFIGURE, Action.APPROVE, Action.TIDY)
    return any(step.pool and step.pool not in workers and step.action not in quiet for step in steps)


def write_declared_kubeconfig(session: ClusterSession, warnings: list[str]) -> bool:
    """After a run, which may have changed the control planes."""
    return has_api(session) and _to_file(session, Path(session.cluster.kubeconfig).absolute(), warnings)[0]


def _to_file(session: ClusterSession, path: Path, warnings: list[str]) -> tuple[bool, str]:
    name, credential = session.cluster.name, ""
    access = present = Entries.read(path, name).ours_for(session.api.ca)
    if not (access and _works(session, session.api.control_plane_names, access, path)):
        access, credential = _reachable(session, credential_file(path, name))
    changed = access is not present or bool(path.stat().st_mode & 0o077)
    if changed and not session.check_mode:
        context = write_ours(path, name, access, credential).other_context()
        if context and present is None:
            warnings.append(f"{path} has another current context, which stays. That of {name} is {context}.")
    return changed, access.cluster["server"]


def _to_secret(session: ClusterSession, client: KubeClient, secret: Mapping[str, Any]) -> bool:
    """For use from another cluster, so with an address that needs neither SSH nor the controller's loopback."""
    path = f"/api/v1/namespaces/{segment(secret['namespace'])}/secrets/{segment(secret['name'])}"
    name, key, control_plane = session.cluster.name, secret["key"], session.api.control_plane
    stored = ((client.get(path) or {}).get("data") or {}).get(key, "")
    document = control_plane.admin
    if document["clusters"][0]["cluster"]["server"].rpartition(":")[0].endswith(STABLE_NAME_SUFFIX):
        node = fresh.node(session, control_plane.found.name)
        address = node.address if node else control_plane.found.machine.internal_ip
        document = control_plane.kubeconfig(with_api_port(address))
    access = _from(document, control_plane)
    entries = Entries.parse(base64.b64decode(stored), name, f"Secret {secret['name']}")
    present = entries.ours_for(session.api.ca)
    if stored and present is None:
        raise InvalidInput("secret.key", f"{key} holds a kubeconfig that is not ours.", hint="Name another.")
    if present and present.cluster == access.cluster and _lasts(session, present):
        return False
    if not session.check_mode:
        metadata = {"name": secret["name"], "labels": {CLUSTER_LABEL: name}}
        data = {key: base64.b64encode(yaml.safe_dump(entries.with_ours(access)).encode()).decode()}
        client.apply(path, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    return True


def _reachable(session: ClusterSession, beside: Path) -> tuple[Access, str]:
    """With what the file `beside` must hold, if it needs a tunnel."""
    control_plane, shared = session.api.control_plane, session.cluster.front_endpoints
    found = control_plane.found
    own = list(session.fleet.backend(found.spec.pool).api_addresses(found.machine))
    # Local machines have a network of their own, which the controller is not on.
    for address in [*own, *shared] if own and own[0].startswith("127.") else [*shared, *own]:
        if _answers(session, access := _from(control_plane.kubeconfig(address), control_plane)):
            return access, ""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    access = _from(control_plane.kubeconfig(f"127.0.0.1:{port}"), control_plane)
    pair = (base64.b64decode(access.user[f"client-{part}-data"]).decode() for part in ("certificate", "key"))
    login = dataclasses.replace(session.logins.login(found), host_key=control_plane.shell.host_key)
    user = tunnel_user(login, port, beside, remote_port=API_PORT, from_jump=not control_plane.shell.forwards)
    return dataclasses.replace(access, user=user), tunnel_credential(*pair)


def _from(document: Kubeconfig, control_plane: ControlPlane) -> Access:
    found = control_plane.found
    return Access.of(document, machine=found.name, uid=found.machine.uid, expires=_expiry(control_plane))


def _expiry(control_plane: ControlPlane) -> int:
    from cryptography import x509

    certificate = base64.b64decode(control_plane.admin["users"][0]["user"]["client-certificate-data"])
    return int(x509.load_pem_x509_certificate(certificate).not_valid_after_utc.timestamp())


def _lasts(session: ClusterSession, access: Access) -> bool:
    """Its end is no nearer than that of the one that we would write."""
    expires: int = access.source.get("expires", 0)
    return expires >= _expiry(session.api.control_plane)


def _works(session: ClusterSession, machines: Collection[str], access: Access, path: Path) -> bool:
    """One that opens a tunnel is not tried, as that would leave a process behind."""
    if not _lasts(session, access):
        return False
    if "exec" not in access.user:
        return _answers(session, access)
    beside = credential_file(path, session.cluster.name)
    named = [variable["value"] for variable in access.user["exec"].get("env") or ()]
    return access.source.get("machine") in machines and named == [str(beside)] and beside.exists()


def _answers(session: ClusterSession, access: Access) -> bool:
    try:
        client = session.api.client_for(access.alone(session.cluster.name))
        client.request("GET", "/api", timeout=ANSWER_SECONDS * session.fleet.slowness**2)
    except MachinistError:
        return False
    return True
