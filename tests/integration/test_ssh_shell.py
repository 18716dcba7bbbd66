"""Scripts, sudo, uploads and forwarded ports on a real sshd."""

import random
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    MachinistError,
    TimedOut,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import Result, ScriptFailed, output_of
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import session, wire
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer

from tests.lab.apiserver import eventually
from tests.lab.sshd import SshHost

PASSWORD = "it's a $ecret\\"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    settings = ["Banner /etc/hostname", "Match User boxed", "AllowTcpForwarding no", "Match all"]
    with SshHost(tmp_path_factory.mktemp("ssh"), settings=settings) as host:
        host.add_user("free")
        host.add_user("boxed", shell="/bin/sh")
        host.add_user("asked", password=PASSWORD, sudo="password")
        host.add_user("plain", password=PASSWORD, sudo=None)
        for home in ("/root", "/home/free", "/home/asked"):
            host.write(f"{home}/.bashrc", "printf Welcome; printf Beware >&2; trap 'echo Bye' EXIT\n")
        yield host


@pytest.fixture
def connect(host):
    with closing(SshDialer()) as dialer:
        yield lambda user="root", **secrets: dialer.connect(host.login(ssh={"user": user}, credentials=secrets))


@pytest.mark.parametrize(
    ("user", "password"), [("root", ""), ("root", "x"), ("free", ""), ("free", "x"), ("boxed", ""), ("asked", PASSWORD)]
)
def test_script_runs_as_root_with_nothing_but_its_own_output(connect, user, password):
    shell = connect(user, sudo_password=password)
    for _ in range(2):
        result = shell.run(Script("test", "cat\nid -u\necho $HOME >&2\nexit 3"), timeout=60)
        assert vars(result) == vars(Result(3, "0\n", "/root\n"))


@pytest.mark.parametrize(("user", "password"), [("asked", ""), ("asked", "wrong"), ("plain", PASSWORD)])
def test_sudo_that_fails_is_denied(connect, user, password):
    with pytest.raises(Denied, match=r"credentials\.sudo_password"):
        connect(user, sudo_password=password)


def test_no_secret_is_in_a_process_list(connect):
    script = Script("list", "cat /proc/[0-9]*/{cmdline,environ} 2>/dev/null || true", {"TOKEN": "hush-hush"})
    listing = output_of(connect("asked", sudo_password=PASSWORD), script)
    assert "sudo" in listing
    assert "hush-hush" not in listing
    assert "$ecret" not in listing


def test_script_that_is_cut_off_does_not_start(host, connect, monkeypatch):
    shell = connect()
    send = session.RootSession._send

    def cut_off(self, blocks, deadline):
        send(self, [b"".join(blocks)[:-10]], deadline)
        self._channel.shutdown_write()

    monkeypatch.setattr(session.RootSession, "_send", cut_off)
    assert shell.run(Script("cut", "touch /opt/started\necho the end of the script"), timeout=60).status == 125
    assert not host.path("/opt/started").exists()


def test_limits_of_time_and_output_leave_the_shell_usable(connect, monkeypatch):
    shell = connect()
    with pytest.raises(TimedOut, match="nap on host"):
        shell.run(Script("nap", "sleep 600"), timeout=0.2)
    monkeypatch.setattr(session, "MAX_OUTPUT_BYTES", 2**20)
    with pytest.raises(MachinistError, match="more than 1 MiB"):
        shell.run(Script("flood", "yes"), timeout=60)
    with pytest.raises(MachinistError, match="NUL"):
        shell.run(Script("binary", "true", {"VALUE": "\0"}), timeout=60)
    result = shell.run(Script("noise", "head -c 5000000 /dev/zero >&2; echo end >&2"), timeout=60)
    assert session.KEPT_ERROR_BYTES - 100 < len(result.errors) <= session.KEPT_ERROR_BYTES
    assert result.errors.endswith("end\n")


def test_scripts_share_one_root_shell_and_nothing_else(host, connect):
    shell = connect("asked", sudo_password=PASSWORD)
    first = shell.run(Script("first", "LEFT=behind; cd /opt; trap 'echo no >&2' EXIT; printf $$; false"), timeout=60)
    second = shell.run(Script("second", 'printf "$$ $PWD ${LEFT:-}"'), timeout=60)
    assert (first.status, first.errors) == (1, "no\n")
    assert vars(second) == vars(Result(0, f"{first.output} / ", ""))
    host.drop_connections()
    eventually(lambda: not shell._connection.alive, "the loss to be noticed")
    assert output_of(shell, Script("third", "printf $$")) != first.output


