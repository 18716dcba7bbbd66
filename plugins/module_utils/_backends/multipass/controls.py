"""Changes to a VM that is known to be ours."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path

from ..._base.errors import MachinistError
from ..base import Context
from .client import Client, Failed, Overdue
from .survey import Vm


class Controls:
    def __init__(self, client: Client, context: Context) -> None:
        self._client = client
        self._progress = context.progress
        self.boot_seconds = context.cluster.timeouts.seconds("boot")
        self.stop_seconds = context.cluster.timeouts.seconds("delete")

    def turn_on(self, vm: Vm) -> None:
        state = vm.instance.state
        if vm.instance.running or state in ("Starting", "Restarting"):
            return
        if state == "Unknown":
            self.turn_off(vm)  # Multipass starts nothing from this state.
        self.start(vm)

    def start(self, vm: Vm) -> None:
        """For a VM that is off, even if `vm` was read before it was turned off."""
        self._restore_mark_source(vm)
        if vm.instance.state == "Deleted":
            self._client.recover(vm.instance.name)
        with contextlib.suppress(Overdue):  # It goes on booting, and the caller waits for it.
            self._client.start(vm.instance.name, self.boot_seconds)

    def turn_off(self, vm: Vm) -> None:
        name = vm.instance.name
        if vm.instance.state in ("Stopped", "Deleted"):
            return
        if vm.instance.state == "Suspended":
            self.start(vm)  # Cutting the power would lose what the guest has not yet written.
        try:
            self._client.stop(name, self.stop_seconds)
        except (Failed, Overdue) as error:
            self._progress.say(name, f"cutting the power: {error}")
            self._client.stop(name, self.stop_seconds, force=True)

    def set_mounts(self, vm: Vm, wanted: Mapping[str, str]) -> None:
        name, present = vm.instance.name, vm.user_mounts
        for target in present:
            if not same_source(present[target], wanted.get(target)):
                self._client.unmount(name, target)
        for target in sorted(wanted):
            if not same_source(wanted[target], present.get(target)):
                try:
                    self._client.mount(name, wanted[target], target, self.boot_seconds)
                except Failed as error:
                    hint = "The snap sees only visible folders of your home, and the guest needs multipass-sshfs."
                    raise MachinistError(f"{wanted[target]} cannot be mounted in {name}: {error}", hint=hint) from error

    @staticmethod
    def _restore_mark_source(vm: Vm) -> None:
        """Multipass drops a mount whose source is gone."""
        if vm.mark_source:
            with contextlib.suppress(OSError):
                Path(vm.mark_source).mkdir(parents=True, exist_ok=True)


def same_source(one: str, other: str | None) -> bool:
    """Multipass may report a source with its links resolved."""
    return other is not None and (one == other or Path(one).resolve() == Path(other).resolve())
