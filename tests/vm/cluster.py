"""A real cluster under emulation, driven through the playbooks as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._kube.credentials import connect

from tests.lab import modules

OLD, NEW = "1.33.4", "1.34.3"
SMALL_NETWORK = Path(__file__).with_name("small_network.yaml")
PODS = "/api/v1/namespaces/default/pods"
DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/web"
BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"


def patiently(check, what, timeout=900):
    """The first true value of `check`, through an API that comes and goes."""
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(MachinistError):
            if value := check():
                return value
        assert time.monotonic() < deadline, f"Waited {timeout} s for {what}."
        time.sleep(2)


class Run:
    """One ansible-playbook process, whose output is shown and kept."""

    def __init__(self, arguments):
        playbook = Path(sys.executable).with_name("ansible-playbook")
        self.process = subprocess.Popen(
            [playbook, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.output = ""
        self._started = time.monotonic()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self.output += line
            if line.strip():
                print(line, end="", flush=True)

    def wait(self):
        status = self.process.wait(3 * 3600)
        self._reader.join()
        print(f"== status {status} after {time.monotonic() - self._started:.0f} s", flush=True)
        return status

    def kill(self):
        """Ansible's workers have sessions of their own, so each descendant is ended by its id."""
        victims = [self.process.pid]
        for pid in victims:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                victims += map(int, children.read_text().split())
        for pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait()


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._file = self.folder / "cluster.json"
        self.key = self.folder / "data/machinist/clusters/story/id_ed25519"
        self.credentials = {}
        self.declaration = {
            "name": "story",
            "kubernetes_version": OLD,
            "backend": "qemu",
            "kubeconfig": str(self.folder / "story.kubeconfig"),
            "health": {"unready_after": "30s"},
            "pools": [
                {"name": "cp", "role": "control_plane", "cpus": 2, "memory": "2560MiB"},
                {"name": "work", "count": 2, "cpus": 1, "memory": "1536MiB", "labels": {"tier": "web"}},
            ],
        }
        if self._file.exists():
            self.declaration = json.loads(self._file.read_text())["machinist_cluster"]

    def pool(self, name):
        return next(pool for pool in self.declaration["pools"] if pool["name"] == name)

    def save(self):
        self._file.write_text(
            json.dumps({"machinist_cluster": self.declaration, "machinist_credentials": self.credentials})
        )

    def start(self, playbook, *arguments):
        self.save()
        return Run([f"machinist.k8s.{playbook}", "-e", f"@{self._file}", *arguments])

    def play(self, playbook, *arguments):
        run = self.start(playbook, *arguments)
        assert run.wait() == 0, run.output[-3000:]
        return run.output

    def call(self, module, **options):
        return modules.call(module, cluster=self.declaration, credentials=self.credentials, **options)

    def is_settled(self):
        return self.call("cluster_plan", wait=True)["summary"][0].startswith("story is as declared")

    def machine(self, name):
        return self.call("machine_info", names=[name])["machines"][0]

    def ssh(self, name, command):
        """As root; None while the guest does not answer."""
        record = self.key.parent / "qemu" / name / "machine.json"
        if not record.exists():
            return None
        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes", "ConnectTimeout=20"]
        login = [
            "-F/dev/null",
            f"-i{self.key}",
            f"-p{json.loads(record.read_text())['ssh_port']}",
            "machinist@127.0.0.1",
        ]
        done = subprocess.run(
            ["ssh", *(f"-o{option}" for option in options), *login, "sudo sh"],
            input=command,
            capture_output=True,
            text=True,
        )
        return done.stdout.strip() if done.returncode == 0 else None

    @property
    def api(self):
        return connect(self.declaration["kubeconfig"])

    def nodes(self):
        return patiently(
            lambda: {node["metadata"]["name"]: node for node in self.api.list("/api/v1/nodes")}, "the Nodes"
        )

    def ready_pods(self, **labels):
        return [pod for pod in self.api.list(PODS, labels=labels) if is_serving(pod)]

    def deploy(self, replicas, *, min_available):
        container = {"name": "web", "image": "localhost/machinist/busybox:1", "command": ["sleep", "1000000"]}
        pod = {"containers": [container], "nodeSelector": {"tier": "web"}, "terminationGracePeriodSeconds": 1}
        labels = {"app": "web"}
        selector, metadata = {"matchLabels": labels}, {"name": "web"}
        template = {"metadata": {"labels": labels}, "spec": pod}
        deployment = {"replicas": replicas, "selector": selector, "template": template}
        budget = {"minAvailable": min_available, "selector": selector}
        for path, version, kind, spec in (
            (DEPLOYMENT, "apps/v1", "Deployment", deployment),
            (BUDGET, "policy/v1", "PodDisruptionBudget", budget),
        ):
            body = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
            patiently(lambda path=path, body=body: self.api.apply(path, body), kind)
        return patiently(lambda: (pods := self.ready_pods(app="web"))[replicas - 1 :] and pods, "the pods")

    @contextlib.contextmanager
    def counting_ready_pods(self):
        """Gives a list that gets the number of serving pods after every change to any of them."""
        api, labels, counts, stop = self.api, {"app": "web"}, [], threading.Event()
        page = next(api.pages(PODS, labels=labels))
        serving = {pod["metadata"]["uid"] for pod in page["items"] if is_serving(pod)}

        def follow(version):
            while not stop.is_set():
                with contextlib.suppress(MachinistError):
                    for event in api.watch(PODS, resource_version=version, labels=labels, timeout=20):
                        pod = event["object"]
                        version = pod["metadata"]["resourceVersion"]
                        keep = event["type"] != "DELETED" and is_serving(pod)
                        (serving.add if keep else serving.discard)(pod["metadata"]["uid"])
                        counts.append(len(serving))

        thread = threading.Thread(target=follow, args=(page["metadata"]["resourceVersion"],), daemon=True)
        thread.start()
        try:
            yield counts
        finally:
            stop.set()
            thread.join()


def is_serving(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