def test_more_scripts_at_once_than_sshd_allows_sessions(connect):
    shell = connect()
    with ThreadPoolExecutor(24) as pool:
        outputs = list(pool.map(lambda number: output_of(shell, Script("echo", f"echo {number}")), range(24)))
    assert outputs == [f"{number}\n" for number in range(24)]


def test_peer_that_answers_pings_lives_and_a_silent_one_is_given_up(host, connect, monkeypatch):
    monkeypatch.setattr(wire, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(wire, "PING_SECONDS", 0.02)
    shell = connect()
    line = shell._connection._wire
    for _ in range(3):
        eventually(lambda heard=line._heard: line._heard > heard, "an answer to a ping")
    host.drop_connections(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(Unreachable, match="silent"):
        patch.setattr(wire, "DEAD_SECONDS", 0.5)
        shell._idle[0].run("true", session.Deadline(60, "the test"))
    host.drop_connections()
    assert output_of(shell, Script("again", "echo back")) == "back\n"


def test_upload(host, connect, tmp_path):
    contents = {"big": random.Random(1).randbytes(5_000_001), "empty": b"", "it's $a name": b"\0\n"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "big").chmod(0o700)
    shell = connect("asked", sudo_password=PASSWORD)
    shell.upload([(tmp_path / name, f"/opt/up/{name}") for name in contents], timeout=60)
    assert {path.name: path.read_bytes() for path in host.path("/opt/up").iterdir()} == contents
    assert host.run("stat -c %a /opt/up/big /opt/up/empty").split() == ["755", "644"]
    with pytest.raises(ScriptFailed, match="mkdir"):
        shell.upload([(tmp_path / "big", "/opt/up/empty/below")], timeout=60)
    with pytest.raises(MachinistError, match="missing cannot be read"):
        shell.upload([(tmp_path / "missing", "/opt/up/missing")], timeout=60)


def test_upload_that_is_cut_off_keeps_the_old_file(host, connect, tmp_path, monkeypatch):
    host.write("/opt/cut/file", "old")
    (tmp_path / "file").write_bytes(b"new" * 1000)
    shell = connect()
    send = session.RootSession._send
    monkeypatch.setattr(
        session.RootSession, "_send", lambda self, blocks, end: send(self, [b"".join(blocks)[:-10]], end)
    )
    with pytest.raises(ScriptFailed):
        shell.upload([(tmp_path / "file", "/opt/cut/file")], timeout=60)
    assert {path.name: path.read_text() for path in host.path("/opt/cut").iterdir()} == {"file": "old"}


class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), 60) as client, client.makefile("rb") as answer:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return answer.read()


def test_forward_serves_many_connections_and_outlives_a_lost_one(host, connect):
    messages = [random.Random(seed).randbytes(200_000) for seed in range(20)]
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reverse) as server, ThreadPoolExecutor(20) as pool:
        server.socket.listen(100)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        shell = connect()
        port = shell.forward(*server.server_address)
        assert list(pool.map(lambda data: exchange(port, data)[::-1], messages)) == messages
        host.drop_connections()
        eventually(lambda: not shell._connection.alive, "the loss to be noticed")
        assert exchange(port, b"ab") == b"ba"
        shell.close()
        server.shutdown()
    with pytest.raises(ConnectionRefusedError):
        exchange(port, b"")


def test_forward_that_sshd_forbids(host, connect):
    with pytest.raises(Denied, match="AllowTcpForwarding"):
        connect("boxed").forward("127.0.0.1", host.port)


def test_a_connection_costs_one_thread_until_it_is_closed(connect):
    before = set(threading.enumerate())
    shell = connect()
    output_of(shell, Script("nothing", "true"))
    eventually(lambda: len(set(threading.enumerate()) - before) == 1, "one thread")
    shell.close()
    eventually(lambda: set(threading.enumerate()) <= before, "no thread")
    with pytest.raises(MachinistError, match="has been closed"):
        shell.run(Script("late", "true"), timeout=60)
