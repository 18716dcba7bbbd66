"""Running a playbook as AWX does: ansible-runner, a new folder, injected credentials, extra variables as plain text."""

import base64
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import ansible_runner
import yaml

from tests.lab.awx import REPOSITORY, inject


class _Loader(yaml.SafeLoader):
    pass


class _UnsafeDumper(yaml.SafeDumper):
    """AWX marks every text that comes from a survey or an artifact, so that Ansible does not template it."""


_Loader.add_constructor("!unsafe", _Loader.construct_scalar)
_UnsafeDumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("!unsafe", text, style='"'))


def _variables(name):
    return yaml.load((REPOSITORY / "playbooks/awx/vars" / name).read_text(), _Loader)


CREDENTIAL_TYPES = {
    one["name"].removeprefix("machinist.k8s "): one
    for one in _variables("credential_types.yml")["machinist_awx_credential_types"]
}


def survey(job, **answers):
    """Every variable of that job template's survey, with its default unless answered. Keys are the questions' names."""
    templates = _variables("templates.yml")
    asked = {
        name: templates["machinist_awx_questions"][name] for name in templates["machinist_awx_jobs"][job]["questions"]
    }
    defaults = {question["variable"]: question["default"] for question in asked.values()}
    return defaults | {asked[name]["variable"]: answer for name, answer in answers.items()}


@dataclass
class Job:
    """`records` is all that the job left, but for ansible-runner's own `command`, which holds the job's environment."""

    ok: bool
    changed: bool
    output: str
    artifacts: dict
    records: str

    def succeeded(self):
        assert self.ok, self.output[-4000:]
        return self

    def failed_with(self, *parts):
        assert not self.ok, self.output[-4000:]
        assert all(part in " ".join(self.output.split()) for part in parts), self.output[-4000:]
        return self

    def leaks(self, secrets):
        return [secret for secret in secrets if secret in self.records]


def run_job(
    playbook, variables, *, credentials=(), ssh_key=None, inventory=None, environment=(), files=(), verbosity=3
):
    """`credentials` has the inputs of each, by its type. `ssh_key` goes to an agent, `files` to the project."""
    with tempfile.TemporaryDirectory(prefix="job") as name:
        folder = Path(name)
        project, home = folder / "project", folder / "home"
        home.mkdir()
        # The collection itself is installed, as in the image that jobs run in.
        shutil.copytree(REPOSITORY / "playbooks", project / "playbooks")
        shutil.copy(REPOSITORY / "ansible.cfg", project)
        for path, content in dict(files).items():
            (project / path).write_text(yaml.dump(content))
        (folder / "variables.yml").write_text(yaml.dump(variables, Dumper=_UnsafeDumper))
        (folder / "inventory.yml").write_text(yaml.dump({"all": {"vars": inventory or {}}}))
        envvars = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "XDG_DATA_HOME": str(home),
            "SSH_AUTH_SOCK": "",
            "ANSIBLE_NOCOLOR": "1",
            **dict(environment),
        }
        for index, (kind, inputs) in enumerate(dict(credentials).items()):
            envvars |= inject(CREDENTIAL_TYPES[kind], inputs, folder / f"credential-{index}")
        runner = ansible_runner.run(
            private_data_dir=name,
            playbook=playbook,
            inventory=str(folder / "inventory.yml"),
            cmdline=f"-e @{folder / 'variables.yml'}",
            envvars=envvars,
            ssh_key=ssh_key,
            verbosity=verbosity,
            suppress_env_files=True,
            quiet=True,
            timeout=900,
        )
        left = Path(runner.config.artifact_dir)
        stats = next((event["event_data"] for event in runner.events if event["event"] == "playbook_on_stats"), {})
        return Job(
            ok=runner.status == "successful",
            changed=bool(stats.get("changed")),
            output=(left / "stdout").read_text(),
            artifacts=stats.get("artifact_data", {}),
            records="\n".join(
                path.read_text() for path in left.rglob("*") if path.is_file() and path.name != "command"
            ),
        )


def secrets_in(private_key="", kubeconfig="{}"):
    """Pieces that give a key or a kubeconfig away, however its lines are folded or escaped."""
    pieces = [line[8:40] for line in private_key.splitlines()[3:-2]]
    for entry in yaml.safe_load(kubeconfig).get("users", ()):
        user = entry["user"]
        pieces += [user["token"]] if "token" in user else [user["client-key-data"][60:100]]
        pieces += base64.b64decode(user.get("client-key-data", "")).decode().splitlines()[1:2]
    return pieces
