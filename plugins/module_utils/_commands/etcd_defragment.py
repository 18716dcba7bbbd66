"""etcd_defragment: etcd's members give their free space back."""

from __future__ import annotations

from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._observe.etcd import observe_etcd
from .._observe.session import REAL_CLIENTS, Clients
from .._plan.backup import defragment
from .flow import open_run
from .results import result_of


def etcd_defragment(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    with open_run(call, clients) as run:
        report = run.pursue(lambda world: defragment(run.session.declared, world), observe_etcd)
        settled: dict[str, Any] = (
            {} if report.plan.steps else {"summary": ["No member of etcd has space worth giving back."]}
        )
        return result_of(report, **settled)
