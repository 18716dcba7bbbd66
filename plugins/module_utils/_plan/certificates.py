"""Renewing certificates: the goal of renew_certificates, and the part of it that converge takes by itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from .._model.certificates import CertificateEnds, Use, authority_warning
from .._model.declaration import Declaration
from .._model.journal import MACHINE, Work
from .._model.scope import Scope
from .._model.world import ApiState, FoundMachine, World
from .census import require_own_cluster
from .operation import Budget, Gate, Kind, Stage
from .plan import Action, Plan, Step
from .sequences import Sequences
from .waking import start_steps

MAX_CLOCK_ERROR = 3600
FRESH_SECONDS = 3600

_UNFINISHED = "an earlier run did not finish it"


def renew(declared: Declaration, world: World, scope: Scope) -> Plan:
    """Without an API it is `partial`: machines are started, and then those control planes revived that need it."""
    require_own_cluster(world)
    sequences = Sequences(declared, world)
    nodes = [found for _, found in sorted(world.machines.items()) if found.spec.pool.makes_nodes]
    if world.api is ApiState.UNKNOWN:
        steps = start_steps(sequences, nodes) or _revivals(sequences, nodes)
        reason = "for the API; kubelets come next" if world.certificates_ended else world.problem
        return sequences.plan([*steps, Step(Action.WAIT, "", "", reason)], partial=True)
    world.require_cluster(declared.cluster.name)
    steps, problems = [], []
    for found in (f for f in nodes if f.name in world.nodes and scope.takes(f.name, f.spec.pool.name)):
        name, ends = found.name, world.certificates.get(found.name)
        server = found.spec.pool.is_control_plane
        if ends is None or name in world.unread_certificates:
            why = world.unread_certificates.get(name) or ("It is off." if found.is_down else "We never log in to it.")
            problems += [f"The certificates of {name} were not read. {why}"] * (server or not world.nodes[name].alive)
        elif server and (_is_begun(world, name) or ends.have_ended or not _are_fresh(declared, ends)):
            steps.append(_renewal(sequences, found))
        elif not server and ends.ends_within(0, Use.KUBELET):
            steps.append(_kubelet_login(sequences, found, ends))
    steps += _back_on(sequences, nodes)
    steps.sort(key=lambda step: step.operations[0].stage)
    return sequences.plan(steps, warnings=authority_warning(world.certificates), problems=problems)


def due_renewals(sequences: Sequences, staying: Sequence[str]) -> list[Step]:
    """A control plane that other work has taken out of service is left for the run after that."""
    world, before = sequences.world, sequences.cluster.renew_before
    return [
        _renewal(sequences, world.machines[name])
        for name in staying
        if world.is_control_plane(name) and world.nodes[name].alive
        if (entry := world.work_on(name)) is None or entry.work is Work.RENEW
        if _is_begun(world, name)
        or (name in world.certificates and world.certificates[name].ends_within(before, Use.COMPONENT))
    ]


def approvals(sequences: Sequences, staying: Collection[str], warnings: list[str]) -> list[Step]:
    """Of kubelets' serving requests. A join approves its own."""
    world, steps = sequences.world, []
    for name, request in sorted(world.serving_requests.items()):
        if not (request.pending and name in staying):
            continue
        found = world.machines[name]
        if objection := request.objection(found.machine, found.spec.host):
            warnings.append(f"The serving request {request.name} of {name} is not approved: {objection}.")
        else:
            chain = sequences.chain(Stage.MEND, name, contained=True)
            chain.add(Kind.APPROVE, sequences.subject(name))
            reason = "its kubelet asks for a serving certificate"
            steps.append(Step(Action.APPROVE, name, found.spec.pool.name, reason, chain.take()))
    return steps


def _back_on(sequences: Sequences, machines: Sequence[FoundMachine]) -> list[Step]:
    """There was no API to tell when a revival started those that machine_power had switched off."""
    steps = []
    for found in machines:
        if (entry := sequences.world.work_on(found.name)) and entry.work is Work.OFF and found.machine.ready:
            chain = sequences.chain(Stage.MEND, found.name)
            chain.add(Kind.CLOSE, sequences.subject(found.name), key=MACHINE, void=True)
            steps.append(Step(Action.TIDY, found.name, found.spec.pool.name, "it is on again", chain.take()))
    return steps


