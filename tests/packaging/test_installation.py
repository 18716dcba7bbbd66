"""The collection as users get it: built, installed outside the checkout, and documented."""

import importlib
import json
import re
import shutil
import subprocess
import tarfile

import pytest
import yaml

from tests.lab import playbooks

PACKAGE = "ansible_collections.machinist.k8s.plugins"
PLANTED = (
    "demo.kubeconfig",
    "kubeconfig",
    "shop.yaml",
    "id_ed25519",
    "server.key",
    "examples/id_rsa",
    "docs/ca.pem",
    ".env",
)


def names_in(folder):
    return sorted(path.stem for path in (playbooks.CHECKOUT / folder).glob("[a-z]*"))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the checkout's files as they are now."""
    clone = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=playbooks.CHECKOUT, text=True).split("\0")[:-1]:
        if (playbooks.CHECKOUT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(playbooks.CHECKOUT / name, clone / name, follow_symlinks=False)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], cwd=clone, check=True)
    return clone


@pytest.fixture(scope="module")
def tarball(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    for name in PLANTED:
        (clone / name).write_text("planted secret")
    playbooks.run("ansible-galaxy", "collection", "build", clone, folder=folder)
    (tarball,) = folder.glob("*.tar.gz")
    return tarball


def test_the_tarball_holds_no_test_key_or_kubeconfig(tarball):
    with tarfile.open(tarball) as archive:
        names = {member.name for member in archive if member.isfile()}
    assert not names & set(PLANTED)
    assert not [name for name in names if re.search(r"^tests/|(^|/)test_|\.pyc$", name)]
    sources = {str(path.relative_to(playbooks.CHECKOUT)) for path in playbooks.CHECKOUT.glob("plugins/**/*.py")}
    assert sources | {"requirements.txt"} <= names


@pytest.mark.parametrize("source", ["tarball", "clone"])
def test_the_demo_plans_from_an_installed_copy(source, request, tmp_path):
    found = request.getfixturevalue(source)
    # The checkout is on sys.path, where Ansible would find whatever the installed copy lacks.
    settings = {"ANSIBLE_COLLECTIONS_PATH": tmp_path / "installed", "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": False}
    target = found if source == "tarball" else f"git+file://{found},HEAD"
    playbooks.run("ansible-galaxy", "collection", "install", "--offline", target, folder=tmp_path, **settings)
    output = playbooks.run("ansible-playbook", "machinist.k8s.demo", "--check", "-vvv", folder=tmp_path, **settings)
    assert f"Using module file {tmp_path}/installed/" in output
    assert re.search(r"create +demo-cp-0", output) and re.search(r"join +demo-work-0", output)
    assert not (tmp_path / "data").exists()


def test_a_missing_library_gives_the_command_that_installs_it(tmp_path):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/paramiko.py").write_text("raise ImportError('No module named paramiko')")
    hosts = [{"name": "a", "address": "127.0.0.1"}]
    cluster = {"name": "shop", "backend": "ssh", "bootstrap": "none", "pools": [{"name": "old", "hosts": hosts}]}
    command = ("ansible-playbook", "machinist.k8s.provision", "-e", json.dumps({"machinist_cluster": cluster}))
    output = playbooks.run(*command, folder=tmp_path, status=2, PYTHONPATH=tmp_path / "hidden")
    assert re.search(r"python[\d.]* -m pip install paramiko", output)
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("kind", "folder"),
    [
        ("module", "plugins/modules"),
        ("inventory", "plugins/inventory"),
        ("filter", "plugins/filter"),
        ("role", "roles"),
    ],
)
def test_ansible_doc_renders_everything(kind, folder, tmp_path):
    names = [f"machinist.k8s.{name}" for name in names_in(folder)]
    output = playbooks.run("ansible-doc", "--type", kind, *names, folder=tmp_path)
    # ansible-core 2.22 warns of a collection of its own.
    assert not re.search(r"\[(WARNING|ERROR)\](?!.*/_protomatter')", output)
    assert sorted(re.findall(r"^> [A-Z]+.*?(machinist\.k8s\.\w+)", output, re.M)) == names


@pytest.fixture(scope="module")
def documentation(tmp_path_factory):
    names = [f"machinist.k8s.{name}" for name in names_in("plugins/modules")]
    output = playbooks.run("ansible-doc", "--json", *names, folder=tmp_path_factory.mktemp("doc"))
    return json.JSONDecoder().raw_decode(output, re.search(r"^\{", output, re.M).start())[0]


def comparable(options):
    def facts(option):
        kind = option.get("type", "str")
        return {
            "type": getattr(kind, "__name__", kind).lstrip("_"),
            "required": option.get("required", False),
            "default": option.get("default"),
            "elements": option.get("elements"),
            "choices": sorted(option.get("choices", ())),
            "aliases": sorted(option.get("aliases", ())),
            "options": comparable(option.get("options") or option.get("suboptions") or {}),
        }

    return {name: facts(option) for name, option in options.items()}


@pytest.mark.parametrize("name", names_in("plugins/modules"))
def test_options_equal_their_documentation(name, documentation):
    home = "action" if name in names_in("plugins/action") else "modules"
    documented = documentation[f"machinist.k8s.{name}"]
    options = importlib.import_module(f"{PACKAGE}.{home}.{name}").OPTIONS
    assert comparable(options) == comparable(documented["doc"]["options"])
    assert yaml.safe_load(documented["examples"]) and documented["return"]
