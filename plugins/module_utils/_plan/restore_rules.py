"""What refuses a restore, before anything stops."""

from __future__ import annotations

from collections.abc import Collection

from .._base.errors import InvalidInput, Refused
from .._model.declaration import Declaration
from .._model.machine import State
from .._model.naming import some
from .._model.restoration import Begun, Restoration, room_for
from .._model.spec import Bootstrap, ClusterSpec
from .._model.unchangeable import check_unchangeable
from .._model.values import MIB, Version
from .._model.world import FoundMachine, World
from .adopted import GRADES

_FORGET = "list it in machinist_forget once you are sure that it is off"


def is_blank(found: FoundMachine) -> bool:
    return found.machine.state is State.INCOMPLETE


def can_stop(found: FoundMachine) -> bool:
    return found.machine.confirmed and not found.spec.host


def out_of_reach(world: World, restoration: Restoration) -> list[FoundMachine]:
    """The control planes that cannot be stopped over SSH."""
    return [
        found
        for name, found in sorted(world.machines.items())
        if found.spec.pool.is_control_plane and name not in restoration.holdings and not is_blank(found)
    ]


def require_fitting(declared: Declaration, world: World, restoration: Restoration) -> None:
    cluster, origin, source = declared.cluster, restoration.origin, restoration.source
    for pool in (pool for pool in cluster.control_plane_pools if pool.bootstrap is not Bootstrap.SSH):
        raise InvalidInput(f"{pool.path}.bootstrap", "must be ssh for a restore, which runs kubeadm itself.")
    for name, found in world.machines.items():
        if found.spec.pool.is_control_plane and (marks := found.machine.marks) and marks.adopted in GRADES:
            hint = "Switch it off, and declare another machine in its place."
            raise Refused(f"{name} cannot take a restore, as {GRADES[marks.adopted]}.", hint=hint)
    if origin.cluster != cluster.name:
        raise Refused(f"{source} is of the cluster {origin.cluster[:63]!r}, not of {cluster.name}.")
    if foreign := [name for name, held in restoration.holdings.items() if held.authority not in ("", origin.authority)]:
        hint = "Take an archive of this cluster, or tear it down first."
        raise Refused(f"{source} is of another cluster than {some(foreign)}: the CA differs.", hint=hint)
    version, wanted = Version.find(origin.version), cluster.kubernetes_version
    if version and wanted and version.minor != wanted.minor:
        hint = f"Declare {version} for the restore, and upgrade afterwards."
        raise InvalidInput("kubernetes_version", f"is {wanted}, and {source} is of {version}.", hint=hint)
    for name, held in restoration.holdings.items():
        wanted = world.machines[name].spec.pool.kubernetes_version
        if held.joined and held.kubelet and wanted and held.kubelet > wanted:
            hint = "Take a newer archive, or destroy that machine with machine_delete and force."
            raise Refused(f"The kubelet of {name} is of {held.kubelet}, and cannot go back to {wanted}.", hint=hint)
    check_unchangeable(declared, world)


def require_lost_quorum(world: World, restoration: Restoration, forget: Collection[str]) -> None:
    """For a survivor's data, which may lack the last writes."""
    if restoration.archive or restoration.begun:
        return
    if led := [name for name, held in restoration.holdings.items() if held.status and held.status.has_leader]:
        raise Refused(f"etcd on {some(led)} has a leader, so its quorum is not lost.", hint="Run bootstrap_check.")
    machines = [found.machine for found in out_of_reach(world, restoration) if found.name not in forget]
    if off := [machine.name for machine in machines if machine.state is State.STOPPED and not machine.terminal]:
        hint = "Run provision, which starts it and loses nothing, or list it in machinist_forget."
        raise Refused(f"{some(off)} is only off, and may bring the quorum back.", hint=hint)


def require_accounted_for(
    cluster: ClusterSpec, world: World, restoration: Restoration, forget: Collection[str]
) -> None:
    """Old members with a quorum would be a second cluster."""
    for found in out_of_reach(world, restoration):
        is_off = found.is_down and found.machine.confirmed
        if not (is_off or found.name in forget or (can_stop(found) and not found.machine.ephemeral)):
            problem = f"{found.name} may still run etcd, and we can neither stop it nor switch it off without loss."
            why = restoration.silent.get(found.name, "")
            raise Refused(f"{problem} {why}".strip(), hint=f"Bring it back, or {_FORGET}.")
    members = {name for held in restoration.holdings.values() if held.origin for name in held.origin.members}
    missing = {*(members or restoration.origin.members)} - {*world.machines, *forget}
    if unknown := sorted(name for name in missing if not cluster.pool_of(name)):
        problem = f"{some(unknown)} was a member of etcd, is not declared, and may still run."
        raise Refused(problem, hint=f"Declare it, or {_FORGET}.")


def require_room(restoration: Restoration, begun: Begun, others: Collection[str]) -> None:
    for name in (begun.seed, *others):
        if (held := restoration.holdings.get(name)) and held.begun != begun:
            size = restoration.archive.size if restoration.archive else held.database
            if (needed := held.to_copy + room_for(size) * (name == begun.seed)) > held.free:
                problem = f"the restore needs {needed // MIB} MiB, and {held.free // MIB} are free"
                raise Refused(f"The disk of {name} is too full: {problem}.", hint="Make room under /var/lib.")
