"""Runs one of our modules from where it is installed.

Ansible would parse, pack, unpack and compile all that the module imports, in every task. That is for other hosts;
on the controller it is most of a task's time.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

COLLECTIONS_ROOT = Path(__file__).parents[5]
MODULES = "ansible_collections.machinist.k8s.plugins.modules"


def run_directly(module: str, arguments: Mapping[str, Any], environment: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments travel on standard input, so they are in no file and no process list."""
    Display().vvv(f"Using module file {Path(__file__).parents[1]}/modules/{module}.py")
    variables = {**os.environ, **{str(name): str(value) for name, value in environment.items()}}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(COLLECTIONS_ROOT), variables.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-P", "-m", f"{MODULES}.{module}"],
        input=json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, default=str).encode(),
        env=variables,
        capture_output=True,
        check=False,
    )
    try:
        result: dict[str, Any] = json.loads(done.stdout.strip().rpartition(b"\n")[2])
    except ValueError:
        errors = done.stderr.decode(errors="replace").strip()
        return {"failed": True, "msg": f"{module} ended with status {done.returncode}:\n{errors}", "exception": None}
    # Among Ansible's own keys, newer releases hand the module's secrets back to the controller.
    result = {key: value for key, value in result.items() if key != "invocation" and not key.startswith("_ansible_")}
    if "exception" in result:
        result["exception"] = None
    if "warnings" in result:
        result["warnings"] = [
            entry["event"]["msg"] if isinstance(entry, dict) else entry for entry in result["warnings"]
        ]
    return result
