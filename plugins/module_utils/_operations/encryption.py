"""Operations on the encryption of objects in etcd. No key goes while etcd holds anything under it."""

from __future__ import annotations

from functools import partial

from .._base.errors import MachinistError, Refused, Stale
from .._base.waiting import side_by_side
from .._host.encryption import keys_script, new_key, new_secret, read_keys
from .._host.transaction import transaction
from .._kube import cluster as kube_cluster
from .._kube.client import PARALLEL_REQUESTS, ApiError, KubeClient, segment
from .._model.encryption import CHANGE, PLAIN, RESOURCES, Keys, Turn, etcd_prefix
from .._model.naming import some
from .._model.phases import Reason
from .._observe import fresh
from .._plan.operation import Kind, Operation
from .._run.context import RunContext
from .._run.handler import Handler, Verdict
from .phase_scripts import once
from .records import drop_from_cluster_record, publish, write_cluster_record
from .visit import visit

ROUNDS = 3


def choose_key(context: RunContext, operation: Operation) -> None:
    """It gathers the keys of all control planes. The record names the new one before any of them has it."""
    session, view, wanted = context.session, context.control_planes(), operation.arguments["resources"]
    names = sorted(node.name for node in view.control_plane_nodes)
    if names != list(operation.others) or {*names} - (view.nodes.keys() & context.machines.keys()):
        raise Stale(f"The control planes are {some(names)}, and not the machines that the plan gives the key to.")
    if len(fresh.members(session)) != len(names):
        raise Stale("etcd has a member that is of no Node, whose API server would not get the key.")
    writers, secrets = dict[str, str](), dict[str, str]()
    for name in names:
        found = context.machines[name]
        _, shell = session.logins.reach(found, view.nodes[name])
        try:
            keys = read_keys(shell, name)
        finally:
            shell.close()
        if any(secrets.get(key, secret) != secret for key, secret in keys.secrets.items()):
            raise Refused(f"{name} has another key of the same name than the control planes before it.")
        writers, secrets = {**writers, **keys.writers}, {**secrets, **keys.secrets}
    begun, in_use = view.facts.record.get(CHANGE, PLAIN), sorted({*writers.values()} - {PLAIN})
    if not wanted:
        key = PLAIN
    elif operation.arguments["rotates"] or not (begun != PLAIN or in_use):
        key = new_key()
    else:
        key = in_use[-1] if begun == PLAIN else begun
    secrets = secrets if key == PLAIN else {key: new_secret(), **secrets}
    for secret in secrets.values():
        session.progress.hide(secret)
    context.encryption = key, Keys(writers, secrets)
    session.begin(context.cluster.name, "its encryption changes")
    write_cluster_record(context, {**view.facts.record, RESOURCES: " ".join(wanted), CHANGE: key})


def load_keys(context: RunContext, operation: Operation) -> None:
    (key, known), name, arguments = context.encryption, operation.machine, operation.arguments
    with visit(context, operation, Reason.FAILED_UPDATE) as host:
        keys = read_keys(host.shell, name).after(Turn(arguments["turn"]), key, arguments["resources"], known)
        host.run(once(transaction(keys_script(name, keys, context.session.fleet.timeout("ready", host.pool)), {})))


def is_unannounced(context: RunContext, operation: Operation) -> Verdict:
    return Verdict.DONE if context.control_planes().facts.encrypts else Verdict.READY


def announce(context: RunContext, operation: Operation) -> None:
    publish(context)  # Later it would take our flags away again.
    context.session.api.ask("kubeadm's settings", kube_cluster.announce_encryption)


def rewrite(context: RunContext, operation: Operation) -> None:
    """An empty patch stores an object anew, an immutable one too, if it is under another key than the first."""
    session, (key, known), wanted = context.session, context.encryption, operation.arguments["resources"]
    root = etcd_prefix(context.cluster)

    def stored(resource: str) -> list[tuple[str, bytes]]:
        return session.api.ask(
            f"etcd's {resource}", lambda _: list(fresh.etcd(session).beginnings(f"{root}/{resource}/"))
        )

    def touch(client: KubeClient, resource: str, place: str) -> None:
        namespace, _, name = place.partition("/")
        try:
            client.patch(f"/api/v1/namespaces/{segment(namespace)}/{resource}/{segment(name)}", {})
        except ApiError as error:
            if error.status != 404:
                raise

    def write_all(resource: str, places: list[str]) -> None:
        session.begin(context.cluster.name, f"writing {len(places)} {resource} again")
        side_by_side(
            lambda place: session.api.ask(f"{resource} {place}", partial(touch, resource=resource, place=place)),
            places,
            limit=PARALLEL_REQUESTS,
        )

    if not stored("namespaces"):
        raise Refused(f"etcd holds nothing under {root}, so we cannot tell which keys are still needed.")
    for resource in sorted({*known.writers, *wanted}):
        mark = f"k8s:enc:secretbox:v1:{key}:".encode() if resource in wanted else b"k8s\0"
        for rounds_left in reversed(range(ROUNDS + 1)):
            places = [
                place.removeprefix(f"{root}/{resource}/")
                for place, value in stored(resource)
                if not value.startswith(mark)
            ]
            if not places:
                break
            if not rounds_left:
                problem = f"etcd still holds the {resource} {some(places)} in their old form, so the old keys stay."
                raise MachinistError(problem, hint="Run again.")
            write_all(resource, places)


def end(context: RunContext, operation: Operation) -> None:
    drop_from_cluster_record(context, CHANGE)


HANDLERS = {
    Kind.CHOOSE_KEY: Handler(act=choose_key),
    Kind.LOAD_KEYS: Handler(act=load_keys),
    Kind.ANNOUNCE_ENCRYPTION: Handler(check=is_unannounced, act=announce),
    Kind.REWRITE: Handler(act=rewrite),
    Kind.END_ENCRYPTION: Handler(act=end),
}
