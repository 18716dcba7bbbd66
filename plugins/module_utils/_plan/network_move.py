"""The part of converge that takes a cluster off the built-in network: node by node, and then its remains from all."""

from __future__ import annotations

from .._model.journal import Work
from .._model.naming import some
from .._model.phases import Phase
from .._model.pod_networks import CHARTS, MOVING, has_begun_to_move, is_gated, is_moving, is_on_builtin
from .census import Census
from .chain import Subject
from .draft import Draft
from .operation import Kind, Stage
from .plan import Action, Step
from .sequences import Sequences

APPROVAL = "drains every node to move it to another pod network, from which there is no way back"


def plan_move(draft: Draft, sequences: Sequences, census: Census, after: list[str]) -> list[str]:
    """`after` are the operations that install the new network. Gives the one after which the move has ended."""
    cluster, world = sequences.cluster, sequences.world
    if not is_moving(cluster, world.facts):
        return []
    nodes = {name: node for name, node in world.nodes.items() if not getattr(census.leaving.get(name), "first", False)}
    reachable = [name for name in nodes if name in world.machines and world.machines[name].spec.pool.logs_in]
    begun = {name for name in reachable if (entry := world.work_on(name)) and entry.work is Work.NETWORK}
    due = [name for name in reachable if name in begun or (is_on_builtin(nodes[name]) and nodes[name].complete)]
    # A worker goes first, alone, so that a network which does not work reaches no other node.
    due.sort(key=lambda name: (name not in begun, world.is_control_plane(name), name))
    ends = list(after)
    for name in due:
        pool = world.machines[name].spec.pool
        rank = 0 if name == due[0] else 1 + pool.is_control_plane
        chain = draft.chain(name, Stage.NETWORK, rank, budgets=[sequences.unavailable(pool)])
        chain.wait_for(*after)
        deeds = [(Kind.MOVE_NETWORK, {"to": cluster.network.cni})] * is_on_builtin(nodes[name])
        sequences.service(chain, name, Work.NETWORK, deeds=deeds)
        reason = f"its pods move to the network {cluster.network.cni}, after a drain"
        draft.add(Action.CONFIGURE, name, pool, reason, chain.take())
        draft.end(chain, name)
        ends += chain.after
    chain = sequences.chain(Stage.NETWORK, rank=3, after=ends)
    if cluster.network.cni in CHARTS and is_gated(cluster, world):
        chain.add(Kind.APPLY_ADDON, name=cluster.network.cni, everywhere=True)
    opened, ends = chain.add(Kind.OPEN_NETWORK).id, []
    for name in reachable:
        node, chain.after = nodes[name], [opened]
        if has_begun_to_move(node) or (node.record and Phase.NETWORK in node.record.conditions):
            ends.append(chain.add(Kind.END_BUILTIN, Subject(name, node.pool, world.machines[name].machine.uid)).id)
    chain.after = [opened, *ends]
    chain.add(Kind.END_MOVE)
    stuck = [
        name
        for name, node in nodes.items()
        if is_on_builtin(node) and not (name in due and (node.alive or name in begun or world.machines[name].is_down))
    ]
    refusal = ""
    if stuck or (world.other_nodes and MOVING not in world.facts.record):
        refusal = (
            f"{some([*stuck, *world.other_nodes])} cannot leave the built-in network, as only a Ready node of ours "
            "that we log in to can. Repair or remove them first."
        )
    reason = "the built-in network is taken off all nodes"
    draft.steps.append(Step(Action.CONFIGURE_CLUSTER, "", "", reason, chain.take(), refusal=refusal))
    return list(chain.after)
