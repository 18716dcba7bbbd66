"""The one place where our code meets Ansible's module run time."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ._call import ModuleCall, ModuleResult
from ._errors import MachinistError
from ._folders import WORKING_FOLDER_VARIABLE
from ._progress import PROGRESS_FILE_VARIABLE, Progress

__all__ = ["ModuleCall", "run"]


class _QuietModule(AnsibleModule):
    """Keeps its arguments, which hold user data and kubeconfigs, out of the system log and out of its result."""

    def _log_invocation(self) -> None:
        pass

    def _return_formatted(self, kwargs: dict[str, Any]) -> None:
        super()._return_formatted({**kwargs, "invocation": {}})


def run(logic: Callable[[ModuleCall], ModuleResult], options: Mapping[str, Any], **constraints: Any) -> None:
    """Run `logic` as a module and exit. `constraints` are AnsibleModule's, such as mutually_exclusive."""
    # Thousands of objects are read and kept; by default Python would search them for cycles again and again.
    gc.set_threshold(100_000)
    module = _QuietModule(argument_spec=dict(options), supports_check_mode=True, **constraints)
    progress = Progress(_progress_writer(), secrets=module.no_log_values)
    # Ansible would blank each secret wherever it occurs, so the password "shop" would garble the name shop-work-0.
    # No result holds a secret; we mask messages and logs ourselves.
    module.no_log_values.clear()
    if folder := os.environ.get(WORKING_FOLDER_VARIABLE):
        os.chdir(folder)
    try:
        outcome = logic(ModuleCall(module.params, module.check_mode, progress))
    except MachinistError as error:
        module.fail_json(msg=progress.mask(str(error)), exception=None, **_masked(error.details, progress))
    except Exception as error:
        if (text := progress.mask(str(error))) == str(error):
            raise
        raise RuntimeError(f"{type(error).__name__}: {text}").with_traceback(error.__traceback__) from None
    for warning in outcome.warnings:
        module.warn(progress.mask(warning))
    diff = {"diff": outcome.diff} if outcome.diff and module._diff else {}
    module.exit_json(changed=outcome.changed, **diff, **outcome.results)


def _masked(value: Any, progress: Progress) -> Any:
    if isinstance(value, str):
        return progress.mask(value)
    if isinstance(value, Mapping):
        return {key: _masked(item, progress) for key, item in value.items()}
    return [_masked(item, progress) for item in value] if isinstance(value, list) else value


def _progress_writer() -> Callable[[str], None] | None:
    path = os.environ.get(PROGRESS_FILE_VARIABLE)
    if not path or not Path(path).exists():
        return None

    def write(line: str) -> None:
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    return write
