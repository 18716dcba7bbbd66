"""The goal of reboot: nodes restart in turn, under the rules of any other service."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from .._base.errors import Refused
from .._model.declaration import Declaration
from .._model.digest import digest
from .._model.journal import Reboots, Work
from .._model.naming import number_of, some
from .._model.scope import Scope
from .._model.world import ApiState, FoundMachine, World
from .census import require_own_cluster
from .operation import Kind, Pause, Stage
from .plan import Action, Plan, Step
from .sequences import Deed, Sequences

RESUMED_WITHIN = 86400


@dataclass(frozen=True)
class RebootRequest:
    scope: Scope
    only_if_required: bool = False
    update_packages: bool = False

    @property
    def key(self) -> str:
        names = None if self.scope.names is None else sorted(self.scope.names)
        return digest((names, sorted(self.scope.pools), self.only_if_required, self.update_packages))

    @property
    def asks_first(self) -> bool:
        """Whether updates call for a restart is known only after them."""
        return self.only_if_required and not self.update_packages

    def machines(self, world: World) -> list[FoundMachine]:
        """Control planes first, then pool by pool."""
        chosen = [f for name, f in world.machines.items() if self.scope.takes(name, f.spec.pool.name)]
        if others := [f.name for f in chosen if f.name in (self.scope.names or ()) and not f.spec.pool.makes_nodes]:
            raise Refused(f"{some(others)} is no node.", hint="Restart it with machine_power.")
        nodes = [found for found in chosen if found.spec.pool.makes_nodes]
        return sorted(
            nodes, key=lambda f: (not f.spec.pool.is_control_plane, f.spec.pool.name, number_of(f.name), f.name)
        )


def reboot(declared: Declaration, world: World, request: RebootRequest, pauses: Collection[Pause] = ()) -> Plan:
    """The journal has each node's boot from before, so the same request again passes over those that have left it."""
    require_own_cluster(world)
    if world.api is not ApiState.UP:
        raise Refused(f"No node is restarted, as the cluster cannot be read. {world.problem or 'There is none.'}")
    sequences, noted = Sequences(declared, world, pauses=pauses), world.journal.reboots
    resumes = noted is not None and noted.request == request.key and world.now - noted.since < RESUMED_WITHIN
    steps, boots, passed_over = [], {}, []
    for found in request.machines(world):
        name, node, entry = found.name, world.nodes.get(found.name), world.work_on(found.name)
        boot, begun = Reboots.mark_of(node.boot_id if node else ""), bool(entry and entry.work is Work.REBOOT)
        due = not (noted and resumes) or noted.boots.get(name) == boot
        if due and request.asks_first and world.wants_reboot.get(name) == "":
            due = False
        elif not (due or begun):
            passed_over.append(name)
        if due or begun:
            steps.append(_step(sequences, found, request, due=due, begun=begun))
            boots[name] = boot
    steps.sort(key=lambda step: (not step.operations, step.operations and step.operations[0].stage))
    if steps and not resumes:
        noting = sequences.chain(Stage.MEND).add(Kind.NOTE_REBOOTS, request=request.key, boots=boots)
        steps[0] = dataclasses.replace(steps[0], operations=[noting, *steps[0].operations])
    if steps or resumes:
        closing = sequences.chain(Stage.END, rank=1).add(Kind.NOTE_REBOOTS)
        last = steps.pop() if steps else Step(Action.TIDY, "", "", "every node of an earlier run has restarted")
        steps.append(dataclasses.replace(last, operations=[*last.operations, closing]))
    notes = [f"This goes on with an earlier run, and so leaves out {some(passed_over)}."] * bool(passed_over)
    return sequences.plan(steps, notes=notes)


def _step(sequences: Sequences, found: FoundMachine, request: RebootRequest, *, due: bool, begun: bool) -> Step:
    """A node that an earlier run began has the lower rank, as it already counts against the budget."""
    world, name, pool = sequences.world, found.name, found.spec.pool
    if refusal := _refusal(sequences, found, request, due=due, begun=begun):
        return Step(Action.RESTART, name, pool.name, "it cannot be done", refusal=refusal)
    stage = Stage.CONTROL_PLANES if pool.is_control_plane else Stage.WORKERS
    place = [each.name for each in sequences.cluster.pools].index(pool.name) * (not pool.is_control_plane)
    chain = sequences.chain(stage, name, rank=2 * place + (not begun), budgets=[sequences.unavailable(pool)])
    if_required = request.only_if_required and request.update_packages
    deeds: list[Deed] = [(Kind.UPDATE_SYSTEM, {})] if request.update_packages else []
    deeds.append((Kind.REBOOT, {"boot": world.nodes[name].boot_id, "if_required": if_required}))
    sequences.service(chain, name, Work.REBOOT, deeds=deeds if due else [])
    words = [world.wants_reboot.get(name, ""), "system updates first" * request.update_packages]
    words += ["only if it then asks for one" * if_required, "drained"]
    words += ["the API will be away meanwhile" * (pool.is_control_plane and len(world.control_plane_nodes) <= 2)]
    reason = "; ".join(filter(None, words)) if due else "it has restarted, and an earlier run did not release it"
    return Step(Action.RESTART, name, pool.name, reason, chain.take())


def _refusal(sequences: Sequences, found: FoundMachine, request: RebootRequest, *, due: bool, begun: bool) -> str:
    world, name, pool = sequences.world, found.name, found.spec.pool
    node, entry = world.nodes.get(name), world.work_on(name)
    busy = entry and entry.work not in (Work.REBOOT, Work.OFF, Work.REPAIR)
    way_out = "or leave it out with names or pools"
    if damage := world.damage(name):
        return f"{name} is left as it is, as {damage}."
    if sequences.is_held(entry):
        return f"{name} waits for tasks of yours that this run lacks; run it with them."
    if not (node and node.complete and sequences.cluster.pool(pool.name)) or world.is_stale(node) or busy:
        return f"{name} is not as declared, or has unfinished work. Run provision first, {way_out}."
    if found.is_down or not (found.machine.confirmed and (node.alive or begun)):
        return f"{name} is not Ready. Run remediate first, {way_out}."
    if due and not pool.logs_in and (request.only_if_required or request.update_packages):
        return f"We never log in to {name}, so we can neither ask nor update it. Leave it out with names or pools."
    if due and not pool.logs_in and world.forgets(name):
        return f"We never log in to {name}, and its backend would restart it with a blank disk. Replace it, {way_out}."
    return ""
