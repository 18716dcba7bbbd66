"""Runs one of our modules on the controller, in Ansible's own process, whatever hosts the play has."""

from __future__ import annotations

import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase
from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]
from ansible.utils.display import Display

from ..module_utils._backends.registry import COLLECTION_PATHS_VARIABLE
from ..module_utils._base.call import ModuleCall
from ..module_utils._base.errors import InvalidInput, MachinistError
from ..module_utils._base.folders import WORKING_FOLDER_VARIABLE
from ..module_utils._base.progress import Progress
from ..module_utils._model.fields import join_path
from ..module_utils._model.yaml_text import TEXT_MAPPINGS
from ..module_utils._task.module import Module, collect_rarely
from ..plugin_utils._hosts_from import Inventory, resolve_hosts
from ..plugin_utils._limit import refuse_narrowing
from ..plugin_utils._placing import with_inventory_names

PARENT_POLL_SECONDS = 0.1


class ActionModule(ActionBase):
    _supports_async = True
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = dict(task_vars or {})
        collect_rarely()
        file = importlib.import_module(f"..modules.{str(self._task.resolved_action).rpartition('.')[2]}", __package__)
        module: Module = file.MODULE
        try:
            module.check_given(self._task.args)
            _refuse_retyped_keys(self._task.args.get("cluster"))
            inventory = Inventory.of_task(task_vars)
            arguments = resolve_hosts(self._task.args, inventory)
            sweeps = module.sweeps and "cluster" in arguments and arguments.keys().isdisjoint(("name", "names"))
            if sweeps and (limit := task_vars.get("ansible_limit")):
                refuse_narrowing(limit, _plain(arguments), inventory, self._loader)
        except MachinistError as error:
            return {"failed": True, "changed": False, "msg": str(error), "exception": None}
        delegate = self._task.delegate_to
        if self._task.async_val or (delegate and delegate not in constants.LOCALHOST):
            return self._run_as_usual(arguments, task_vars)
        environment: dict[str, Any] = {}
        self._compute_environment_string(environment)
        with _environment(environment), _ending_with_the_playbook():
            Display().vvv(f"Using module file {file.__file__}")
            several = len(task_vars.get("ansible_play_batch", ())) > 1
            result = self._run_here(module, arguments, f"[{task_vars['inventory_hostname']}] " if several else "")
        return with_inventory_names(result, inventory)

    def _run_here(self, module: Module, arguments: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        """`prefix` tells the lines of several clusters apart."""
        self._task.args, given = _plain(arguments), self._task.args
        try:
            validation, params = self.validate_argument_spec(dict(module.options), **module.constraints)
        except AnsibleActionFail as error:
            return {"failed": True, "changed": False, "msg": error.message, "exception": None}
        finally:
            self._task.args = given

        def write(text: str) -> None:
            Display().display(textwrap.indent(text, prefix))

        progress = Progress(None if self._task.no_log else write, validation._no_log_values)
        result, warnings = module.answer(
            ModuleCall(params, bool(self._task.check_mode), progress), diff=self._task.diff
        )
        for warning in () if self._task.no_log else warnings:
            Display().warning(warning)
        return {
            "changed": False,
            **json.loads(json.dumps(result)),
            **({"exception": None} if "failed" in result else {}),
        }

    def _run_as_usual(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        if self._connection.transport == "local":
            # Discovery may find a Python that lacks our libraries; the one that runs Ansible has them.
            task_vars.setdefault("ansible_python_interpreter", task_vars.get("ansible_playbook_python"))
            controller = {
                WORKING_FOLDER_VARIABLE: str(Path.cwd()),
                COLLECTION_PATHS_VARIABLE: os.pathsep.join(AnsibleCollectionConfig.collection_paths),
            }
            self._task.environment = [*(self._task.environment or []), controller]
        result: dict[str, Any] = self._execute_module(
            module_args=arguments, task_vars=task_vars, wrap_async=bool(self._task.async_val)
        )
        return result


def _refuse_retyped_keys(value: Any, path: str = "") -> None:
    """YAML reads the keys `on` and `1.10` as true and 1.1, which would be texts by the time the module sees them."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            if isinstance(key, bool | float) and path.endswith(TEXT_MAPPINGS):
                raise InvalidInput(path, f"has a key that YAML read as {key}.", hint="Put it in quotes.")
            if key == "pools" and isinstance(child, list):
                for index, pool in enumerate(child):
                    _refuse_retyped_keys(pool, f"pools[{index}]")
            elif path.count(".") < 2:
                _refuse_retyped_keys(child, join_path(path, str(key)))


def _plain(arguments: Mapping[str, Any]) -> Any:
    """Ansible's values carry tags and may be lazy, which YAML's writer and our digests know nothing of."""
    return json.loads(json.dumps(arguments, default=str))


@contextlib.contextmanager
def _environment(variables: Mapping[str, Any]) -> Iterator[None]:
    """The items of a loop share this process."""
    before = dict(os.environ)
    os.environ.update({str(name): str(value) for name, value in variables.items()})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def _ending_with_the_playbook() -> Iterator[None]:
    """This is a worker in a session of its own, which would go on unwatched after ansible-playbook was killed."""
    parent, finished = multiprocessing.parent_process(), threading.Event()

    def watch() -> None:
        while parent and not finished.is_set():
            if os.getppid() != parent.pid:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(PARENT_POLL_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
