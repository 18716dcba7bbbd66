"""The goals that only take away: named machines, the surplus, or a whole cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.naming import some
from .._model.phases import Moment
from .._model.unchangeable import check_unchangeable
from .._model.world import ApiState, World
from . import housekeeping
from .census import Census, Departure, orphan_warning, removal_step, require_own_cluster
from .chain import Chain, Subject
from .operation import Kind, Lock, Pause, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences


def remove_named(
    declared: Declaration,
    world: World,
    names: Sequence[str],
    forget: Collection[str] = (),
    pauses: Collection[Pause] = (),
) -> Plan:
    """Whatever the counts say, and whatever else is wrong with the cluster."""
    check_unchangeable(declared, world, forget)
    require_own_cluster(world)
    if world.api is ApiState.LOST:
        raise Refused(world.problem, hint="Use machine_delete.")
    sequences = Sequences(declared, world, pauses=pauses)
    census = Census(sequences, forget)
    unread = [name for name in names if name in world.machines and not world.machines[name].machine.confirmed]
    if orphans := [name for name in names if name in (*census.orphans, *unread) and name not in census.leaving]:
        causes = " ".join(orphan_warning(world, name) for name in orphans[:5])
        raise Refused(f"The machines of {some(orphans)} cannot be reached. {causes}")
    present = [name for name in dict.fromkeys(names) if name in world.machines or name in world.nodes]
    departures = {name: census.leaving.get(name) or Departure("it was named") for name in present}
    steps = [
        step for step in housekeeping.stale_members(sequences, census, []) if step.machine in {*names} - {*present}
    ]
    return sequences.plan([*steps, *_awaiting_tasks(sequences, names), *_removals(sequences, departures)])


def _awaiting_tasks(sequences: Sequences, names: Collection[str]) -> list[Step]:
    """Machines that are gone, and whose removal lacks only the user's tasks."""
    world, steps = sequences.world, []
    for name, entry in sorted(world.journal.machines.items()):
        gone = name not in world.machines and name not in world.nodes
        if gone and name in names and Pause.AFTER_REMOVE in entry.pauses and not sequences.is_held(entry):
            chain = sequences.chain(Stage.SHRINK, name)
            sequences.end_removal(chain, Subject(name, entry.pool), entry)
            steps.append(Step(Action.TIDY, name, entry.pool, "its removal lacks your tasks", chain.take(), begun=True))
    return steps


def _removals(sequences: Sequences, departures: dict[str, Departure]) -> list[Step]:
    """Control planes one by one, the dead first; workers side by side."""
    world, steps = sequences.world, []
    servers = [node.name for node in world.control_plane_nodes]
    every = sequences.has_api and servers and all(name in departures for name in servers)
    for name in sorted(departures, key=lambda name: bool((member := world.member_of(name)) and member.serves)):
        chain = sequences.chain(Stage.SHRINK, name, budgets=[sequences.removals(name, len(departures))])
        step = removal_step(sequences, chain, name, dataclasses.replace(departures[name], successor=""))
        refusal = "That would remove every control plane. Add another first, or run teardown." if every else ""
        steps.append(dataclasses.replace(step, refusal=refusal))
    return steps


def refuse_strangers(world: World, names: Sequence[str]) -> None:
    if strangers := sorted({name for _, _, name in world.strangers} & set(names) - world.machines.keys()):
        raise Refused(f"{some(strangers)} is not ours.", hint="We leave it untouched.")


def delete_named(declared: Declaration, world: World, names: Sequence[str], *, force: bool) -> Plan:
    """The machines alone, with no drain and no word to the cluster."""
    refuse_strangers(world, names)
    sequences = Sequences(declared, world)
    present = [name for name in dict.fromkeys(names) if name in world.machines]
    unknown = world.api is ApiState.UNKNOWN
    members = [
        name
        for name in present
        if world.machines[name].spec.pool.makes_nodes
        if unknown
        or name in world.elsewhere
        or world.member_of(name)
        or (name in world.nodes and world.nodes[name].alive)
    ]
    if members and not force:
        verb = "may be" if unknown else "is"
        raise Refused(f"{some(members)} {verb} a live member of the cluster.", hint="Use node_remove, or set force.")
    steps = []
    for name in present:
        control_plane = world.is_control_plane(name)
        chain = sequences.chain(Stage.SHRINK, name, rank=int(control_plane))
        if control_plane and name in members and sequences.has_api:
            chain.lock = Lock.LAST_OF_LEASE
        sequences.destroy(chain, name, whatever_its_node=force, **({} if force else {"undrained": True}))
        approval = f"removes the control plane {name}" * control_plane
        steps.append(
            Step(Action.REMOVE, name, sequences.subject(name).pool, "it was named", chain.take(), approval=approval)
        )
    return sequences.plan(steps)


