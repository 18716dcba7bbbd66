"""cluster_backup and cluster_backup_info: a cluster's archives."""

from __future__ import annotations

from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import MachinistError
from .._model.backup import ArchiveName
from .._model.stored import fields_of
from .._observe.etcd import observe_etcd
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._plan.backup import back_up
from .._plan.tables import columns
from .flow import open_run
from .results import result_of


def cluster_backup(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        run.session.backups.require_writable()
        report = run.pursue(
            lambda world: back_up(run.session.declared, world, run.session.backups.declared), observe_etcd
        )
        return result_of(report, archive=next(iter(report.archives), None), pruned=list(report.archives[1:]))


def cluster_backup_info(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    """It contacts no machine."""
    with ClusterSession(call, clients) as session:
        backups, wanted = session.backups, call.params["archive"]
        listed = backups.listed() if session.cluster.backup or not wanted else {}
        archives = {backups.location_of(name): _described(name, size) for name, size in listed.items()}
        if wanted:
            location = backups.locate(wanted)
            archives = {location: archives.get(location) or {"size": backups.size_of(location)}}
        problems = []
        for location, facts in archives.items() if call.params["verify"] else ():
            try:
                origin = backups.open(location).contents.origin
                facts |= {"verified": True, "manifest": fields_of(origin)}
            except MachinistError as error:
                facts["verified"] = False
                problems.append(str(error))
            backups.close()
        words = {True: "yes", False: "NO", None: "-"}
        rows = [
            [location, facts.get("taken", "-"), f"{facts['size'] >> 20} MiB", words[facts.get("verified")]]
            for location, facts in archives.items()
        ]
        table = columns([["ARCHIVE", "TAKEN", "SIZE", "VERIFIED"], *rows])
        results = {"archives": [{"location": key, **facts} for key, facts in archives.items()], "table": table}
        if problems:
            failure = MachinistError("\n".join(problems[:10]), details=results)
            failure.shown = table
            raise failure
        return ModuleResult(results=results, shown=table)


def _described(name: ArchiveName, size: int) -> dict[str, Any]:
    return {"taken": name.time, "size": size, "before": name.before, "encrypted": name.encrypted}
