"""Whole ansible-playbook processes: their time, and the most memory and threads that they hold."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tests.benchmarks.timing import timed
from tests.lab.playbooks import CHECKOUT


class Peak(NamedTuple):
    megabytes: float
    threads: int


class Work(NamedTuple):
    """With the processor time of ansible-playbook and its workers, and that of all else on the machine."""

    seconds: float
    ours: float
    others: float


@contextlib.contextmanager
def scratch_folder():
    """It also takes the product's keys and machines, of this process and of each later `Player`."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_DATA_HOME=f"{folder}/data"):
        yield Path(folder)


class Player:
    """Runs playbooks from `folder`, with the ansible-playbook of `environment` and none of the user's settings."""

    def __init__(self, folder, environment=sys.prefix, collections=CHECKOUT / ".collections"):
        self._folder = Path(folder)
        self._program = Path(environment, "bin/ansible-playbook")
        self._variables = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
        # kubernetes.core caches API discovery in the temporary folder.
        self._variables |= {"ANSIBLE_COLLECTIONS_PATH": str(collections), "TMPDIR": str(folder)}
        self._variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def tasks(self, *tasks):
        """The arguments for a playbook of these tasks."""
        return [self._write("tasks.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}])]

    def ping(self):
        return self.tasks({"ansible.builtin.ping": {}})

    def provision(self, cluster, *, in_own_playbook=False, **variables):
        """The arguments for our playbook, or for one of the user's that has the role."""
        role = {"ansible.builtin.import_role": {"name": "machinist.k8s.provision"}}
        playbook = self.tasks(role) if in_own_playbook else ["machinist.k8s.provision"]
        return [*playbook, "-e", f"@{self._write('cluster.json', {'machinist_cluster': cluster, **variables})}"]

    def seconds(self, arguments, *, shown=False):
        return timed([self._program, *arguments], shown=shown, env=self._variables, cwd=self._folder)

    def work(self, arguments):
        ours, everyone = _processor_seconds()
        seconds = self.seconds(arguments)
        ours_after, everyone_after = _processor_seconds()
        return Work(seconds, ours_after - ours, everyone_after - everyone - (ours_after - ours))

    def peak(self, arguments, *, every=0.01):
        """Of all its processes together, with shared pages counted once. Sampling slows the run, so it is not timed."""
        memory = threads = 0
        with tempfile.TemporaryFile("w+") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen([self._program, *arguments], env=self._variables, cwd=self._folder, **streams)
            while process.poll() is None:
                sample = list(_usage(process.pid))
                memory = max(memory, sum(kilobytes for kilobytes, _ in sample))
                threads = max(threads, sum(count for _, count in sample))
                time.sleep(every)
            if process.returncode:
                output.seek(0)
                raise RuntimeError(f"ansible-playbook exited with {process.returncode}:\n{output.read()[-6000:]}")
        return Peak(memory * 1024 / 1e6, threads)

    def _write(self, name, document):
        (self._folder / name).write_text(json.dumps(document))
        return str(self._folder / name)


def _processor_seconds():
    """Those of our children that have ended, and those of the whole machine."""
    user, nice, system, _, _, interrupts, soft_interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
    times, ticks = os.times(), user + nice + system + interrupts + soft_interrupts
    return times.children_user + times.children_system, ticks / os.sysconf("SC_CLK_TCK")


def _usage(pid):
    """KiB and threads of a process and of each descendant."""
    with contextlib.suppress(OSError, IndexError):
        tasks = os.listdir(f"/proc/{pid}/task")  # noqa: PTH208 (called a hundred times a second)
        yield int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]), len(tasks)
        # Ansible starts its workers, and they their modules, from the main thread.
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from _usage(child)
