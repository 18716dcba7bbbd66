"""The steps of converge that concern no one machine: shared settings, stale etcd members, tokens and the journal."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from .._model.declaration import UPLOADING
from .._model.journal import ARRIVAL, KEEPS_DISK, MACHINE, Work
from .._model.naming import some
from .._model.restoration import RESTORE
from .._model.settings import Change
from . import differences, network_move
from .census import Census
from .chain import Subject
from .draft import described
from .operation import Gate, Kind, Stage
from .plan import Action, Step
from .sequences import Sequences
from .settings import UPLOAD


def of_cluster(sequences: Sequences, borne: Sequence[str], warnings: list[str]) -> list[Step]:
    """`borne` are the operations after which the control planes have their settings."""
    world, declared, record = sequences.world, sequences.declared, sequences.world.facts.record
    steps, operations = [], []
    if world.tokens:
        revoking = [sequences.chain(Stage.END).add(Kind.REVOKE_TOKENS)]
        steps.append(Step(Action.TIDY, "", "", "an earlier run left join tokens", revoking, rollout=True))
    if declared.cluster.join:
        return steps
    if RESTORE in record:
        ending = [sequences.chain(Stage.END, rank=2).add(Kind.END_RESTORE)]
        steps.append(Step(Action.TIDY, "", "", "the restore ends", ending))
    changes = differences.of_cluster(declared, world) if record else []
    uploads = declared.stale_uploads(world.facts) if record else set()
    if changes or uploads or not record:
        chain = sequences.chain(Stage.SETTLE, rank=UPLOAD, after=borne) if uploads else sequences.chain(Stage.SETTLE)
        operations = [sequences.configure_cluster(chain)]
        reason, details = described(changes, "; ".join(_costs_of_upload(sequences, uploads, changed=bool(changes))))
        moves = record.get("cni") == "builtin" != declared.cluster.network.cni
        fields: dict[str, Any] = {"refusal": world.facts.problem, "approval": network_move.APPROVAL * moves}
        steps.append(Step(Action.CONFIGURE_CLUSTER, "", "", reason, operations, changes, details, **fields))
    if world.facts.stable_name and record.get("front", "") != declared.cluster.front:
        # When all control planes that will stand behind it are there. The plan's closing tells the workers.
        chain = sequences.chain(Stage.SHRINK, rank=1, after=[*borne, *(op.id for op in operations)])
        chain.add(Kind.SET_FRONT, host=declared.cluster.front)
        old, new = (front or "the control planes" for front in (record.get("front"), declared.cluster.front))
        change = Change(f"where {world.facts.stable_name} leads", old, new)
        steps.append(Step(Action.CONFIGURE_CLUSTER, "", "", f"{change}; restarts kube-proxy", chain.take(), [change]))
    elif world.facts.stable_name and world.api_addresses and record.get("endpoints") != ",".join(world.api_addresses):
        change = differences.of_addresses(record.get("endpoints", ""), world)
        mapping = [sequences.map_endpoints(sequences.chain(Stage.END))]
        steps.append(Step(Action.CONFIGURE_CLUSTER, "", "", str(change), mapping, [change]))
    if record and record.get("init_configuration") != declared.cluster_record()["init_configuration"]:
        warnings.append("kubeadm.init_configuration changed, but it applies only when a cluster is started.")
    return steps


def _costs_of_upload(sequences: Sequences, uploads: Collection[str], *, changed: bool) -> list[str]:
    record, restarts = sequences.world.facts.record, sequences.declared.add_ons(uploads)
    why = ["its set-up did not finish"] * (not changed and (not record or UPLOADING in record))
    return why + [f"restarts {', '.join(restarts)}"] * bool(restarts)


def stale_members(sequences: Sequences, census: Census, problems: list[str]) -> list[Step]:
    """Those that do not serve, and are of no whole node."""
    world, steps = sequences.world, []
    if world.members is None:
        return []
    names = [name for name in (*world.machines, *world.nodes, *world.other_nodes) if world.is_control_plane(name)]
    # Of two with one address, a Node whose machine is gone and a new machine, the member is the Node's.
    names.sort(key=lambda name: name in world.nodes)
    owners = {member.id: name for name in names if (member := world.member_of(name))}
    untouched = {*census.leaving, *census.orphans, *census.held, *world.other_nodes}
    for member in world.members:
        name = owners.get(member.id, "")
        node = world.nodes.get(name)
        if name in untouched or (name and world.damage(name)):
            continue
        if node and node.joined and not world.is_stale(node):
            problems += [f"The etcd member {name} is unhealthy."] * (node.alive and not member.serves)
        elif not member.serves and not (name in world.machines and _may_serve_again(sequences, name)):
            chain = sequences.chain(Stage.CLEAR, member.id, budgets=[sequences.control_planes])
            subject = sequences.subject(name) if name else Subject(member.label)
            chain.add(Kind.REMOVE_MEMBER, subject, gate=Gate.LEAVE, member=member.id)
            why = "its join did not finish" if name or member.learner or not member.name else "it has no machine"
            steps.append(Step(Action.REMOVE_MEMBER, subject.machine, "", f"etcd member: {why}", chain.take()))
        elif not name:
            problems.append(f"The etcd member {member.label} is healthy but on no machine of ours; it stays.")
    whole = [node.name for node in world.control_plane_nodes if node.complete and node.name not in untouched]
    if absent := [name for name in whole if not world.member_of(name) and not world.is_stale(world.nodes[name])]:
        problems.append(f"No etcd member is on the control planes {some(absent)}. Run remediate.")
    return steps


def _may_serve_again(sequences: Sequences, name: str) -> bool:
    found, member = sequences.world.machines[name], sequences.world.member_of(name)
    return bool(member and not member.learner and (found.joined or found.is_down or not found.machine.confirmed))


def of_journal(sequences: Sequences, census: Census, steps: Sequence[Step]) -> list[Step]:
    """Ends the entries that `steps` have no use for, and notes given hosts that joined before there was a journal."""
    world, journal = sequences.world, sequences.world.journal
    operations = [operation for step in steps for operation in step.operations]
    used = {op.machine for op in operations if op.kind in (Kind.MARK, Kind.BEGIN, Kind.RELEASE)}
    arriving = {op.machine for op in operations if op.kind is Kind.CLOSE and op.arguments["key"] == ARRIVAL}
    kept = {*census.held, *census.orphans}
    tidy = []
    for name in sorted(journal.machines.keys() - used - kept):
        entry, found, node = journal.machines[name], world.machines.get(name), world.nodes.get(name)
        going_on = (entry.work is Work.REPAIR and found and not (node and node.alive)) or (
            entry.work in (*KEEPS_DISK, Work.EVACUATE) and found and node and not world.is_stale(node)
        )
        if not (going_on or world.is_fenced(name)):
            chain = sequences.chain(Stage.MEND, name, contained=True)
            if entry.work is Work.REMOVE and not (found or node):
                sequences.end_removal(chain, Subject(name, entry.pool), entry)
            else:
                chain.add(Kind.CLOSE, Subject(name, entry.pool), key=MACHINE, void=True)
            tidy.append(Step(Action.TIDY, name, entry.pool, _ENDED, chain.take(), begun=True, rollout=True))
    for name, entry in sorted(journal.arrivals.items()):
        node, chain = world.nodes.get(name), sequences.chain(Stage.MEND, name, contained=True)
        whole = name in world.machines and node and node.complete and name not in census.leaving
        if name in kept or name in arriving or (name in world.machines and world.damage(name)):
            continue
        if whole and not world.has_yet_to_leave(name):
            sequences.end_arrival(chain, Subject(name, entry.pool))
        else:
            chain.add(Kind.CLOSE, Subject(name, entry.pool), key=ARRIVAL, void=True)
        tidy.append(Step(Action.TIDY, name, entry.pool, _ENDED, chain.take(), begun=True, rollout=True))
    return [*tidy, *_hosts(sequences, census)]


def of_pauses(sequences: Sequences, census: Census, steps: Sequence[Step]) -> list[Step]:
    """For a goal that leaves the journal to provision: the chains that lack only the user's tasks, and their end."""
    return [s for s in of_journal(sequences, census, steps) if any(op.kind is Kind.PAUSE for op in s.operations)]


def _hosts(sequences: Sequences, census: Census) -> list[Step]:
    world, noted = sequences.world, sequences.world.journal.hosts
    declared = {host.name: (pool, host) for pool in sequences.cluster.pools for host in pool.hosts}
    new = [
        name
        for name, (pool, host) in declared.items()
        if name in world.machines and world.machines[name].machine.marks and name not in census.leaving
        if name in world.nodes and world.nodes[name].complete
        if not (old := noted.get(name))
        or (old.pool, old.address, old.ssh.get("port")) != (pool.name, host.address, host.ssh.port)
    ]
    old_ones = sorted(noted.keys() - {*declared, *world.machines, *world.nodes, *world.journal.machines})
    if not (new or old_ones):
        return []
    chain = sequences.chain(Stage.MEND, contained=True)
    chain.add(Kind.NOTE_HOSTS, note={name: declared[name][1].address for name in new}, drop=old_ones)
    reason = f"note in the cluster how {some(new)} is reached" if new else f"drop the notes on {some(old_ones)}"
    return [Step(Action.RECORD, "", "", reason, chain.take())]


_ENDED = "the journal has work of an earlier run that is over"