def _is_begun(world: World, name: str) -> bool:
    """Fresh files would hide components that still hold the old ones."""
    entry, ends = world.work_on(name), world.certificates.get(name)
    return bool((entry and entry.work is Work.RENEW) or (ends and ends.unfinished))


def _are_fresh(declared: Declaration, ends: CertificateEnds) -> bool:
    """So that a rerun passes over those that the run before has renewed."""
    life = declared.cluster.certificate_validity
    return abs(ends.now + life - ends.first(Use.COMPONENT)) < min(FRESH_SECONDS, life / 3)


def _renewal(sequences: Sequences, found: FoundMachine) -> Step:
    """Those whose etcd member is down go first, as no other may be disturbed until they are back."""
    world, name, subject = sequences.world, found.name, sequences.subject(found.name)
    ends, entry = world.certificates.get(name), world.work_on(name)
    rank = 2 - sequences.is_dead_member(name)
    chain = sequences.chain(Stage.SETTLE, name, rank=rank, budgets=[Budget("renewals", 1, 0)], contained=True)
    noted = entry is None or entry.work in (Work.RENEW, Work.OFF, Work.REPAIR)
    if noted:
        sequences.mark(chain, name, Work.RENEW)
    chain.add(Kind.RENEW, subject, gate=Gate.DISTURB, validity=sequences.cluster.certificate_validity)
    chain.add(Kind.AWAIT_HEALTHY, subject, work=str(Work.RENEW))
    if noted:
        chain.add(Kind.CLOSE, subject, key=MACHINE, void=True, of=str(Work.RENEW))
    away = "".join(f"; {words}" for words in sequences.api_outage(etcd=True, server=True))
    why = _UNFINISHED if _is_begun(world, name) or not ends else _first_end(ends)
    reason, refusal = f"{why}; etcd and the control plane restart{away}", _refusal(world, name, ends) if ends else ""
    return Step(Action.RENEW, name, found.spec.pool.name, reason, chain.take(), refusal=refusal)


def _revivals(sequences: Sequences, machines: Sequence[FoundMachine]) -> list[Step]:
    """All at once and with no wait for health, as etcd needs a quorum of valid members before any can be healthy."""
    world, steps = sequences.world, []
    for found in machines:
        ends = world.certificates.get(found.name)
        if found.spec.pool.is_control_plane and ends and ends.may_be_down:
            chain = sequences.chain(Stage.SETTLE, found.name)
            chain.add(Kind.RENEW, sequences.subject(found.name), validity=sequences.cluster.certificate_validity)
            reason = f"{_first_end(ends)}; by SSH alone; etcd and the control plane restart"
            step = Step(Action.RENEW, found.name, found.spec.pool.name, reason, chain.take())
            steps.append(dataclasses.replace(step, refusal=_refusal(world, found.name, ends)))
    return steps


def _kubelet_login(sequences: Sequences, found: FoundMachine, ends: CertificateEnds) -> Step:
    chain, subject = sequences.chain(Stage.WORKERS, found.name), sequences.subject(found.name)
    chain.add(Kind.RENEW_KUBELET, subject)
    chain.add(Kind.AWAIT_HEALTHY, subject, work=str(Work.RENEW))
    reason, refusal = (
        f"its kubelet's certificate {ends.in_words(Use.KUBELET)}",
        _refusal(sequences.world, found.name, ends),
    )
    return Step(Action.RENEW, found.name, found.spec.pool.name, reason, chain.take(), refusal=refusal)


def _first_end(ends: CertificateEnds) -> str:
    if ends.unfinished and not ends.have_ended:
        return _UNFINISHED
    uses = (Use.COMPONENT, Use.KUBELET) if ends.have_ended else (Use.COMPONENT,)
    return f"a certificate {ends.in_words(*uses)}"


def _refusal(world: World, name: str, ends: CertificateEnds) -> str:
    if abs(error := ends.now - world.now) > MAX_CLOCK_ERROR:
        return (
            f"The clock of {name} is {abs(error) / 3600:.0f} h {'ahead' if error > 0 else 'behind'}, and certificates "
            "go by it. Set the clocks right first."
        )
    if ends.ends_within(0, Use.AUTHORITY):
        return f"A CA on {name} {ends.in_words(Use.AUTHORITY)}, so nothing that it signs is valid. We renew no CA."
    return ""
