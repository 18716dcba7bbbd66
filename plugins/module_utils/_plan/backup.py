"""The goals of backup and defragment, and the safety copy that other goals take first."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import Refused
from .._model.backup import Backup
from .._model.declaration import Declaration
from .._model.naming import some
from .._model.quorum import NO_SPACE, Member, MemberStatus
from .._model.values import MIB
from .._model.world import World
from .chain import CLUSTER, Chain, Subject
from .operation import Gate, Kind, Lock, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences

LEAST_SHARE_FREED = 0.1


def back_up(declared: Declaration, world: World, backup: Backup) -> Plan:
    _require_etcd(declared, world)
    if alarms := _alarms(world):
        hint = "Run defragment." if alarms == [NO_SPACE] else "Mend that first."
        raise Refused(
            f"etcd has the alarm {some(alarms)}, so its snapshot shall not take the place of a good one.", hint=hint
        )
    sequences = Sequences(declared, world)
    operation = sequences.chain(Stage.MEND).add(Kind.BACK_UP, to=backup.to, keep=backup.keep, before="")
    reason = f"to {backup.to}{', NOT encrypted' * backup.plain}; the newest {backup.keep} stay"
    return sequences.plan([Step(Action.BACK_UP, "", "", reason, [operation])])


def safety_copy(sequences: Sequences, chain: Chain, before: str, subject: Subject = CLUSTER) -> list[Step]:
    if not (backup := sequences.cluster.backup):
        return []
    chain.add(Kind.BACK_UP, subject, to=backup.to, before=before)
    reason = f"a safety copy before the {before}, to {backup.to}"
    return [Step(Action.BACK_UP, subject.machine, subject.pool, reason, chain.take())]


def before_upgrade(sequences: Sequences, steps: Sequence[Step]) -> list[Step]:
    """Only while no control plane has the new version, so that a run which goes on takes no second one."""
    kinds = {operation.kind for step in steps for operation in step.operations}
    is_due = sequences.world.facts.version not in (None, sequences.cluster.kubernetes_version)
    if not (is_due and kinds & {Kind.UPGRADE_COMPONENTS, Kind.ANNOUNCE_VERSION}):
        return []
    return safety_copy(sequences, sequences.chain(Stage.COMPONENTS, rank=-1), "upgrade")


def defragment(declared: Declaration, world: World) -> Plan:
    """Under a space alarm etcd takes no write, not even the Lease's, and no member counts as healthy."""
    _require_etcd(declared, world)
    members, full = world.members or (), NO_SPACE in _alarms(world)
    if silent := [member.label for member in members if member.id not in world.etcd or not (full or member.serves)]:
        raise Refused(f"Each member pauses in turn, and {some(silent)} is not well.", hint="Run remediate.")
    sequences, steps = Sequences(declared, world), []
    chain = sequences.chain(Stage.MEND, lock=Lock.MACHINE if full else Lock.LEASE)
    if full:
        chain.add(Kind.COMPACT)
        steps.append(
            Step(Action.DEFRAGMENT, "", "", "etcd is full: it drops the objects' earlier versions", chain.take())
        )
    for member in sorted(members, key=lambda member: member.leader):
        if full or _is_worth_it(world.etcd[member.id]):
            chain.add(
                Kind.DEFRAGMENT, Subject(member.label), gate=Gate.NONE if full else Gate.DISTURB, member=member.id
            )
            reason = "; ".join([_gain(member, world.etcd[member.id]), *sequences.api_outage(etcd=True, server=False)])
            steps.append(Step(Action.DEFRAGMENT, member.label, "", reason, chain.take()))
    if full:
        chain.add(Kind.DISARM)
        steps.append(Step(Action.DEFRAGMENT, "", "", f"clears the alarm {NO_SPACE}", chain.take()))
    return sequences.plan(steps)


def _require_etcd(declared: Declaration, world: World) -> None:
    world.require_cluster(declared.cluster.name)
    if world.members is None:
        raise Refused(world.unlisted.get("etcd", "etcd cannot be read."))


def _alarms(world: World) -> list[str]:
    return sorted({kind for status in world.etcd.values() for _, kind in status.alarms})


def _is_worth_it(status: MemberStatus) -> bool:
    return status.size - status.in_use >= max(MIB, status.size * LEAST_SHARE_FREED)


def _gain(member: Member, status: MemberStatus) -> str:
    return f"{'the leader; ' * member.leader}{status.in_use / MIB:.0f} of its {status.size / MIB:.0f} MiB are in use"