def tear_down(
    declared: Declaration, world: World, forget: Collection[str] = (), pauses: Collection[Pause] = ()
) -> Plan:
    """While an orphan is left the control planes stay, as their cluster is the only record of it."""
    cluster = declared.cluster
    if cluster.join and world.api is not ApiState.UP:
        raise Refused(f"Our nodes cannot be drained, so nothing is destroyed. {world.problem}")
    require_own_cluster(world)
    sequences = Sequences(declared, world, pauses=pauses)
    names = sorted({*world.machines, *world.nodes})
    lost = [name for name in names if _is_out_of_reach(world, name)]
    orphans = [name for name in lost if name not in forget]
    problems = [orphan_warning(world, name) for name in orphans]
    problems += [
        f"{why} Its machines would be left behind: make it answer, or take its settings out of the declaration."
        for backend, why in world.unlisted.items()
        if backend in (cluster.backend, *cluster.backend_settings)
    ]
    steps = _awaiting_tasks(sequences, world.journal.machines.keys()) if cluster.join else []
    for name in sorted(set(names) - set(orphans), key=lambda name: (world.is_control_plane(name), name)):
        if step := _teardown_step(sequences, name, len(names), forget=name in lost, keeps_cluster=bool(problems)):
            steps.append(step)
    if problems and any(map(world.is_control_plane, world.machines)):
        problems.append("The control planes stay until that is settled.")
    left = world.leftovers or (cluster.join and (world.tokens or world.journal != type(world.journal)()))
    if not problems and (steps or left):
        steps.append(_last_step(sequences, sequences.chain(Stage.END), steps))
    steps = [dataclasses.replace(step, approval=f"tears down {cluster.name}{step.approval}") for step in steps]
    return Plan(cluster, steps, problems=problems, orphans=orphans)


def _is_out_of_reach(world: World, name: str) -> bool:
    if found := world.machines.get(name):
        return not found.machine.confirmed or name in world.elsewhere
    record, entry = world.nodes[name].record, world.work_on(name)
    place = tuple(entry.place) if entry and entry.place else record and (record.backend, record.location)
    return name not in world.hearsay and place is not None and place not in world.listed


def _teardown_step(sequences: Sequences, name: str, among: int, *, forget: bool, keeps_cluster: bool) -> Step | None:
    world, joins = sequences.world, sequences.cluster.join is not None
    hearsay = world.hearsay.get(name)
    pool, host = sequences.subject(name).pool, hearsay.spec.host if hearsay else None
    approval = f", and logs in to {host.address}, which only the record of Node {name} names" if host else ""
    if joins:
        chain = sequences.chain(Stage.SHRINK, name, budgets=[sequences.removals(name, among)])
        sequences.remove(chain, name, forget=forget)
        action = Action.FORGET if forget else Action.REMOVE
        return Step(action, name, pool, "drain and leave the cluster", chain.take(), approval=approval)
    if forget:
        return Step(Action.FORGET, name, pool, "it is left as it is")
    control_plane = world.is_control_plane(name)
    if sequences.machine(name) is None or (control_plane and keeps_cluster):
        return None
    chain = sequences.chain(
        Stage.SHRINK, name, rank=int(control_plane), budgets=[sequences.failures("deletions", among)]
    )
    if control_plane:
        chain.lock = Lock.LAST_OF_LEASE
    for when in ("before", "after"):
        sequences.hook(chain, sequences.subject(name), Moment.REMOVE, when)
    if control_plane and sequences.cluster.kubeconfig:
        chain.add(Kind.REMOVE_KUBECONFIG, sequences.subject(name))
    sequences.destroy(chain, name, whatever_its_node=True, **({"address": host.address} if host else {}))
    return Step(Action.REMOVE, name, pool, "teardown", chain.take(), approval=approval)


def _last_step(sequences: Sequences, chain: Chain, steps: Sequence[Step]) -> Step:
    if sequences.cluster.join:
        chain.add(Kind.REVOKE_TOKENS, every=True)
    else:
        chain.lock = Lock.LAST_OF_LEASE
    for backend, location in sequences.world.listed:
        chain.add(Kind.CLEAN_UP, backend=backend, location=location, anyway=True)
    chain.add(Kind.LEAVE_CLUSTER)
    reason = (
        some(sequences.world.leftovers) if not steps and sequences.world.leftovers else "what was made for the cluster"
    )
    return Step(Action.TIDY, "", "", reason, chain.take())
