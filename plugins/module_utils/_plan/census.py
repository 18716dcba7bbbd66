"""Who stays in each pool, who leaves, and who must come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from .._base.errors import Refused
from .._model.journal import Entry, Work
from .._model.machine import State
from .._model.naming import new_names, number_of, some
from .._model.node import ACTIVITY_ANNOTATION, Activity, Node
from .._model.spec import PoolSpec
from .._model.world import ApiState, FoundMachine, World
from .chain import Chain
from .differences import needing_replacement
from .draft import in_words
from .plan import Action, Step
from .sequences import Sequences


@dataclass(frozen=True)
class Departure:
    """first: it stands in the way of other work. successor: it goes only once that machine has joined."""

    reason: str
    approval: str = ""
    first: bool = False
    begun: bool = False
    forget: bool = False
    successor: str = ""
    outdated: bool = False


def orphan_warning(world: World, name: str) -> str:
    found = world.machines.get(name)
    cause = found.machine.reason.rstrip(".") if found else "no backend lists its machine"
    if name in world.elsewhere:
        cause = "it has joined a cluster with another CA"
    return f"{name} is an orphan: {cause}. To give it up, add it to machinist_forget."


def require_own_cluster(world: World) -> None:
    if world.elsewhere and not world.nodes:
        raise Refused(
            f"join.kubeconfig leads to another cluster than {some(world.elsewhere)} joined: the CA differs.",
            hint="Give that cluster's. If it is gone, destroy those machines by name with machine_delete and force.",
        )


def removal_step(sequences: Sequences, chain: Chain, name: str, departure: Departure) -> Step:
    world = sequences.world
    sequences.remove(chain, name, forget=departure.forget)
    action = Action.FORGET if departure.forget else Action.REMOVE_FIRST if departure.first else Action.REMOVE
    approvals = [departure.approval, f"removes the control plane {name}" * world.is_control_plane(name)]
    return Step(
        Action.REPLACE if departure.successor else action,
        name,
        sequences.subject(name).pool,
        departure.reason,
        chain.take(),
        successor=departure.successor,
        approval=", and ".join(filter(None, approvals)),
        begun=departure.begun,
        rollout=departure.begun or departure.outdated,
    )


class Census:
    """`forget` names orphans to give up on.

    So that a later task of a run chooses as the first did, new machines take the names in `prefer` where those are
    free, and the machines in `doomed` are the first to be surplus.

    Unless it `decides`, only those leave whose removal has begun or whose machine is gone.
    held: machines whose begun work waits for tasks of the user's that this run lacks.
    """

    def __init__(
        self,
        sequences: Sequences,
        forget: Collection[str] = (),
        prefer: Sequence[str] = (),
        doomed: Collection[str] = (),
        *,
        decides: bool = True,
    ) -> None:
        self._sequences, self._cluster, self._world = sequences, sequences.cluster, sequences.world
        self._forget, self._prefer, self._doomed, self._decides = set(forget), prefer, doomed, decides
        self._names_taken: defaultdict[str, int] = defaultdict(int)
        self.leaving: dict[str, Departure] = {}
        self.staying: defaultdict[str, list[FoundMachine]] = defaultdict(list)
        self.coming: dict[str, list[str]] = {}
        self.orphans: list[str] = []
        self.problems: list[str] = []
        journal = self._world.journal
        self.held = [
            name
            for entries in (journal.machines, journal.arrivals)
            for name in entries
            if sequences.is_held(entries[name])
        ]
        self.problems += [
            f"{name} waits for tasks of yours that this run lacks; run it with them." for name in self.held
        ]
        self._placeholders: defaultdict[str, int] = defaultdict(int)
        self._count()

    def present(self, pool: PoolSpec) -> int:
        return len(self.staying[pool.name]) + self._placeholders[pool.name]

    def take_names(self, pool: PoolSpec, count: int) -> list[str]:
        """Free names, each given once."""
        if count <= 0:
            return []
        taken, promised = self._names_taken[pool.name], sorted(self._world.journal.arrivals, key=number_of)
        self._names_taken[pool.name] += count
        return new_names(self._cluster, pool, self._world, taken + count, [*promised, *self._prefer])[taken:]

    def is_broken(self, found: FoundMachine) -> bool:
        node, member = self._world.nodes.get(found.name), self._world.member_of(found.name)
        return found.is_down or bool(node and node.complete and (not node.alive or (member and not member.serves)))

    def _count(self) -> None:
        world = self._world
        for found in sorted(world.machines.values(), key=lambda found: (number_of(found.name), found.name)):
            if not self._leaves(found):
                self.staying[found.spec.pool.name].append(found)
        for node in world.nodes.values():
            if node.name not in world.machines and self._holds_place(node):
                self._placeholders[node.pool] += 1
        for pool in self._cluster.pools:
            self._fit(pool)

    def _leave(self, name: str, reason: str, *, first: bool = False, **fields: Any) -> None:
        world, node = self._world, self._world.nodes.get(name)
        member = world.member_of(name)
        # A dead member must leave etcd before another can join.
        dead = world.is_control_plane(name) and not (node and node.alive and (member is None or member.serves))
        first = first or dead or world.api is ApiState.ABSENT
        if name not in self.held:
            self.leaving[name] = Departure(reason, first=first, **fields)

    def _orphan(self, name: str) -> None:
        if name not in self._forget:
            self.orphans.append(name)
            self.problems.append(orphan_warning(self._world, name))
        elif self._sequences.has_api:
            self.leaving[name] = Departure("its Node is deleted, the machine left as it is", first=True, forget=True)

    def _leaves(self, found: FoundMachine) -> bool:
        """Whether it has no place in a pool, whatever the count."""
        world, name, pool = self._world, found.name, self._cluster.pool(found.spec.pool.name)
        node, entry = world.nodes.get(name), world.work_on(name)
        listed_by_name = pool is not None and (found.spec.host is not None or bool(pool.names))
        unlisted = pool is not None and listed_by_name and name not in pool.fixed_names
        begun = (entry and entry.work is Work.REMOVE) or found.machine.state is State.DELETING
        if not found.machine.confirmed or name in world.elsewhere:
            if pool is None or unlisted or begun or name in world.elsewhere or (node and name in self._forget):
                self._orphan(name)
            return pool is None or unlisted
        if begun:
            self._leave(name, "an earlier run began to remove it", first=True, begun=True)
        elif world.is_fenced(name):
            approval = f"destroys the old etcd data on {name}"
            self._leave(name, "a restore could not reach it, and it must not run again", first=True, approval=approval)
        elif pool and not unlisted and entry and self._is_being_replaced(entry, pool):
            reason = f"an earlier run began to put {entry.partner} in its place"
            if name not in self.held:
                self.leaving[name] = Departure(reason, begun=True, successor=entry.partner)
        elif not self._decides:
            return unlisted
        elif node and node.activity == Activity.REMOVING:
            self._leave(name, "its Node says that a removal has begun", first=True, approval=_hinted(name))
        elif pool is None:
            dropped = found.spec.pool.name
            self._leave(name, f"pool {dropped} is not declared", approval=f"drops pool {dropped}")
        elif unlisted:
            among = "names" if pool.names else "hosts"
            self._leave(name, f"it is not among the {among} of pool {pool.name}", approval=self._emptying(pool))
        elif self._is_unjoined(found) and (changes := needing_replacement(self._sequences.declared, world, found)):
            reason = f"not yet a node, and {in_words(changes)}"
            self._leave(name, reason, first=True, approval="replaces machines")
        else:
            return False
        return True

    def _is_being_replaced(self, entry: Entry, pool: PoolSpec) -> bool:
        """An approval ends when the pool is to be something else, or the successor has come to nothing."""
        successor, its_work = self._world.machines.get(entry.partner), self._world.work_on(entry.partner)
        promised = entry.partner in self._world.journal.arrivals
        lost = successor.machine.terminal or not successor.machine.confirmed if successor else not promised
        return (
            entry.work is Work.REPLACE
            and entry.target == self._sequences.declared.target_of(pool)
            and not (lost or self._world.damage(entry.partner) or (its_work and its_work.work is Work.REMOVE))
        )

    def _emptying(self, pool: PoolSpec) -> str:
        """An inventory that came back empty, or somebody else's list of hosts, must not pass for a decision."""
        machines = (self._world.machines.get(name) for name in pool.fixed_names)
        stays = any(found and (found.machine.marks or found.name in self._world.nodes) for found in machines)
        return "" if stays else f"removes every host of pool {pool.name}"

    def _is_unjoined(self, found: FoundMachine) -> bool:
        known = self._world.api is not ApiState.UNKNOWN
        return found.spec.pool.makes_nodes and known and found.name not in self._world.nodes

    def _holds_place(self, node: Node) -> bool:
        """For a Node without a machine: it is removed only if its machine is surely gone."""
        world, name, pool = self._world, node.name, self._cluster.pool(node.pool)
        entry = world.work_on(name)
        begun = entry is not None and entry.work is Work.REMOVE
        declared_host = pool is not None and name in pool.hosts_by_name
        if (hearsay := world.hearsay.get(name)) and hearsay.spec.host and name not in self._forget:
            approval = f"logs in to {hearsay.spec.host.address}, which only the record of Node {name} names"
            self._leave(name, "it is not among the declared hosts", approval=approval)
            return False
        if entry and entry.place:
            listed = tuple(entry.place) in world.listed
        else:
            listed = (node.record.backend, node.record.location) in world.listed if node.record else pool is not None
        if begun and entry and (listed or not entry.place):
            self._leave(name, "an earlier run began to remove it", first=True, begun=True)
        elif declared_host or (listed and not hearsay and (not node.alive or node.activity == Activity.REMOVING)):
            approval = f"deletes Node {name}, which is Ready although its machine is not found" * node.alive
            self._leave(name, "its machine is gone", first=declared_host, approval=approval)
        else:
            self._orphan(name)
            return name not in self._forget
        return False

    def _fit(self, pool: PoolSpec) -> None:
        members, total = self.staying[pool.name], len(self.staying[pool.name])
        # An orphan keeps a new machine from being made in its place, but no live one has to go for it.
        readable = [found for found in members if found.machine.confirmed and found.name not in self.orphans]
        surplus = max(0, len(readable) - pool.count) * self._decides
        approval = "" if pool.counted else f"shrinks pool {pool.name} to 1, and its count is not written"
        for found in sorted(readable, key=self._worth)[:surplus] if surplus else ():
            reason = f"{'it is broken, and ' * self.is_broken(found)}pool {pool.name} has {total} of {pool.count}"
            outdated = bool(needing_replacement(self._sequences.declared, self._world, found))
            self._leave(found.name, reason, approval=approval, outdated=outdated)
        gone = {*self.leaving} - {name for name, departure in self.leaving.items() if departure.forget}
        self.staying[pool.name] = members = [found for found in members if found.name not in gone]
        if pool.keeps_names:
            present = {*(found.name for found in members), *self.held}
            self.coming[pool.name] = [name for name in pool.fixed_names if name not in present]
        else:
            self.coming[pool.name] = self.take_names(pool, pool.count - self.present(pool))

    def _worth(self, found: FoundMachine) -> tuple[int, ...]:
        """The lowest goes first."""
        world, node = self._world, self._world.nodes.get(found.name)
        outdated = bool(needing_replacement(self._sequences.declared, world, found))
        return (
            found.name == world.initialiser or found.name in self.held,
            found.name not in self._doomed,
            not (node and node.goes_first),
            found.name in world.volumes and not outdated,  # An outdated one loses them either way.
            not self.is_broken(found),
            not (node and node.unschedulable and node.cordon not in set(Activity)),
            not outdated,
            bool(node and node.complete),
            -number_of(found.name),
        )


def _hinted(name: str) -> str:
    return f"removes {name} on its Node's word alone; to keep it, remove that Node's annotation {ACTIVITY_ANNOTATION}"
