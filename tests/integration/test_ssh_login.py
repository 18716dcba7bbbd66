"""Logging in to a real sshd: keys, passwords, host keys, configuration and jump hosts."""

import contextlib
import os
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    InvalidInput,
    Refused,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.shell import output_of
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import host_keys, keys, network, openssh, target
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.dialer import SshDialer
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import public_key_of
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import HostCredentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.fields import Section
from ansible_collections.machinist.k8s.plugins.module_utils._model.route import SshRoute
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Ssh

from tests.lab.apiserver import eventually
from tests.lab.sshd import SshHost

WHO = Script("who", 'echo "${SUDO_USER:-root}@$HOSTNAME"')
NO_KEY = {"private_key_file": ""}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ssh") / "a folder with 100%"


@pytest.fixture(scope="module")
def host(folder):
    with SshHost(folder, "target", key_types=("ed25519", "ecdsa"), settings=["MaxAuthTries 3"]) as host:
        host.add_user("ann")
        host.add_user("pat", password="open sesame", keys=[])
        yield host


@pytest.fixture(scope="module")
def jump(folder):
    with SshHost(folder, "jump") as host:
        host.add_user("pat", password="open sesame", keys=[])
        yield host


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path


def who(login):
    with closing(SshDialer()) as dialer:
        return output_of(dialer.connect(login), WHO).strip()


