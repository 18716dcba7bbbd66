"""machine_ssh_keys: public keys of the login user, on machines of any backend."""

from __future__ import annotations

import contextlib
from typing import Any

from .._call import ModuleCall, ModuleResult
from .._errors import InvalidInput, MachinistError
from .._host.authorized_keys import change_keys, read_keys
from .._host.ssh.keys import parse_public_key, public_key_of, public_keys
from .._model.spec import MachineSpec
from .._observe.session import REAL_CLIENTS, Clients, ClusterSession
from .._observe.world import check_names, observe
from .._waiting import side_by_side
from .failures import error_of, failure_of
from .flow import open_run


def machine_ssh_keys(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    names, present = call.params.get("names"), call.params.get("state", "present") == "present"
    lines = {
        parse_public_key(line, f"public_keys[{i}]"): " ".join(line.split())
        for i, line in enumerate(call.params["public_keys"])
    }
    with open_run(call, clients) as run:
        session = run.session
        world = observe(session)
        check_names(session, names, world)
        machines = {name: found for name, found in sorted(world.machines.items()) if names is None or name in names}
        if not present:
            for spec in {(found.spec.pool.name, found.spec.ssh): found.spec for found in machines.values()}.values():
                _refuse_lockout(session, spec, set(lines))
        changes: dict[str, list[str]] = {}

        def apply(name: str) -> None:
            with contextlib.closing(session.logins.connect(machines[name], world.nodes.get(name))) as shell:
                authorized = read_keys(shell)
                due = [key for key in lines if (key.split()[1] in authorized) != present]
                if due and not call.check_mode:
                    run.hold_lease()
                    session.begin(name, f"{'adding' if present else 'removing'} {len(due)} keys")
                    change_keys(
                        shell,
                        add=[lines[key] for key in due if present],
                        remove=[key.split()[1] for key in due if not present],
                    )
            if due:
                changes[name] = due

        def attempt(name: str) -> dict[str, Any] | None:
            try:
                apply(name)
            except MachinistError as error:
                return {"phase": "ssh_keys", **failure_of(name, error)}
            return None

        if failures := list(filter(None, side_by_side(attempt, machines, limit=session.cluster.limits.parallel))):
            raise error_of(failures)
        diff = {"before": {}, "after": changes} if present else {"before": changes, "after": {}}
        return ModuleResult(bool(changes), {"changed_machines": sorted(changes)}, diff if changes else None)


def _refuse_lockout(session: ClusterSession, spec: MachineSpec, leaving: set[str]) -> None:
    """With several keys at hand we cannot tell which one a machine accepts, so none of them may go."""
    ours = set(public_keys(spec.ssh, session.credentials))
    if session.logins.own_key.exists() and session.fleet.backend(spec.pool).local:
        given = spec.ssh.private_key_file or session.credentials.ssh_private_key
        ours = ours if given else {public_key_of(session.logins.own_key)}
    if ours & leaving:
        hint = "Add a new key, name it in ssh.private_key_file, then remove this one."
        raise InvalidInput("public_keys", f"holds a key that we log in to pool {spec.pool.name} with.", hint=hint)
