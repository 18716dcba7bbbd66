"""Looking at a cluster whose hosts need not have our marks: for adopt, release and discover."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from functools import partial

from .._base.errors import MachinistError, Refused, Unreachable
from .._base.waiting import answers_by_name, side_by_side
from .._host.adoption import survey_host
from .._host.etcd import Etcd
from .._kube.journal import read_journal
from .._kube.survey import read_survey
from .._model.machine import State
from .._model.survey import HostSurvey, Survey
from .._model.world import ApiState, FoundMachine, World
from . import fresh
from .session import ClusterSession


def observe_unmarked(session: ClusterSession) -> tuple[World, Survey]:
    """Its machines are the declared hosts that are Nodes, with marks or without."""
    cluster, fleet, api = session.cluster, session.fleet, session.api
    hosts = {
        name: dataclasses.replace(
            found, machine=dataclasses.replace(found.machine, state=State.RUNNING, confirmed=True)
        )
        for name, found in fleet.list_machines().machines.items()
        if found.spec.host and found.spec.pool.makes_nodes
    }
    api.expect_adoption()
    search = api.locate(
        [found for found in hosts.values() if found.spec.pool.is_control_plane], "", lambda found: found
    )
    if search.api is not ApiState.UP:
        raise Refused(search.problem or "No declared control plane holds a cluster.", hint="Nothing has changed.")
    survey = api.ask("the cluster", partial(read_survey, cluster=cluster.name))
    present = [found for name, found in hosts.items() if name in survey.nodes]
    read = side_by_side(partial(_read, session, survey), present, limit=cluster.limits.parallel)
    machines = {found.name: found for found, _ in read}
    nodes = {
        name: dataclasses.replace(node, pool=machines[name].spec.pool.name) if name in machines else node
        for name, node in survey.nodes.items()
    }
    members, unlisted = None, {}
    try:
        members = Etcd(api.control_plane.shell).members() if survey.has_own_etcd and not cluster.join else None
    except Unreachable as error:
        unlisted["etcd"] = f"etcd's members could not be read. {error}"
    world = World(
        api=ApiState.UP,
        machines=machines,
        nodes={name: node for name, node in nodes.items() if node.pool},
        other_nodes={name: node for name, node in nodes.items() if not node.pool},
        members=members,
        unlisted=unlisted,
        facts=fresh.facts(session),
        journal=api.ask("the journal", partial(read_journal, cluster=cluster.name)),
        places=fleet.places,
        now=api.client.now(),
    )
    return world, dataclasses.replace(survey, hosts={found.name: host for found, host in read})


def _read(session: ClusterSession, survey: Survey, found: FoundMachine) -> tuple[FoundMachine, HostSurvey]:
    machine = session.fleet.backend(found.spec.pool).inspect(found.spec, found.machine) or found.machine
    if not machine.confirmed or (machine.marks is None and machine.uid):
        raise Refused(f"{found.name} cannot be read, or is another's: {machine.reason}", hint="Nothing has changed.")
    found = dataclasses.replace(found, machine=machine)
    return found, _survey(session, survey, found)


def _survey(session: ClusterSession, survey: Survey, found: FoundMachine) -> HostSurvey:
    with contextlib.closing(session.logins.connect(found)) as shell:
        return survey_host(shell, survey, [file.path for file in found.spec.pool.files])


def survey_hosts(session: ClusterSession, survey: Survey) -> Mapping[str, HostSurvey | str]:
    """Of each declared host, by its name; or why it could not be read."""

    def attempt(name: str) -> HostSurvey | str:
        try:
            return _survey(session, survey, hosts[name])
        except MachinistError as error:
            return str(error)

    hosts = session.fleet.list_machines().machines
    return answers_by_name(attempt, hosts, limit=session.cluster.limits.parallel)
