"""cluster_discover: the declaration of a cluster that exists. It changes nothing in that cluster."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput
from .._kube.kubeconfig import is_content
from .._kube.survey import read_survey
from .._model.credentials import parse_credentials
from .._model.discovery import as_text, declaration_of, remarks
from .._model.findings import findings_of
from .._model.journal import Adoption, Standing
from .._model.survey import HostSurvey, Survey
from .._model.values import DNS_LABEL, LocalPath
from .._observe.adoption import survey_hosts
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._plan.adopted import limits_in_words

Ways = dict[str, dict[str, Any]]


def cluster_discover(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    params = call.params
    name, kubeconfig = DNS_LABEL.parse(params["name"], "name"), params["kubeconfig"]
    if params["hosts_from"] and not params["hosts"]:
        raise InvalidInput("hosts_from", "has no host in Ansible's inventory.")
    way_in = kubeconfig or parse_credentials(params["credentials"], os.environ).join_kubeconfig
    output = Path(LocalPath().parse(params["output"], "output")) if params["output"] else None
    with clients.connect(way_in, context=params["context"] or None) as client:
        survey = read_survey(client, name)
    survey, ways, warnings = _with_hosts(call, clients, survey)
    findings = findings_of(survey, name)
    join = {
        "kubeconfig": kubeconfig if kubeconfig and not is_content(kubeconfig) else None,
        "context": params["context"],
    }
    given = {"ssh": params["ssh"], "join": {key: value for key, value in join.items() if value}}
    declaration = declaration_of(name, survey, findings, ways, given)
    adoption = Adoption(standing=Standing.BEGUN, limits=findings.limits, holders=findings.holders)
    results = {
        "refusals": [*findings.refusals, *([] if findings.refusals else _misfits(declaration, clients))],
        "limits": limits_in_words(adoption, {node: found.grade for node, found in findings.nodes.items()}),
        "unexpressed": [
            f"The first upgrade would lose on {node}: {'; '.join(found.unexpressed)}."
            for node, found in findings.nodes.items()
            if found.unexpressed
        ],
        "notes": remarks(survey, findings, declaration),
    }
    lines = [f"adopt will refuse it: {text}" for text in results["refusals"]]
    lines += [*results["limits"], *results["unexpressed"], *results["notes"]]
    text = as_text(declaration, lines)
    changed = output is not None and _write(output, text, check_mode=call.check_mode)
    return ModuleResult(
        changed=changed,
        results={**results, "declaration": declaration, "text": text},
        diff={"before": "", "after": text} if changed else None,
        warnings=warnings,
        shown=[*lines, f"The declaration is in {output}."] if output and not call.check_mode else text.splitlines(),
    )


def _with_hosts(call: ModuleCall, clients: Clients, survey: Survey) -> tuple[Survey, Ways, list[str]]:
    """And how each Node is reached. Which Node a host is, its kubelet's certificate says."""
    ssh, listed = call.params["ssh"], call.params["hosts"] or []
    ways: Ways = {name: {"address": node.address} for name, node in survey.nodes.items() if node.address}
    if ssh is None and not listed:
        return survey, ways, []
    wanted = [name for name in ways if survey.has_own_etcd or not survey.nodes[name].is_control_plane]
    hosts: Sequence[Mapping[str, Any]] = listed or [{"name": name, **ways[name]} for name in wanted]
    cluster = {"name": "discovery", "backend": "ssh", "bootstrap": "none", "ssh": ssh}
    given = {
        "cluster": {**cluster, "pools": [{"name": "all", "hosts": hosts}]},
        "credentials": call.params["credentials"],
    }
    with ClusterSession(ModuleCall(given, True, call.progress), clients) as session:
        answers, parsed = survey_hosts(session, survey), session.cluster.pools[0].hosts_by_name
    read, warnings = dict[str, HostSurvey](), []
    for host in ({"name": each} if isinstance(each, str) else each for each in hosts):
        answer, address = answers[host["name"]], parsed[host["name"]].address
        if isinstance(answer, str):
            warnings.append(f"{address} was not read. {answer}")
        elif why := survey.why_not(answer.node, answer) if answer.node in ways else "no Node has its kubelet's name":
            warnings.append(f"{address} is left out: {why}.")
        else:
            read[answer.node], inside = answer, survey.nodes[answer.node].address
            way = (
                {"inventory_host": host["inventory_host"]} if "inventory_host" in host else {**host, "address": address}
            )
            way |= {"node_ip": inside} if address != inside else {}
            ways[answer.node] = {key: value for key, value in way.items() if key != "name"}
    return dataclasses.replace(survey, hosts=read), ways, warnings


def _misfits(declaration: Mapping[str, Any], clients: Clients) -> list[str]:
    """What our own rules have against it. The inventory's part is not at hand."""
    pools = [{**pool, "hosts": [host["name"] for host in pool["hosts"]]} for pool in declaration["pools"]]
    try:
        clients.registry.parse({**declaration, "pools": pools})
    except InvalidInput as error:
        return [str(error)]
    return []


def _write(file: Path, text: str, *, check_mode: bool) -> bool:
    try:
        if file.exists():
            if file.read_bytes() != text.encode():
                raise InvalidInput("output", f"{file} exists, and says something else.", hint="Name another file.")
            return False
        if not check_mode:
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput("output", f"{file} cannot be written: {error.strerror}.") from error
    return True