def with_openssh(login):
    user, name, port = openssh.destination(login)
    command = ["ssh", "-oBatchMode=yes", *openssh.arguments(login), "-l", user, "-p", str(port), name]
    done = subprocess.run([*command, "echo $USER@$HOSTNAME"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return done.stdout.strip() or done.stderr


def new_key(path, *options, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-a1", "-f", path, "-N", passphrase, *(options or ["-ted25519"])], check=True)
    return path


def authorize(host, key_file):
    with host.path("/root/.ssh/authorized_keys").open("a") as file:
        file.write(keys.public_key_of(key_file) + "\n")


@pytest.mark.parametrize("options", [["-ted25519"], ["-tecdsa"], ["-trsa", "-b2048", "-mPEM"]], ids=lambda o: o[0])
def test_key_with_a_passphrase_as_file_and_text(host, home, options):
    key = new_key(home / "key", *options, passphrase="pass phrase")
    authorize(host, key)
    passphrase = {"ssh_key_passphrase": "pass phrase"}
    assert who(host.login(ssh={"private_key_file": str(key)}, credentials=passphrase)) == "root@target"
    assert who(host.login(ssh=NO_KEY, credentials={"ssh_private_key": key.read_text(), **passphrase})) == "root@target"
    for wrong in ("", "other"):
        with pytest.raises(InvalidInput, match=r"credentials\.ssh_key_passphrase"):
            who(host.login(ssh={"private_key_file": str(key)}, credentials={"ssh_key_passphrase": wrong}))


def test_default_key_and_own_key(host, home):
    with pytest.raises(Denied, match="no key to offer"):
        who(host.login(ssh=NO_KEY))
    own = host.login(ssh={"private_key_file": str(new_key(home / "other"))}, own_key_file=str(host.key_file))
    assert who(own) == with_openssh(own) == "root@target"
    (home / ".ssh/id_ed25519").write_text(host.key_file.read_text())
    assert who(host.login(ssh=NO_KEY)) == "root@target"


def test_agent_with_more_keys_than_the_server_lets_us_try(host, home, agent):
    for number in range(4):
        agent(home / f"key{number}")
    agent(host.key_file)
    login = host.login(ssh=NO_KEY)
    assert who(login) == "root@target"
    assert keys.public_keys(login.ssh, login.credentials)[4:] == [keys.public_key_of(host.key_file)]


def test_agent_stands_in_for_a_locked_key_file(host, home, agent):
    key = new_key(home / "key")
    authorize(host, key)
    agent(key)
    subprocess.run(["ssh-keygen", "-q", "-p", "-a1", "-N", "locked now", "-f", key], check=True, capture_output=True)
    assert who(host.login(ssh={"private_key_file": str(key)})) == "root@target"


@pytest.mark.parametrize("named", ["key", "key.pub"])
def test_key_file_as_a_windows_editor_saves_it(host, home, agent, named):
    key, file = new_key(home / "key"), home / named
    authorize(host, key)
    if named == "key.pub":
        agent(key)
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert who(host.login(ssh={"private_key_file": str(file)})) == "root@target"


@pytest.mark.parametrize("form", ["RFC4716", "PEM"])
def test_key_text_as_a_windows_editor_saves_it(host, home, form):
    key = home / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-m", form, "-N", "", "-f", key], check=True)
    authorize(host, key)
    text = "\ufeff" + key.read_text().replace("\n", "\r\n")
    assert who(host.login(ssh=NO_KEY, credentials={"ssh_private_key": text})) == "root@target"


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_user_certificate(folder, home, saved):
    authority, key = new_key(home / "authority"), new_key(home / "key")
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", "root", f"{key}.pub"], check=True)
    certificate = home / "key-cert.pub"
    certificate.write_text(certificate.read_text(), **saved)
    with SshHost(folder, settings=[f"TrustedUserCAKeys {authority}.pub"]) as host:
        assert who(host.login(ssh={"private_key_file": str(key)})) == "root@host"


def test_password_of_the_host_wins(host):
    credentials = {"ssh_password": "wrong", "hosts": {"target": HostCredentials(ssh_password="open sesame")}}
    assert who(host.login(ssh={"user": "pat"}, credentials=credentials)) == "pat@target"
    with pytest.raises(Denied, match=r"as pat\. Tried: .*id_lab, the password\."):
        who(host.login(ssh={"user": "pat"}, credentials={"ssh_password": "wrong"}))


def test_unknown_host_is_refused_with_a_command_that_adds_it(host, home):
    login = host.login(ssh={"known_hosts_file": ""})
    with pytest.raises(Refused, match="is not in") as refusal:
        who(login)
    assert "Host key verification failed" in with_openssh(login)
    assert str(refusal.value).endswith(f"{home}/.ssh/known_hosts")
    subprocess.run(str(refusal.value).partition("add it: ")[2], shell=True, check=True)
    assert who(login) == with_openssh(login) == "root@target"


def test_accept_new_adds_one_line_and_refuses_a_changed_key(host, jump, home):
    file = home / "known"
    file.write_text("# no final newline")
    login = host.login(ssh={"known_hosts_file": str(file), "host_key_checking": "accept_new"})
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(who, [login] * 3)) == {"root@target"}
    assert file.read_text() == f"# no final newline\n[127.0.0.1]:{host.port} {host.host_key}\n"
    file.write_text(f"[127.0.0.1]:{host.port} {jump.host_key}\n")
    with pytest.raises(Refused, match="ssh-keygen -R"):
        who(login)


def test_hashed_entry_of_a_key_type_that_is_not_our_first_choice(host, home):
    file = home / "known"
    file.write_text(f"[127.0.0.1]:{host.port} {host.host_keys['ecdsa']}\n")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", file], check=True, capture_output=True)
    assert who(host.login(ssh={"known_hosts_file": str(file)})) == "root@target"
    file.write_text(file.read_text() + f"@revoked * {host.host_keys['ecdsa']}\n")
    with pytest.raises(Refused, match="revoked"):
        who(host.login(ssh={"known_hosts_file": str(file)}))


@pytest.mark.parametrize("given", [True, False])
def test_recorded_key_counts_without_known_hosts(host, jump, home, given):
    right = host.login(ssh={"known_hosts_file": ""}, given=given, host_key=host.host_keys["ecdsa"])
    assert who(right) == with_openssh(right) == "root@target"
    wrong = host.login(ssh={"known_hosts_file": ""}, given=given, host_key=jump.host_key)
    with pytest.raises(Refused, match="first contact"):
        who(wrong)
    assert "Host key verification failed" in with_openssh(wrong)
    assert not list((home / ".ssh").iterdir())


def test_created_machine_is_pinned_at_first_contact(folder):
    with SshHost(folder) as host, closing(SshDialer()) as dialer:
        shell = dialer.connect(host.login(ssh={"known_hosts_file": ""}, given=False))
        assert shell.host_key == host.host_key
        host.new_host_keys()
        host.restart()
        with pytest.raises(Refused, match="first contact"):
            eventually(lambda: answers(shell), "a new connection")


def test_configuration_with_include_and_jump(host, jump, home):
    (home / "key").write_text(host.key_file.read_text())
    (home / "key").chmod(0o600)
    (home / "known").write_text(host.known_hosts.read_text())
    (home / "more").write_text(
        f"Host web\nPort {host.port}\nUser ann\nProxyJump gate\nHost bare\nPort {host.port}\n"
        f"Host gate\nPort {jump.port}\nUser root\n"
    )
    (home / ".ssh/config").write_text(
        f"Include {home}/more\nHost *\nHostName 127.0.0.1\nIdentityFile {home}/key\nUserKnownHostsFile {home}/known\n"
    )
    unset = {"user": "", "config_file": "", "known_hosts_file": "", **NO_KEY}
    login = host.login(ssh=unset, route=SshRoute(host="web"), default_user="root")
    before = jump.logins()
    assert who(login) == with_openssh(login) == "ann@target"
    assert jump.logins() == before + 2
    assert who(host.login(ssh=unset, route=SshRoute(host="bare"), default_user="ann")) == "ann@target"
    assert who(host.login(ssh=unset, route=SshRoute(host="web"), default_user="root", given=False)) == "root@target"


def test_proxy_command(host, home):
    config = home / "config"
    relay = "bash -c 'exec 3<>/dev/tcp/127.0.0.1/%p; cat <&3 & cat >&3; kill $!'"
    config.write_text(f"Host good\nProxyCommand {relay}\nHost bad\nProxyCommand sh -c 'echo no way to %h >&2'\n")
    good, bad = (
        host.login(ssh={"config_file": str(config), "port": host.port}, route=SshRoute(host=name), given=False)
        for name in ("good", "bad")
    )
    assert who(good) == with_openssh(good) == "root@target"
    with pytest.raises(Unreachable, match="no way to bad"):
        who(bad)
    config.write_text("Nonsense yes\n")
    with pytest.raises(InvalidInput, match=r"ssh\.config_file.*nonsense"):
        who(good)


def test_direct_route_ignores_port_jump_and_configuration(host):
    settings = {"port": 1, "proxy_jump": "127.0.0.1:1", "config_file": "/nonexistent"}
    login = host.login(ssh=settings, route=SshRoute(host="127.0.0.1", port=host.port, direct=True), given=False)
    assert who(login) == with_openssh(login) == "root@target"
    route = SshRoute(host="vm", direct=True, open_socket=lambda: socket.create_connection(("127.0.0.1", host.port)))
    assert who(host.login(ssh=settings, route=route, given=False)) == "root@target"


def test_machines_share_one_connection_to_each_jump_host(host, jump):
    login = host.login(ssh={"proxy_jump": f"root@127.0.0.1:{jump.port},root@127.0.0.1:{jump.port}"})
    before = jump.logins()
    with closing(SshDialer()) as dialer, ThreadPoolExecutor(8) as pool:
        shells = list(pool.map(dialer.connect, [login] * 8))
        assert {output_of(shell, WHO) for shell in shells} == {"root@target\n"}
        assert jump.logins() == before + 2
        jump.drop_connections()
        eventually(lambda: answers(shells[0]), "the jump hosts to be dialled again")
        assert jump.logins() == before + 4
    assert with_openssh(login) == "root@target"


def answers(shell):
    try:
        return shell.run(WHO, timeout=60).status == 0
    except Unreachable:
        return False


def test_handshakes_through_a_jump_host_are_bounded(host, jump, monkeypatch):
    monkeypatch.setattr(network, "HANDSHAKES_PER_JUMP", 2)
    with socket.create_server(("127.0.0.1", 0)) as mute, closing(SshDialer()) as dialer, ThreadPoolExecutor(5) as pool:
        route = SshRoute(host="127.0.0.1", port=mute.getsockname()[1])
        login = host.login(ssh={"proxy_jump": f"root@127.0.0.1:{jump.port}"}, route=route)
        attempts = [pool.submit(dialer.connect, login) for _ in range(5)]
        mute.settimeout(120)
        held = [mute.accept()[0] for _ in range(2)]
        third_came = bool(select.select([mute], [], [], 0.2)[0])
        for client in held:
            client.close()
        for _ in range(3):
            mute.accept()[0].close()
        assert not third_came
        assert all(isinstance(attempt.exception(), Unreachable) for attempt in attempts)


def test_jump_host_gets_no_password_and_needs_a_known_key(host, jump):
    through = {"user": "pat", "proxy_jump": f"pat@127.0.0.1:{jump.port}"}
    with pytest.raises(Denied, match=r"the jump host 127\.0\.0\.1"):
        who(host.login(ssh=through, credentials={"ssh_password": "open sesame"}))
    assert "password" not in jump.log()
    with pytest.raises(Refused, match=f":{jump.port} is not in"):
        who(host.login(ssh={**through, "known_hosts_file": ""}, given=False))


def test_closed_and_silent_ports_are_unreachable(host, monkeypatch, capfd):
    monkeypatch.setattr(network, "DIRECT_BANNER_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        login = host.login(route=SshRoute(host="127.0.0.1", port=silent.getsockname()[1], direct=True))
        with pytest.raises(Unreachable, match="silent"):
            who(login)
    with pytest.raises(Unreachable, match="refused"):
        who(login)
    assert capfd.readouterr().err == ""


def configured(host, home, *lines, **ssh):
    (home / "config").write_text("\n".join(lines))
    return host.login(ssh={**NO_KEY, "config_file": str(home / "config"), **ssh})


def test_host_key_checking_of_the_configuration_counts_where_we_are_silent(host, home):
    (home / "key").write_text(host.key_file.read_text())
    (home / "key").chmod(0o600)
    lines = ["UserKnownHostsFile /dev/null", "StrictHostKeyChecking no", f"IdentityFile {home}/key", "LogLevel ERROR"]
    login = configured(host, home, *lines, known_hosts_file="")
    assert who(login) == with_openssh(login) == "root@target"
    with pytest.raises(Refused, match="is not in /dev/null"):
        who(configured(host, home, *lines, known_hosts_file="", host_key_checking="strict"))


def test_the_systems_configuration_counts_after_the_users(host, home, monkeypatch):
    monkeypatch.setattr(target, "SYSTEM_CONFIG", home / "ssh_config")
    (home / "ssh_config.d").mkdir()
    (home / "ssh_config").write_text(f"Include {home}/ssh_config.d/*.conf\n")
    (home / "ssh_config.d/site.conf").write_text(f"Host box\n  hostname 127.0.0.1\n  Port {host.port}\n  User pat\n")
    (home / ".ssh/config").write_text("Host box\nUser ann\n")
    login = host.login(ssh={"config_file": "", "user": "", "port": None}, route=SshRoute(host="box"))
    assert who(login) == "ann@target"
    assert "-F" not in openssh.arguments(login)


def test_host_keys_that_a_command_knows(host, home):
    (home / "known").write_text("")
    for key, logs_in in ((host.host_key, True), (public_key_of(new_key(home / "other")), False)):
        lines = [f"KnownHostsCommand /bin/echo %H {key}", f'IdentityFile "{host.key_file}"'.replace("%", "%%")]
        login = configured(host, home, *lines, known_hosts_file=str(home / "known"))
        assert (with_openssh(login) == "root@target") == logs_in
        with contextlib.nullcontext() if logs_in else pytest.raises(Refused, match="KnownHostsCommand"):
            who(login)


@pytest.mark.parametrize(
    ("kind", "options", "flaw"),
    [
        ("ed25519", ["-h", "-n127.0.0.1"], ""),
        ("rsa", ["-h", "-n127.0.0.1"], ""),
        ("ecdsa", ["-h", "-nother.example"], "does not name 127.0.0.1"),
        ("ed25519", ["-h", "-n127.0.0.1", "-V-2d:-1d"], "has expired"),
        ("ed25519", ["-h", "-n127.0.0.1", "-sstranger"], "is signed by no @cert-authority"),
    ],
)
def test_a_host_certificate_is_judged_as_by_openssh(tmp_path, home, kind, options, flaw):
    authority = new_key(home / "authority")
    new_key(home / "stranger")
    (home / "known").write_text(f"@cert-authority * {public_key_of(authority)}\n")
    with SshHost(tmp_path / "lab", key_types=(kind,), settings=["HostCertificate /etc/ssh/cert"]) as host:
        (home / "host.pub").write_text(host.host_key)
        subprocess.run(["ssh-keygen", "-q", "-sauthority", "-Ihost", *options, "host.pub"], cwd=home, check=True)
        host.write("/etc/ssh/cert", (home / "host-cert.pub").read_text())
        host.restart()
        login = host.login(ssh={"known_hosts_file": str(home / "known")})
        assert (with_openssh(login) == "root@host") == (not flaw)
        with pytest.raises(Refused, match=f"Its certificate {flaw}") if flaw else contextlib.nullcontext():
            who(login)


def test_a_hashed_file_is_not_searched_whole_for_a_host_whose_key_we_know(host, home, monkeypatch):
    others = "".join(f"host{number} ssh-ed25519 AAAA{number:064}\n" for number in range(200))
    (home / "known").write_text(f"[127.0.0.1]:{host.port} {host.host_key}\n")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", home / "known"], check=True, capture_output=True)
    (home / "known").write_text(others.replace("host", "|1|AAAA|") + (home / "known").read_text())
    tried, matches = [], host_keys.matches
    monkeypatch.setattr(host_keys, "matches", lambda *names: tried.append(names) or matches(*names))
    assert (
        with_openssh(host.login(ssh={"known_hosts_file": str(home / "known")}, host_key=host.host_key)) == "root@target"
    )
    assert len(tried) == 1


@pytest.mark.parametrize("kind", ["-ted25519", "-trsa"])
def test_a_certificate_in_a_named_file_or_a_named_agent(tmp_path, home, agent, monkeypatch, kind):
    authority, key = new_key(home / "authority"), new_key(home / "signed", kind)
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-Iann", "-nroot", f"{key}.pub"], check=True)
    agent(key)
    (home / "signed-cert.pub").rename(home / "elsewhere")
    socket_of_agent = os.environ["SSH_AUTH_SOCK"]
    monkeypatch.delenv("SSH_AUTH_SOCK")
    with SshHost(tmp_path / "lab", settings=["TrustedUserCAKeys /etc/authority"]) as host:
        host.write("/etc/authority", (home / "authority.pub").read_text())
        for lines in (
            [f"IdentityFile {key}", f"CertificateFile {home}/elsewhere"],
            [f"IdentityAgent {socket_of_agent}"],
        ):
            login = configured(host, home, *lines)
            assert who(login) == with_openssh(login) == "root@host"


def test_a_key_that_the_agent_will_not_sign_with_is_passed_over(host, home, agent):
    agent(home / "needs a confirmation", "-c")
    agent(host.key_file)
    assert who(host.login(ssh=NO_KEY)) == "root@target"


def test_a_host_and_its_jump_host_have_keys_of_their_own(host, jump, home):
    for machine, name in ((host, "inner"), (jump, "outer")):
        machine.add_user(name, keys=[keys.public_key_of(new_key(home / name))])
    ssh = {**NO_KEY, "user": "inner", "proxy_jump": f"outer@127.0.0.1:{jump.port}", "proxy_key_file": f"{home}/outer"}
    own = {"target": HostCredentials(ssh_private_key=(home / "inner").read_text())}
    assert who(host.login(ssh=ssh, credentials={"hosts": own})) == "inner@target"
    assert with_openssh(host.login(ssh={**ssh, "private_key_file": f"{home}/inner"})) == "inner@target"


def test_users_of_a_directory(host, jump):
    for machine, name in ((host, "corp\\ops"), (jump, "ops@corp.example")):
        machine.run('echo "$1:*:0:0::/root:/bin/bash" >> /etc/passwd', name)
    declared = Section(Ssh).parse({"user": "corp\\ops", "proxy_jump": f"ops@corp.example@127.0.0.1:{jump.port}"}, "ssh")
    login = host.login(ssh={"user": declared.user, "proxy_jump": declared.proxy_jump})
    assert (who(login), with_openssh(login)) == ("root@target", "corp\\ops@target")
