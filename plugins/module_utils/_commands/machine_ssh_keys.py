"""machine_ssh_keys: public keys of the login user, on machines of any backend."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError
from .._base.waiting import side_by_side
from .._host.authorized_keys import change_keys, read_keys
from .._host.shell import Shell
from .._host.ssh.keys import parse_public_key
from .._observe.session import REAL_CLIENTS, Clients
from .._observe.world import observe
from .failures import error_of, failure_of
from .flow import open_run


def machine_ssh_keys(call: ModuleCall, clients: Clients = REAL_CLIENTS) -> ModuleResult:
    present = call.params.get("state", "present") == "present"
    lines = {
        parse_public_key(line, f"public_keys[{i}]"): " ".join(line.split())
        for i, line in enumerate(call.params["public_keys"])
    }
    with open_run(call, clients) as run:
        session = run.session
        world = observe(session)
        scope = run.scope(world)
        machines = {n: found for n, found in sorted(world.machines.items()) if scope.takes(n, found.spec.pool.name)}
        leaving = set() if present else set(lines)
        specs = {(found.spec.pool.name, found.spec.ssh): found.spec for found in machines.values()}
        at_hand = {key: set(session.logins.keys_in_use(spec)) for key, spec in specs.items()}
        for (pool, _), keys in at_hand.items():
            _refuse_lockout(f"pool {pool}", keys, leaving)
        changes: dict[str, list[str]] = {}
        accepted: dict[str, set[str]] = {}

        def read(name: str, shell: Shell) -> None:
            authorized, spec = read_keys(shell), machines[name].spec
            accepted[name] = {key for key in at_hand[spec.pool.name, spec.ssh] if key.split()[1] in authorized}
            if due := [key for key in lines if (key.split()[1] in authorized) != present]:
                changes[name] = due

        def write(name: str, shell: Shell) -> None:
            run.hold_lease()
            session.begin(name, f"{'adding' if present else 'removing'} {len(changes[name])} keys")
            add = [lines[key] for key in changes[name] if present]
            change_keys(shell, add=add, remove=[key.split()[1] for key in changes[name] if not present])

        def on_each(names: Iterable[str], work: Callable[[str, Shell], None]) -> list[dict[str, Any]]:
            def attempt(name: str) -> dict[str, Any] | None:
                try:
                    with contextlib.closing(session.logins.connect(machines[name], world.nodes.get(name))) as shell:
                        work(name, shell)
                except MachinistError as error:
                    return {"phase": "ssh_keys", **failure_of(name, error)}
                return None

            return list(filter(None, side_by_side(attempt, list(names), limit=session.cluster.limits.parallel)))

        failures = on_each(machines, read)
        for name in sorted(accepted):
            _refuse_lockout(name, accepted[name], leaving)
        if failures := failures + on_each(() if call.check_mode else sorted(changes), write):
            raise error_of(failures)
        diff = {"before": {}, "after": changes} if present else {"before": changes, "after": {}}
        return ModuleResult(bool(changes), {"changed_machines": sorted(changes)}, diff if changes else None)


def _refuse_lockout(where: str, ours: set[str], leaving: set[str]) -> None:
    if ours and ours <= leaving:
        hint = "Add a new key, name it in ssh.private_key_file, then remove this one."
        raise InvalidInput("public_keys", f"holds the last key that we can log in to {where} with.", hint=hint)
