"""Runs one of our modules with what only the controller knows, and shows its progress lines while it works."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Any

from ansible.plugins.action import ActionBase
from ansible.utils.collection_loader import AnsibleCollectionConfig  # type: ignore[attr-defined]
from ansible.utils.display import Display

from ..module_utils._backends.registry import COLLECTION_PATHS_VARIABLE
from ..module_utils._errors import MachinistError
from ..module_utils._folders import WORKING_FOLDER_VARIABLE
from ..module_utils._progress import PROGRESS_FILE_VARIABLE
from ..plugin_utils._direct import run_directly
from ..plugin_utils._hosts_from import Inventory, resolve_hosts


class ActionModule(ActionBase):
    _supports_async = True

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = dict(task_vars or {})
        try:
            arguments = resolve_hosts(self._task.args, Inventory.of_task(task_vars))
        except MachinistError as error:
            return {"failed": True, "changed": False, "msg": str(error), "exception": None}
        local = self._connection.transport == "local"
        if local:
            # Discovery may find a Python that lacks our libraries; the one that runs Ansible has them.
            task_vars.setdefault("ansible_python_interpreter", task_vars.get("ansible_playbook_python"))
            controller = {
                WORKING_FOLDER_VARIABLE: str(Path.cwd()),
                COLLECTION_PATHS_VARIABLE: os.pathsep.join(AnsibleCollectionConfig.collection_paths),
            }
            self._task.environment = [*(self._task.environment or []), controller]
        if not local or self._task.async_val or self._task.no_log:
            return self._execute(arguments, task_vars)
        with tempfile.NamedTemporaryFile("r", prefix="machinist-progress-", encoding="utf-8") as lines:
            self._task.environment = [*(self._task.environment or []), {PROGRESS_FILE_VARIABLE: lines.name}]
            finished = threading.Event()
            follower = threading.Thread(target=_follow, args=(lines, finished), daemon=True)
            follower.start()
            try:
                return self._execute(arguments, task_vars)
            finally:
                finished.set()
                follower.join()

    def _execute(self, arguments: dict[str, Any], task_vars: dict[str, Any]) -> dict[str, Any]:
        if self._runs_here(task_vars):
            environment: dict[str, Any] = {}
            self._compute_environment_string(environment)
            module = str(self._task.resolved_action).rpartition(".")[2]
            modes = {"_ansible_check_mode": bool(self._task.check_mode), "_ansible_diff": bool(self._task.diff)}
            return run_directly(module, {**arguments, **modes, "_ansible_module_name": module}, environment)
        result: dict[str, Any] = self._execute_module(
            module_args=arguments, task_vars=task_vars, wrap_async=bool(self._task.async_val)
        )
        return result

    def _runs_here(self, task_vars: dict[str, Any]) -> bool:
        """On the controller, as its user and with its Python."""
        if self._connection.transport != "local" or self._connection.become or self._task.async_val:
            return False
        return bool(self._templar.template(task_vars["ansible_python_interpreter"]) == sys.executable)


def _follow(lines: IO[str], finished: threading.Event) -> None:
    pending = ""
    while True:
        last_round = finished.wait(0.2)
        *complete, pending = (pending + lines.read()).split("\n")
        for line in complete:
            Display().display(line)
        if last_round:
            return
