"""bootstrap_check: each machine's way from existing to a Ready Node, and the first thing wrong on it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import MachinistError, TimedOut, Unreachable
from .._base.waiting import NotYet, side_by_side, wait_for
from .._host.certificates import read_certificates
from .._host.checksums import changed_by_hand
from .._host.holding import declared_quota
from .._host.probe import Probe, log_of, probe
from .._host.shell import Shell
from .._kube.client import KubeClient
from .._kube.network_policies import unenforced
from .._model.certificates import CertificateEnds, Use, authority_warning
from .._model.machine import State
from .._model.naming import some
from .._model.phases import Phase, Reason
from .._model.quorum import NO_SPACE
from .._model.scope import Scope
from .._model.spec import Bootstrap
from .._model.world import ApiState, FoundMachine, World
from .._observe import fresh
from .._observe.etcd import with_etcd
from .._observe.pod_network import Finding, PodNetwork
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_scope, observe
from .._plan.tables import columns
from .machine_info import missing_machines

CHECKS = ("exists", "on", "ssh", "cloud_init", "kubeadm", "node_ready", "provider_id", "pod_network", "files")
NEARLY_FULL = 0.8


@dataclass
class Report:
    """A check that is missing from `checks` could not be made. `final`: waiting will not mend the problem."""

    name: str
    checks: dict[str, bool] = field(default_factory=dict)
    problem: str = ""
    final: bool = False
    unchecked: list[str] = field(default_factory=list)
    certificates: CertificateEnds | None = None
    changed_files: list[str] = field(default_factory=list)

    def note(self, check: str, passed: bool, problem: str, *, final: bool = False) -> bool:
        self.checks[check] = passed
        if not passed and not self.problem:
            self.problem, self.final = f"{check}: {problem}", final
        return passed

    def result(self) -> dict[str, Any]:
        checks = {check: self.checks.get(check) for check in CHECKS}
        return {
            "name": self.name,
            "ok": not self.problem,
            **checks,
            "problem": self.problem,
            "changed_files": self.changed_files,
            "unchecked": self.unchecked,
            "certificates": self.certificates.result() if self.certificates else [],
        }


def bootstrap_check(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names = call.params.get("names")
    with ClusterSession(call, clients) as session:
        reports: dict[str, Report] = {}
        network, last = PodNetwork(session), World(api=ApiState.UNKNOWN)

        def look() -> bool | NotYet:
            nonlocal last
            world = last = observe(session)
            scope = check_scope(session, Scope.of(call.params), world)
            for name in [name for name, report in reports.items() if report.problem]:
                del reports[name]
            due = [
                found
                for name, found in world.machines.items()
                if scope.takes(name, found.spec.pool.name) and name not in reports
            ]
            check = partial(_check, session, world, network=network, deep=call.params["deep"])
            checked = side_by_side(check, due, limit=session.cluster.limits.parallel)
            reports.update({report.name: report for report in checked})
            for machine in missing_machines(session, world, names):
                if scope.takes(machine["name"], machine["pool"]):
                    report = reports[machine["name"]] = Report(machine["name"])
                    report.note("exists", False, "there is no such machine; run provision", final=True)
            wrong = [report for report in reports.values() if report.problem]
            return NotYet() if wrong and not any(report.final for report in wrong) else True

        if isinstance(look(), NotYet) and (timeout := call.params.get("timeout") or 0):
            with contextlib.suppress(TimedOut):
                wait_for(
                    look,
                    subject=session.cluster.name,
                    what="all machines",
                    timeout=timeout,
                    progress=session.progress,
                    interval=3,
                )
        ordered = [reports[name] for name in sorted(reports)]
        words = {True: "yes", False: "NO", None: "-"}
        shown = [check for check in CHECKS if check != "files" or call.params["deep"]]
        rows = [[report.name, *(words[report.checks.get(check)] for check in shown)] for report in ordered]
        table = columns([["MACHINE", *map(str.upper, shown)], *rows])
        members = _etcd_members(session, last)
        results = {"machines": [report.result() for report in ordered], "table": table, "etcd": members}
        ends = {report.name: report.certificates for report in ordered if report.certificates}
        session.progress.show([*table, *_certificate_table(ends), *_etcd_table(members)])
        if wrong := sorted((report for report in ordered if report.problem), key=lambda report: not report.final):
            others = f"\nAlso wrong: {some([report.name for report in wrong[1:]])}." if wrong[1:] else ""
            raise MachinistError(f"{wrong[0].name} fails the check {wrong[0].problem}{others}", details=results)
        if alarms := sorted({alarm for member in members for alarm in member["alarms"]}):
            hint = "Run defragment." if alarms == [NO_SPACE] else "Replace that member, or run restore."
            raise MachinistError(f"etcd has the alarm {some(alarms)}, and takes no writes.", hint=hint, details=results)
        warnings = authority_warning(ends) + [
            f"A certificate of {name} {read.in_words(Use.COMPONENT)}. Run provision, or renew_certificates."
            for name, read in ends.items()
            if read.ends_within(session.cluster.renew_before, Use.COMPONENT)
        ]
        warnings += [
            f"etcd on {member['name']} has {member['size'] / member['quota']:.0%} of its quota. Run defragment."
            for member in members
            if member["size"] > member["quota"] * NEARLY_FULL
        ]
        reasons = dict.fromkeys(
            line for report in ordered for line in report.unchecked if line.startswith(("pod_", "files"))
        )
        warnings += [f"Not checked: {line}." for line in reasons]
        if problem := _unenforced_policies(session, call.params.get("timeout") or 0):
            if session.cluster.network.policies != "ignore":
                raise MachinistError(problem, hint="See network.policies.", details=results)
            warnings.append(problem)
        return ModuleResult(results=results, warnings=warnings)


def _etcd_members(session: ClusterSession, world: World) -> list[dict[str, Any]]:
    statuses = with_etcd(session, world).etcd
    return [
        {
            "name": member.label,
            "size": status.size,
            "in_use": status.in_use,
            "quota": status.quota or declared_quota(session.cluster),
            "alarms": sorted(kind for whose, kind in status.alarms if whose == member.id),
        }
        for member in world.members or ()
        if (status := statuses.get(member.id))
    ]


def _etcd_table(members: list[dict[str, Any]]) -> list[str]:
    rows = [
        [
            each["name"],
            *(f"{each[key] >> 20} MiB" for key in ("size", "in_use", "quota")),
            " ".join(each["alarms"]) or "none",
        ]
        for each in members
    ]
    return ["", *columns([["ETCD", "SIZE", "IN USE", "QUOTA", "ALARMS"], *rows])] if rows else []


def _certificate_table(ends: Mapping[str, CertificateEnds]) -> list[str]:
    """A column for each control plane."""
    days = {
        name: {each["path"].removeprefix("/etc/kubernetes/"): each["end"][:10] for each in read.result()}
        for name, read in ends.items()
        if Use.COMPONENT in map(Use.of, read.ends)
    }
    paths = dict.fromkeys(path for listed in days.values() for path in listed)
    rows = [[path, *(listed.get(path, "-") for listed in days.values())] for path in paths]
    return ["", *columns([["CERTIFICATE", *(f"ENDS ON {name}" for name in days)], *rows])] if rows else []


def _unenforced_policies(session: ClusterSession, timeout: int) -> str:
    """Another pod network answers for itself."""
    problem = ""

    def enforced(client: KubeClient) -> bool | NotYet:
        nonlocal problem
        names, why = unenforced(client)
        problem = f"The NetworkPolicies {some(names)} have no effect: {why}." * bool(names)
        return NotYet(why) if names and session.cluster.network.policies != "ignore" else True

    if session.api.is_open and session.declared.uses_builtin_network(fresh.facts(session)):
        try:
            session.api.ask("the enforcing of policies", enforced, timeout=timeout)
        except TimedOut:
            if not problem:
                raise
    return problem


def _check(session: ClusterSession, world: World, found: FoundMachine, network: PodNetwork, deep: bool) -> Report:
    report, machine, pool = Report(found.name), found.machine, found.spec.pool
    if not machine.confirmed:
        report.note("ssh", False, machine.reason)
        return report
    report.note("exists", True, "")
    state = f"it is {machine.state}{f': {machine.reason}' if machine.reason else ''}"
    if not report.note("on", machine.ready, state, final=machine.terminal or machine.state is State.STOPPED):
        return report
    node = world.nodes.get(found.name)
    if pool.bootstrap is Bootstrap.CLOUD_INIT:
        report.unchecked.append("ssh and cloud_init: a machine with bootstrap: cloud_init is never logged in to")
        if world.api is ApiState.UP:
            report.note(
                "kubeadm", node is not None and not world.is_stale(node), "it has not joined from its user data"
            )
    else:
        try:
            with contextlib.closing(session.logins.connect(found, node)) as shell:
                seen = probe(shell)
                report.note("ssh", True, "")
                _check_inside(report, found, shell, seen)
                if deep and seen.joined and not seen.busy:
                    _check_files(report, shell)
        except MachinistError as error:
            report.note("ssh", False, str(error))
    if not pool.makes_nodes or report.problem:
        return report
    if node is None:
        report.note("node_ready", False, world.problem or "it has no Node")
    elif node.lacks_only_network and session.cluster.network.cni == "none":
        report.unchecked.append("node_ready: it lacks only the pod network, which cni: none leaves to you")
    else:
        report.note("node_ready", node.ready, node.readiness.message)
    if node and machine.provider_id and "provider-id" not in pool.kubeadm.kubelet_args:
        problem = f"its Node has {node.provider_id or 'none'}, not {machine.provider_id}"
        report.note(
            "provider_id",
            session.fleet.has_provider_id(found, node.provider_id),
            problem,
            final=bool(node.provider_id),
        )
    if node and not report.problem:
        try:
            finding = network.examine(found, node, world)
        except Unreachable as error:
            finding = Finding(str(error))
        if finding.unchecked:
            report.unchecked.append(f"pod_network: {finding.unchecked}")
        else:
            report.note("pod_network", not finding.problem, finding.problem)
    return report


def _check_files(report: Report, shell: Shell) -> None:
    if (changed := changed_by_hand(shell)) is None:
        report.unchecked.append("files: no phase has noted them yet")
        return
    report.changed_files = changed
    listed = some([ascii(path)[1:-1] for path in changed])
    report.note(
        "files", not changed, f"changed by hand: {listed}; provision with machinist_deep puts them back", final=True
    )


def _check_inside(report: Report, found: FoundMachine, shell: Shell, seen: Probe) -> None:
    pool = found.spec.pool
    if seen.cloud_init == "absent" or Phase.CLOUD_INIT in pool.skip_phases:
        report.unchecked.append("cloud_init: it is skipped, or the machine has none")
    elif seen.cloud_init == "running":
        report.note("cloud_init", False, "it has not finished")
    else:
        report.note("cloud_init", seen.cloud_init == "done", seen.cloud_init_errors, final=True)
    if pool.user_data:
        if seen.sentinel or seen.kubernetes_files:
            report.note("kubeadm", True, "")
        elif "bootstrap-success.complete" in pool.user_data:
            report.note(
                "kubeadm",
                False,
                "its user data has not written Cluster API's sentinel",
                final=seen.cloud_init == "done",
            )
        else:
            report.unchecked.append("kubeadm: its own user data writes no sentinel")
    if not pool.makes_nodes:
        return
    failed = next(
        (phase for phase in Phase if seen.condition(phase).reason in (Reason.FAILED_INIT, Reason.FAILED_UPDATE)), None
    )
    if failed and not seen.busy:
        report.note("kubeadm", False, f"phase {failed} failed:\n{log_of(shell, failed)}", final=True)
    else:
        report.note("kubeadm", seen.joined, "it is running" if seen.busy else "it has not run to its end")
    report.certificates = ends = read_certificates(shell)
    if ends.have_ended:
        report.note("node_ready", False, f"a certificate {ends.in_words(*Use)}; run renew_certificates", final=True)
