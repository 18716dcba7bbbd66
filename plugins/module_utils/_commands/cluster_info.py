"""cluster_info: one screen on a cluster. It reads what a settled plan reads, and one control plane's certificates."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError, Refused
from .._host.certificates import read_certificates
from .._host.etcd import Etcd
from .._model.certificates import CertificateEnds, Use
from .._model.naming import number_of, some
from .._model.quorum import Member
from .._model.scope import Scope
from .._model.world import ApiState, World
from .._observe.addons import with_addons
from .._observe.certificates import with_certificates
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_scope, observe
from .._plan.converge import converge
from .._plan.narrowing import narrowed
from .._plan.plan import Plan
from .._plan.tables import as_declared, columns, table
from .machine_info import missing_machines

ROWS_ON_A_SCREEN = 30
_COLUMNS = ("name", "pool", "role", "address", "version", "state", "cordon")


def cluster_info(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with ClusterSession(call, clients) as session:
        world = with_certificates(session, observe(session, locked_out=True))
        scope = check_scope(session, Scope.of(call.params), world)
        names = sorted({*world.machines, *world.nodes}, key=lambda name: (number_of(name), name))
        machines = [_row(world, name) for name in names]
        for machine in missing_machines(session, world, None):
            if machine["name"] not in world.nodes:
                machines.append({key: machine.get(key, "") for key in _COLUMNS})
        order = {pool.name: index for index, pool in enumerate(session.cluster.pools)}
        machines = [row for row in machines if scope.takes(row["name"], row["pool"])]
        machines.sort(key=lambda row: order.get(row["pool"], len(order)))
        asked, members, ends = _inside(session, world)
        try:
            plan = narrowed(converge(session.declared, with_addons(session, world, briefly=True)), world, scope)
        except (InvalidInput, Refused) as error:
            plan = Plan(session.cluster, [], problems=[f"provision would refuse: {error}"])
    lines = [*_machine_lines(machines), ""]
    lines += [f"API: {world.problem}"] * (world.api in (ApiState.UNKNOWN, ApiState.LOST))
    if session.cluster.control_plane_pools and world.api is not ApiState.ABSENT:
        lines += [_etcd_line(members), _certificate_line(asked, ends)]
    lines += _plan_lines(plan)
    results = {
        "name": session.cluster.name,
        "api": str(world.api),
        "machines": machines,
        "etcd": None if members is None else list(map(_member, members)),
        "certificates": [{"machine": asked, **each} for each in ends.result()] if ends else [],
        "steps": [] if plan.partial else [step.result() for step in plan.steps],
        "problems": [*plan.problems, *plan.refusals],
        "table": lines,
    }
    return ModuleResult(results=results, warnings=plan.warnings, shown=lines)


def _row(world: World, name: str) -> dict[str, Any]:
    found, node = world.machines.get(name), world.nodes.get(name)
    makes_nodes = found.spec.pool.makes_nodes if found else True
    if found is None or not (found.machine.confirmed and found.machine.ready):
        state = "lost" if found is None else "terminal" if found.machine.terminal else str(found.machine.state)
    elif node and not world.is_stale(node):
        state = "Ready" if node.ready else "NotReady"
    else:
        state = "not joined" if makes_nodes and world.api in (ApiState.UP, ApiState.ABSENT) else "running"
    host = found.spec.host if found else None
    return {
        "name": name,
        "pool": found.spec.pool.name if found else world.nodes[name].pool,
        "role": ("control_plane" if world.is_control_plane(name) else "worker") * makes_nodes,
        "address": next(iter(world.addresses_of(name)), host.address if host else ""),
        "version": str(node.version or "") if node else "",
        "state": state,
        "cordon": (node.cordon or "by others") if node and node.unschedulable else "",
    }


def _inside(session: ClusterSession, world: World) -> tuple[str, Sequence[Member] | None, CertificateEnds | None]:
    """Without an API these matter most, so then the first control plane that lets us in is asked."""
    if session.cluster.join:
        return "", None, None
    if world.api is ApiState.UP:
        asked = session.api.control_plane.found.name
        return asked, world.members, world.certificates.get(asked)
    for name, found in sorted(world.machines.items()):
        if world.is_control_plane(name) and found.machine.confirmed and found.machine.ready:
            with contextlib.suppress(MachinistError), contextlib.closing(session.logins.connect(found)) as shell:
                ends, members = read_certificates(shell), None
                with contextlib.suppress(MachinistError):
                    members = Etcd(shell, seconds_per_call=5).members()
                return name, members, ends
    return "", None, None


def _machine_lines(machines: Sequence[Mapping[str, Any]]) -> list[str]:
    """In a large cluster, machines that are well and alike share a line."""

    def likeness(row: Mapping[str, Any]) -> object:
        is_well = row["state"] in ("Ready", "running", "absent") and not row["cordon"]
        crowds = is_well and len(machines) > ROWS_ON_A_SCREEN and row["role"] != "control_plane"
        return (row["pool"], row["version"], row["state"]) if crowds else row["name"]

    counts, rows = Counter(map(likeness, machines)), []
    for row in machines:
        if count := counts.pop(likeness(row), 0):
            shown = {**row, "name": f"{row['name']} and {count - 1} more", "address": ""} if count > 1 else row
            rows.append([shown[key] or "-" for key in _COLUMNS])
    return columns([["MACHINE", *map(str.upper, _COLUMNS[1:])], *rows])


def _member(member: Member) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(member).items() if key not in ("id", "client_url")}


def _etcd_line(members: Sequence[Member] | None) -> str:
    if members is None:
        return "etcd: unknown, as it did not answer."
    unwell = [member.label for member in members if not member.serves]
    parts = [f"{len(members) - len(unwell)} of {len(members)} members healthy"]
    parts += [f"not {some(unwell)}"] * bool(unwell)
    parts += [f"{member.label} leads" for member in members if member.leader]
    return f"etcd: {'; '.join(parts)}."


def _certificate_line(asked: str, ends: CertificateEnds | None) -> str:
    kinds = (("the first", Use.COMPONENT), ("the first CA", Use.AUTHORITY))
    parts = [f"{what} {ends.in_words(use)}" for what, use in kinds if ends and use in map(Use.of, ends.ends)]
    return f"Certificates on {asked}: {'; '.join(parts)}." if parts else "Certificates: unknown."


def _plan_lines(plan: Plan) -> list[str]:
    if plan.partial:
        starts = f" It would start {some(plan.names(*{step.action for step in plan.steps}))}." * bool(plan.operations)
        return [f"What provision would change is unknown until the API answers.{starts}"]
    steps = table(plan.steps)
    if len(steps) > ROWS_ON_A_SCREEN:
        steps = [*steps[:ROWS_ON_A_SCREEN], "and more, which provision --check shows."]
    trouble = [*(f"Refused: {line}" for line in plan.refusals), *plan.problems[:ROWS_ON_A_SCREEN]]
    return [*(["provision would:", *steps] if steps else []), *trouble] or [as_declared(plan)]
