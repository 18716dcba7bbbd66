"""Changing what is encrypted, or the key: the goal of rotate_encryption_key, and the part of it that converge takes."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.encryption import CHANGE, Turn, recorded_resources, wanted_resources
from .._model.naming import some
from .._model.settings import Change
from .._model.world import World
from .backup import safety_copy
from .chain import Subject
from .operation import Gate, Kind, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences


def rotate(declared: Declaration, world: World) -> Plan:
    """A new key even after one that was cut off, as nobody can tell why another is wanted."""
    world.require_cluster(declared.cluster.name)
    if not (resources := recorded_resources(world.facts)):
        raise Refused("This cluster has no key of ours.", hint="Set encryption.enabled: true, and run provision.")
    sequences, nodes = Sequences(declared, world), world.control_plane_nodes
    servers = {name: found.spec.pool.name for name, found in world.machines.items() if found.spec.pool.is_control_plane}
    whole = {node.name for node in nodes if node.alive and node.complete and not sequences.is_dead_member(node.name)}
    if unfit := sorted({*servers, *(node.name for node in nodes)} - (whole & servers.keys())):
        raise Refused(f"Every control plane needs the new key, and {some(unfit)} is not well.", hint="Run remediate.")
    copy = safety_copy(sequences, sequences.chain(Stage.MEND), "rotation")
    return sequences.plan([*copy, _step(sequences, servers, resources, "a new key", [], rotates=True)])


def due_encryption(sequences: Sequences, steps: Sequence[Step]) -> list[Step]:
    """It comes last, on the control planes that `steps` leave."""
    cluster, world, facts = sequences.cluster, sequences.world, sequences.world.facts
    if not (sequences.has_api and cluster.control_plane_pools):
        return []
    # Without its record, the cluster has only just been started.
    now = recorded_resources(facts) if facts.record else wanted_resources(cluster, ["secrets"]) * facts.encrypts
    wanted = wanted_resources(cluster, now)
    if wanted == now and CHANGE not in facts.record and (facts.record or facts.encrypts == bool(wanted)):
        return []
    operations = [operation for step in steps for operation in step.operations]
    pools, gone = (
        {pool.name for pool in cluster.control_plane_pools},
        {op.machine for op in operations if op.kind is Kind.DELETE_NODE},
    )
    servers = {node.name: node.pool for node in world.control_plane_nodes if node.name not in gone}
    servers |= {op.machine: op.pool for op in operations if op.kind is Kind.FINISH_JOIN and op.pool in pools}
    changes = [Change("encryption", ", ".join(now) or "off", ", ".join(wanted) or "off")] * (now != wanted)
    reason = str(changes[0]) if changes else "an earlier run did not finish its change of encryption"
    return [_step(sequences, servers, wanted, reason, changes, rotates=False)]


def _step(
    sequences: Sequences,
    servers: dict[str, str],
    resources: list[str],
    reason: str,
    changes: list[Change],
    *,
    rotates: bool,
) -> Step:
    chain, restarts = sequences.chain(Stage.END, rank=1), not sequences.world.facts.encrypts
    chain.add(Kind.CHOOSE_KEY, others=sorted(servers), resources=resources, rotates=rotates)
    for turn in Turn:
        if turn is Turn.DROP:
            chain.add(Kind.REWRITE, resources=resources)
        for name, pool in sorted(servers.items()):
            chain.add(Kind.LOAD_KEYS, Subject(name, pool), gate=Gate.DISTURB, turn=str(turn), resources=resources)
        if turn is Turn.READ:
            chain.add(Kind.ANNOUNCE_ENCRYPTION)
    chain.add(Kind.END_ENCRYPTION)
    words = [reason, "each API server restarts once" if restarts else "the API servers read it without a restart"]
    words += [*sequences.api_outage(etcd=False, server=restarts), "every such object is written again"]
    return Step(Action.ENCRYPT, "", "", "; ".join(words), chain.take(), changes)
