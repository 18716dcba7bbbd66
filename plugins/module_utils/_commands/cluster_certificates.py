"""cluster_certificates: certificates are renewed now, also those that have ended."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, TimedOut
from .._base.waiting import NotYet
from .._kube.nodes import list_nodes
from .._model.naming import some
from .._model.scope import Scope
from .._model.world import ApiState, World
from .._observe.certificates import ask_machines
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe, observe_awake
from .._plan.certificates import renew
from .._plan.plan import Action, Plan
from .cluster_kubeconfig import write_declared_kubeconfig
from .failures import require_no_problems
from .flow import open_run
from .results import names_in, result_of


def cluster_certificates(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        session, scope = run.session, Scope.of(call.params)
        if session.cluster.join or not session.cluster.has_nodes:
            raise InvalidInput("cluster", "declares no cluster of our own, so we have no CA to renew with.")

        def read(world: World) -> World:
            """Without an API, only control planes can be mended, and all of them must be."""
            names = [
                name
                for name, found in sorted(world.machines.items())
                if found.spec.pool.logs_in and found.machine.confirmed and not found.is_down
                if (
                    scope.takes(name, found.spec.pool.name)
                    if world.api is ApiState.UP
                    else world.is_control_plane(name)
                )
            ]
            return ask_machines(session, world, names, patient=bool(run.woken))

        def goal(world: World) -> Plan:
            return renew(session.declared, world, run.scope(world) if world.api is ApiState.UP else scope)

        report = run.pursue(
            goal,
            lambda session: read(observe(session)),
            lambda session: read(observe_awake(session, or_ended=True)),
            lambda session: read(observe_awake(session)),
        )
        acts, warnings = not call.check_mode, list[str]()
        changed = any(step.operations for step in report.steps)
        if acts and session.cluster.kubeconfig:
            changed |= write_declared_kubeconfig(session, warnings)
        problems = [*report.plan.problems, *(_silent(session, report.world) if acts and report.woke else ())]
        judged = some([name for name in sorted(report.world.certificates) if report.world.is_control_plane(name)])
        settled = [
            f"The certificates of {judged} were made within the hour."
            if judged
            else "No kubelet's certificate has ended, and no control plane was chosen."
        ]
        more = {} if report.plan.steps else {"summary": settled * (not (report.woke or problems))}
        renewed = names_in(report, Action.RENEW)
        result = result_of(report, changed=changed, warnings=warnings, with_problems=not acts, renewed=renewed, **more)
        require_no_problems(problems if acts else [], result)
        return result


def _silent(session: ClusterSession, world: World) -> Sequence[str]:
    """After an outage a Node shows what it last showed, so it must tell of its machine's present boot."""
    boots = {name: ends.boot_id for name, ends in world.certificates.items() if ends.boot_id}
    late: list[str] = []

    def have_reported(_: object) -> bool | NotYet:
        nodes = (node for node in list_nodes(session.api.client, session.cluster.name) if node.name in boots)
        late[:] = [node.name for node in nodes if not (node.alive and node.boot_id == boots[node.name])]
        return NotYet(some(late)) if late else True

    with contextlib.suppress(TimedOut):
        session.api.ask("the Nodes", have_reported)
    return [f"The API is back, but {some(late)} has not reported as Ready. Run bootstrap_check."] * bool(late)
