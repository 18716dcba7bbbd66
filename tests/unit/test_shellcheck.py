"""Every script, as it is sent to a machine, passes shellcheck."""

import contextlib
import inspect
import re
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils import _host
from ansible_collections.machinist.k8s.plugins.module_utils._backends import ssh
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import MachinistError
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._host import (
    adoption,
    api_servers,
    authorized_keys,
    certificates,
    checksums,
    cloud_init,
    encryption,
    endpoint,
    etcd,
    extras,
    holding,
    jobs,
    kubeadm,
    network,
    network_move,
    packages,
    pod_probe,
    probe,
    reboot,
    reset,
    restore,
    runtime,
    settings,
    setup_scripts,
    staging,
    system,
    transaction,
    trust,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.kubeadm_config import Invitation, NodeInputs
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Job, Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import openssh
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks, Power
from ansible_collections.machinist.k8s.plugins.module_utils._model.restoration import Begun
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec
from ansible_collections.machinist.k8s.plugins.module_utils._model.update import Update

# Variables that are set for the scripts' shared functions, or read by name; files that exist only on a machine; and
# values with quotes or a command's name, which are meant to stay text.
IGNORED = "SC2034,SC1090,SC1091,SC2089,SC2090,SC2209"


def render_all(folder):
    pools = [{"name": "cp", "role": "control_plane", "hosts": ["a"]}]
    declaration = {"name": "shop", "kubernetes_version": "1.34.3", "backend": "ssh", "pools": pools}
    cluster = REGISTRY.parse({**declaration, "timeouts": {"boot": 0}})
    pool, version, invitation = cluster.pools[0], cluster.kubernetes_version, Invitation("a:1", "token", "hash")
    spec, item = MachineSpec("a", pool, pool.hosts[0]), setup_scripts.SetupItem(index=0)
    node, shell = NodeInputs(cluster=cluster, spec=spec), SimpleNamespace(close=lambda: None, upload=lambda *_, **__: 0)
    shell.run = lambda script, timeout: Result(0, "")
    context = SimpleNamespace(cluster=cluster, credentials=None, progress=Progress())
    context.dialer = SimpleNamespace(connect=lambda login: shell)
    backend, member = ssh.SshBackend(None, context), SimpleNamespace(id="1")
    (folder / "bin").mkdir()
    (folder / "bin/kubeadm").touch()

    cloud_init.cloud_init_script(1), endpoint.endpoint_script("api", ["a"]), network.network_script("a", "range")
    trust.trust_script(cluster, Credentials(), [], []), system.host_script(cluster, pool, None)
    packages.packages_script(cluster.packages, kubeadm=version, kubelet=version, source="auto")
    runtime.runtime_script(cluster, Credentials(), version), reset.reset_script("uid")
    kubeadm.init_script(node, version, "a:1", "eth0"), kubeadm.unattended_join_script(node, invitation, "range")
    kubeadm.upload_certificates_script(node, version, "a:1", "key"), kubeadm.restart_kubelet_script()
    kubeadm.upload_configuration_script(node, version, "a:1"), kubeadm.upgrade_script(node, version, whole_cluster=True)
    kubeadm.in_place_of_kubeadm(
        setup_scripts.setup_script("startup", item, cluster=cluster, spec=spec, address="a"), ""
    )
    runtime.pause_image_script(version), kubeadm.validation_script(node, version)
    extras.extras_script(pool, []), endpoint.front_script("a"), packages.newer_containerd_script(cluster.packages)
    rendering = settings.kubeadm_settings(node, "a:1", "eth0", began_cluster=True, owners=None)
    transaction.transaction(settings.settings_script("a", Update(), [], rendering, 1), {})
    encryption.keys_script("a", encryption.read_keys(shell, "a"), 1), checksums.changed_by_hand(shell)
    pod_probe.ask_servers(shell, [], "a", as_pod=True, seconds=1)
    jobs.program(replace(Script("phase", ""), job=Job("digest")))
    probe.probe(shell), probe.log_of(shell, "phase"), reboot.why_reboot(shell)
    reboot.reboot_script("boot"), reboot.update_script(), certificates.kubelet_login_script("key")
    certificates.renewal_script(node, "a", credential="", revives=False, patience=1)
    for empty in (
        partial(certificates.read_certificates, shell),
        partial(certificates.sign_for_kubelet, shell, node, "a"),
    ):
        with contextlib.suppress(KeyError, TypeError):
            empty()
    api_servers.ready_api_servers(shell, ["a"]), etcd.Etcd(shell).remove(member)
    authorized_keys.read_keys(shell), authorized_keys.change_keys(shell, add=[], remove=[])
    staging.stage_files(shell, kubeadm_folder=folder, kubelet_folder=None, control_plane=True, timeout=1)
    begun, shell.stream = Begun(source="a", snapshot="", seed="a"), lambda script, timeout: ()
    holding.read_holding(shell, cluster, "a", control_plane=True), kubeadm.registration_script(node, version, "a:1")
    restore.has_snapshot_script(begun), restore.receive_script(begun, 1), restore.unjoin_script()
    restore.fence_script(cluster, "a", begun, "", 1), restore.set_aside_script(cluster, "a", begun)
    restore.seed_script(node, version, "a:1", "eth0", begun, {}), restore.take_back_script("a", 1)
    restore.end_script(begun), network_move.stand_back_script(), network_move.switch_script(1)
    network_move.end_script(), adoption.survey_host(shell, SimpleNamespace(endpoint="a:1", audit_policies=[]))
    adoption.adopt_script("", "", boot="", phases={}, patches=[], socket=""), adoption.disown_script("")
    for refused in (partial(holding.read_files, shell, cluster, "a"), partial(etcd.Etcd(shell).snapshot, 1)):
        with contextlib.suppress(MachinistError):
            refused()
    backend.create(SimpleNamespace(spec=spec, marks=Marks("shop", "cp")))
    for unanswered in (etcd.Etcd(shell).members, lambda: backend.power(spec, backend.unread(spec), Power.RESTART)):
        with contextlib.suppress(MachinistError):
            unanswered()


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck")
def test_every_script_passes_shellcheck(tmp_path, monkeypatch):
    scripts, makers, make = [], set(), Script.__init__

    def recording(script, *arguments, **fields):
        make(script, *arguments, **fields)
        scripts.append(script)
        makers.add(Path(inspect.stack()[1].filename).name)

    monkeypatch.setattr(Script, "__init__", recording)
    render_all(tmp_path)
    sources = [file for file in Path(_host.__file__).parent.glob("*.py") if re.search(r" Script\(", file.read_text())]
    assert {file.name for file in sources} - makers == {"reuse.py"}  # Its script is empty.

    texts = [("bash", script.text()) for script in scripts] + [("bash", jobs._RUNNER), ("sh", openssh._TUNNEL)]
    texts += [("bash", transaction._AT_BOOT)]
    texts += [("bash", text) for script in scripts for text in script.files.values() if text.startswith("#!")]
    files = [tmp_path / f"{number}.{dialect}" for number, (dialect, _) in enumerate(texts)]
    for file, (dialect, text) in zip(files, texts, strict=True):
        file.write_text(text if text.startswith("#!") else f"#!/bin/{dialect}\n{text}")
    done = subprocess.run(["shellcheck", "-S", "warning", "-e", IGNORED, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
