"""The one place where our commands meet Ansible."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._base.call import ModuleCall, ModuleResult
from .._base.errors import InvalidInput, MachinistError
from .._base.folders import WORKING_FOLDER_VARIABLE
from .._base.progress import Progress


class _QuietModule(AnsibleModule):
    """Keeps its arguments, which hold user data and kubeconfigs, out of the system log and out of its result."""

    def _load_params(self) -> None:
        super()._load_params()
        self.given = dict(self.params)

    def _log_invocation(self) -> None:
        pass

    def _return_formatted(self, kwargs: dict[str, Any]) -> None:
        super()._return_formatted({**kwargs, "invocation": {}})


def collect_rarely() -> None:
    """Imports and listings make many objects that stay, which Python would search for cycles again and again."""
    gc.set_threshold(100_000)


@dataclass(frozen=True)
class Module:
    """`constraints` are AnsibleModule's, such as required_by. sweeps: without `names` it may change any machine."""

    command: Callable[[ModuleCall], ModuleResult]
    options: Mapping[str, Any]
    constraints: Mapping[str, Any] = field(default_factory=dict)
    sweeps: bool = False

    def check_given(self, arguments: Mapping[str, Any]) -> None:
        """Ansible takes null for an option that was left out, and a variable that came out empty must not mean all."""
        if self.sweeps and arguments.get("names", ()) is None:
            raise InvalidInput("names", "is null.", hint="Give a list. To mean every machine, leave the option out.")

    def answer(self, call: ModuleCall, *, diff: bool) -> tuple[dict[str, Any], list[str]]:
        """The task's result, failed or not, and its warnings. Secrets are masked in all that may quote one."""
        progress = call.progress
        collect_rarely()
        try:
            result = self.command(call)
        except MachinistError as error:
            progress.show(error.shown)
            return {**_masked(error.details, progress), "failed": True, "msg": progress.mask(str(error))}, []
        except Exception as error:
            if (text := progress.mask(str(error))) == str(error):
                raise
            raise RuntimeError(f"{type(error).__name__}: {text}").with_traceback(error.__traceback__) from None
        progress.show(result.shown)
        shown = {"diff": result.diff} if result.diff and diff else {}
        return {"changed": result.changed, **shown, **result.results}, list(map(progress.mask, result.warnings))

    def main(self) -> None:
        """Run as Ansible runs any module, and exit. Usually the action plugin calls `answer` itself."""
        module = _QuietModule(argument_spec=dict(self.options), supports_check_mode=True, **self.constraints)
        try:
            self.check_given(module.given)
        except InvalidInput as error:
            module.fail_json(msg=str(error), exception=None)
        progress = Progress(secrets=module.no_log_values)
        # Ansible would blank each secret wherever it occurs, so the password "shop" would garble the name shop-work-0.
        module.no_log_values.clear()
        os.chdir(os.environ.get(WORKING_FOLDER_VARIABLE) or ".")
        result, warnings = self.answer(ModuleCall(module.params, module.check_mode, progress), diff=module._diff)
        for warning in warnings:
            module.warn(warning)
        if result.pop("failed", False):
            module.fail_json(exception=None, **result)
        module.exit_json(**result)


def _masked(value: Any, progress: Progress) -> Any:
    if isinstance(value, str):
        return progress.mask(value)
    if isinstance(value, Mapping):
        return {key: _masked(item, progress) for key, item in value.items()}
    return [_masked(item, progress) for item in value] if isinstance(value, list) else value
