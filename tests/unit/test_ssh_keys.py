"""Key files, public key lines and known_hosts patterns."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh import dialer, host_keys, keys, openssh
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.sections import Ssh


@pytest.fixture
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    keys.ensure_key(tmp_path / "key")
    return tmp_path / "key"


def test_callers_at_once_get_one_private_key(tmp_path):
    path = tmp_path / "new/key"
    with ThreadPoolExecutor(16) as pool:
        lines = set(pool.map(lambda _: keys.ensure_key(path) or keys.public_key_of(path), range(16)))
    assert lines == {subprocess.check_output(["ssh-keygen", "-y", "-f", path], text=True).strip()}
    assert [(each.name, each.stat().st_mode & 0o777) for each in path.parent.iterdir()] == [("key", 0o600)]


def test_given_keys_win_over_the_default_ones(key, tmp_path):
    assert keys.public_keys(Ssh(), Credentials()) == []
    default = tmp_path / ".ssh/id_ed25519"
    keys.ensure_key(default)
    assert keys.public_keys(Ssh(), Credentials()) == [keys.public_key_of(default)]
    assert keys.public_keys(Ssh(private_key_file=str(key)), Credentials()) == [keys.public_key_of(key)]
    assert keys.public_keys(Ssh(), Credentials(ssh_private_key=key.read_text())) == [keys.public_key_of(key)]


def test_one_key_of_the_agent_gets_root_and_with_several_the_user_says_which(key, tmp_path, agent):
    first = agent(key)
    assert keys.keys_to_admit(Ssh(), Credentials()) == [first]
    (tmp_path / "second.pub").write_text(f"{agent(tmp_path / 'second')} a comment\n")
    with pytest.raises(InvalidInput, match="there are 2 keys to choose from"):
        keys.keys_to_admit(Ssh(), Credentials())
    named = Ssh(private_key_file=str(tmp_path / "second.pub"))
    assert keys.keys_to_admit(named, Credentials()) == [keys.public_key_of(tmp_path / "second")]


def test_bad_keys_name_their_field(key):
    with pytest.raises(InvalidInput, match=r"^ssh\.private_key_file: .*No such file"):
        keys.public_keys(Ssh(private_key_file=f"{key}.missing"), Credentials())
    for text in ("nonsense", keys.public_key_of(key), key.read_text()[:90]):
        with pytest.raises(InvalidInput, match=r"^credentials\.ssh_private_key: is not"):
            keys.public_keys(Ssh(), Credentials(ssh_private_key=text))


def test_public_key_lines(key):
    line = keys.public_key_of(key)
    assert keys.parse_public_key(f" {line} a comment\n", "field") == line
    wrong_type = line.replace("ssh-ed25519", "ssh-rsa")
    for bad in (
        "",
        "ssh-ed25519",
        line[:-8],
        f"{line}'",
        f"{line}\n{line}",
        f"no-pty {line}",
        wrong_type,
        key.read_text(),
    ):
        with pytest.raises(InvalidInput, match=r"^field: "):
            keys.parse_public_key(bad, "field")


@pytest.mark.parametrize(
    ("names", "name", "expected"),
    [
        ("a,B", "b", True),
        ("*.example,!db.example", "web.example", True),
        ("*.example,!db.example", "db.example", False),
        ("[web?]:2222", "[web1]:2222", True),
        ("web", "[web]:2222", False),
        ("10.0.0.?", "10a0.0.1", False),
        ("|1|broken", "web", False),
    ],
)
def test_known_hosts_patterns(names, name, expected):
    assert host_keys.matches(names, name) is expected


def test_importing_the_client_loads_no_heavy_library():
    code = (
        f"import sys, {dialer.__name__}, {openssh.__name__}; print({{'paramiko', 'cryptography'}} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
