"""Ansible's own programs, run on this checkout from a folder of the test's."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent


def environment_of(folder, **environment):
    """Nothing of the user's Ansible settings, machines or SSH agent is seen."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "SSH_AUTH"))}
    defaults = {
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "XDG_DATA_HOME": str(folder / "data"),
        "ANSIBLE_COLLECTIONS_PATH": str(CHECKOUT / ".collections"),
        "ANSIBLE_PYTHON_INTERPRETER": "auto_silent",
        "ANSIBLE_SSH_ARGS": "-o ControlMaster=no",
        "ANSIBLE_ASYNC_DIR": str(folder / "async"),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_TIMEOUT": "120",
    }
    return {**inherited, **defaults, **{name: str(value) for name, value in environment.items()}}


def run(program, *arguments, folder, status=0, timeout=900, **environment):
    """Returns all that it printed."""
    done = subprocess.run(
        [program, *map(str, arguments)],
        cwd=folder,
        env=environment_of(folder, **environment),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document, sort_keys=False))
    return path


def local_play(*tasks, **variables):
    return {"hosts": "localhost", "gather_facts": False, "vars": variables, "tasks": list(tasks)}
