"""Phases on a real host: the lock, conditions, hooks and lost connections."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import STATE, Job, Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Hook

from tests.lab.apiserver import eventually
from tests.lab.sshd import SshHost


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with SshHost(tmp_path_factory.mktemp("jobs")) as host:
        host.add_user("ann")
        yield host


@pytest.fixture
def run(host):
    with closing(SshDialer()) as dialer:
        shell = dialer.connect(host.login(ssh={"user": "ann"}))
        yield lambda script: shell.run(script, timeout=120)


def condition(host, phase):
    return host.read(f"{STATE}/phases/{phase}").strip()


def waiting_jobs(host):
    return len(list(host.path("/run").glob("machinist-job.*")))


def test_job_outlives_its_connection_and_a_second_caller_only_waits(host, run):
    body = "echo start >> /opt/slow; until [ -e /opt/go ]; do sleep 0.02; echo tick; done; echo end >> /opt/slow"
    script = Script("slow", body, job=Job("one"))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, script)
        eventually(host.path("/opt/slow").exists, "the job to start")
        host.drop_connections()
        with pytest.raises(Unreachable):
            first.result()
        assert condition(host, "slow") == "Waiting one"
        second = pool.submit(run, script)
        eventually(lambda: waiting_jobs(host) == 2, "the second caller to queue")
        assert not second.done()
        host.write("/opt/go", "")
        assert second.result().status == 0
    assert host.read("/opt/slow") == "start\nend\n"
    assert condition(host, "slow") == "Done one"
    eventually(lambda: waiting_jobs(host) == 0, "the scripts to be removed")


def test_hooks_run_around_the_phase_once_for_each_digest(host, run):
    hook = Hook(before="echo before >> /opt/order", after="echo after >> /opt/order")
    for digest in ("one", "one", "two"):
        assert run(Script("hooked", f"echo {digest} >> /opt/order", job=Job(digest, hook))).status == 0
    assert host.read("/opt/order").split() == ["before", "one", "after", "before", "two", "after"]


def test_failed_hook_stops_the_phase(host, run):
    result = run(Script("guarded", "touch /opt/guarded", job=Job("one", Hook(before="false\ntrue"))))
    assert (result.status, result.output) == (1, "The before hook of phase guarded failed.\n")
    assert not host.path("/opt/guarded").exists()


def test_failure_leaves_its_condition_and_log_and_is_tried_again(host, run):
    script = Script(
        "flaky", "seq 100; echo why >&2; [ -e /opt/mended ] || exit 7", job=Job("one", failure="FailedJoin")
    )
    result = run(script)
    assert (result.status, result.output.split()[-2:], len(result.output.split())) == (7, ["100", "why"], 60)
    assert condition(host, "flaky") == "FailedJoin one"
    host.write("/opt/mended", "")
    assert run(script).status == 0
    assert condition(host, "flaky") == "Done one"


def test_daemon_of_a_job_holds_neither_the_lock_nor_the_connection(run):
    assert run(Script("daemon", "sleep 600 &", job=Job("one"))).status == 0
    assert run(Script("next", "true", job=Job("one"))).status == 0


@pytest.mark.parametrize("job", [None, Job("one")], ids=["script", "job"])
def test_hostile_text_arrives_intact(host, run, job):
    pieces = [*"'\"\\`$\n\r\t !#%*;&|<>(){}\x01\x7f\xe9\u2028\U0001f600", "$(touch /opt/injected)", "EOF", "-n", "%s"]
    chance = random.Random(1)
    texts = ["", "\n\n", "'" * 5000, *("".join(chance.choices(pieces, k=200)) for _ in range(10))]
    folder = f"/opt/text of {bool(job)}'s"
    variables = {f"V{number}": text for number, text in enumerate(texts)}
    files = {f"{folder}/file{name}": text for name, text in variables.items()}
    body = "\n".join(f'printf %s "${name}" > "$FOLDER/{name}"' for name in variables)
    assert run(Script("text", body, {"FOLDER": folder, **variables}, files, job)).status == 0
    for name, text in variables.items():
        assert host.read(f"{folder}/{name}") == host.read(f"{folder}/file{name}") == text
    assert not host.path("/opt/injected").exists()
