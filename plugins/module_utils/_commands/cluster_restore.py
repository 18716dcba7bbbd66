"""cluster_restore: the cluster comes back from an archive, or from the best survivor."""

from __future__ import annotations

import dataclasses

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._model.backup import LATEST
from .._model.restoration import RESTORE, SURVIVOR
from .._model.world import ApiState, ClusterFacts, World
from .._observe.etcd import require_own_etcd
from .._observe.restoration import survey
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import observe
from .._plan.plan import Plan
from .._plan.restore import after_restore, restore
from .cluster_kubeconfig import write_declared_kubeconfig
from .failures import require_no_problems
from .flow import open_run
from .results import result_of, timings_of


def cluster_restore(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    archive, forget = (call.params["archive"] or "").strip(), call.params["forget"]
    archive = LATEST if archive.lower() == LATEST else archive
    if bool(archive) == call.params["from_survivor"]:
        hint = "Give machinist_archive (a path, an S3 URL or latest), or else machinist_from_survivor."
        raise InvalidInput("archive", "or from_survivor is needed, and only one of them.", hint=hint)
    with open_run(call, clients) as run:
        session = run.session
        require_own_etcd(session)

        def look(session: ClusterSession) -> World:
            world = observe(session, doubt=None, locked_out=True)
            if world.api is ApiState.UP and _has_its_data(session, world, archive):
                return run.look(session, addons=False) if RESTORE in world.facts.record else world
            restoration = survey(session, world, archive, forget)
            origin = restoration.origin
            fixed = {key: getattr(origin, key) for key in ("endpoint", "pod_cidr", "service_cidr", "dns_domain")}
            # Whatever the old cluster says of itself is about to be void.
            machines = {
                key: getattr(world, key) for key in ("machines", "strangers", "places", "listed", "where", "now")
            }
            lost = World(api=ApiState.LOST, facts=ClusterFacts(**fixed), emulated=world.emulated, **machines)
            return dataclasses.replace(lost, restoration=restoration)

        def look_again(session: ClusterSession) -> World:
            run.options = {**run.options, "confirm": ""}  # That was for the restore. The rest needs none.
            return run.look(session, awake=True, addons=False)

        def goal(world: World) -> Plan:
            if world.restoration:
                return restore(session.declared, world, world.restoration, forget)
            if RESTORE in world.facts.record:
                return after_restore(session.declared, world, forget)
            return Plan(session.cluster, [])

        report = run.pursue(goal, look, look_again)
        acts, warnings = not call.check_mode and bool(report.steps), list[str]()
        if acts and session.cluster.kubeconfig:
            write_declared_kubeconfig(session, warnings)
        more = timings_of(report.timings, "timing_table")
        if not report.steps:
            more["summary"] = [f"etcd of {session.cluster.name} has its quorum, so there is nothing to restore."]
        result = result_of(report, warnings=warnings, with_problems=not acts, **more)
        problems = [text for text in report.plan.problems if not any(text.startswith(f"{name} ") for name in forget)]
        require_no_problems(problems * acts, result)
        return result


def _has_its_data(session: ClusterSession, world: World, archive: str) -> bool:
    """An earlier run of this restore has come as far as the joins, or no quorum is lost."""
    source = world.facts.record.get(RESTORE, SURVIVOR)
    return not archive or (source != SURVIVOR and (archive == LATEST or session.backups.locate(archive) == source))
