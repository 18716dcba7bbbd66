"""Files, kernel settings and keys: what users write, and the scripts that apply it and take it back."""

import random
import re
import tomllib

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.module_utils._host import checksums, reset, runtime, settings
from ansible_collections.machinist.k8s.plugins.module_utils._host.extras import extras_script
from ansible_collections.machinist.k8s.plugins.module_utils._host.script import STATE, Script
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key, public_key_of
from ansible_collections.machinist.k8s.plugins.module_utils._host.transaction import PUT_BACK, UNDO, transaction
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.merge import merge
from ansible_collections.machinist.k8s.plugins.module_utils._model.phases import Phase
from ansible_collections.machinist.k8s.plugins.module_utils._model.update import Update
from ansible_collections.machinist.k8s.plugins.module_utils._observe.inputs import load, parse_cluster

from tests.lab.fake_root import FakeRoot, recording
from tests.unit.test_declaration import CP, HOSTS, JOIN, WORK, declared
from tests.unit.test_host_scripts import CONFIG, NEW, PLAIN

KEYS = "/root/.ssh/authorized_keys"
ODD = "/etc/a b/$(touch hit)'\"*&é"
STAND_INS = {
    "sysctl": """
        case $1$2 in
          -n*) cat /state/sysctl-$2 ;;
          -q-w) echo "${3#*=}" > "/state/sysctl-${3%%=*}" ;;
          -q-e) [ $3 != -p ] || while read -r name _ value; do echo "$value" > /state/sysctl-$name; done < "$4" ;;
        esac""",
    "systemctl": '[ "$1" != show ] || echo 0',
    "modprobe": "",
    "getent": "echo root:x:0:0::/root:/bin/bash",
    "runuser": 'shift 3; exec "$@"',
}


def loaded(changes, **secrets):
    return load(parse_cluster(declared(changes), REGISTRY), Credentials(secrets=secrets))


def extras(in_use=(), **keys):
    return extras_script(loaded(keys).cluster.pools[1], in_use)


@pytest.fixture
def keys(tmp_path):
    for name in "abc":
        ensure_key(tmp_path / name)
    return [public_key_of(tmp_path / name) for name in "abc"]


@pytest.fixture
def host(tmp_path, keys):
    host = FakeRoot(tmp_path / "root")
    for name, body in STAND_INS.items():
        host.write(f"/usr/bin/{name}", recording(name, body))
    for path, text in {"/etc/motd": "theirs\n", "/state/sysctl-vm.swappiness": "60\n", KEYS: f"{keys[0]}\n"}.items():
        host.write(path, text)
    host.path(f"{STATE}/logs").mkdir(parents=True)
    host.path(KEYS).chmod(0o600)
    return host


def everything(keys):
    files = [{"path": "/etc/motd", "content": "ours", "mode": "0640", "restart": "app"}, {"path": ODD, "content": ""}]
    return {
        "files": files,
        "sysctl": {"vm.swappiness": 1},
        "kernel_modules": "dummy",
        "ssh": {"authorized_keys": keys[1]},
    }


def state(host):
    return host.files("/etc", "/root", "/state")


def change(*steps):
    return transaction(settings.settings_script("node", Update(), steps, {}, 5), {"extras": "digest"})


def test_a_pools_entries_are_added_to_the_clusters(keys):
    shared = {
        "files": [{"path": "/a", "content": "all"}, {"path": "/b", "content": "b", "role": "control_plane"}],
        "sysctl": {"vm.a": 1, "vm.b": 2},
        "containerd": "\ufeffimports = ['a']\r\n\r\n[debug]\r\nlevel = 'info'\r\n",
        "packages.extra": ["one"],
        "ssh.authorized_keys": f"\ufeff# ours\r\n{keys[0]}\r\n\r\n",
    }
    own = {"files": [{"path": "//a", "content": "mine"}], "sysctl": {"vm.b": 3}, "containerd": {"imports": ["b"]}}
    own |= {"packages.extra": "two", "ssh.authorized_keys": [keys[1], keys[0]]}
    cp, work = loaded(shared | {WORK + key: value for key, value in own.items()}).cluster.pools
    assert [[(file.path, file.data) for file in pool.files] for pool in (cp, work)] == [
        [("/a", b"all"), ("/b", b"b")],
        [("/a", b"mine")],
    ]
    assert (work.sysctl, work.packages.extra) == ({"vm.a": "1", "vm.b": "3"}, ("one", "two"))
    assert work.containerd == {"imports": ["b"], "debug": {"level": "info"}}
    assert (cp.ssh.authorized_keys, set(work.ssh.authorized_keys)) == ((keys[0],), set(keys[:2]))


def test_a_digest_follows_a_files_content_and_not_its_source(tmp_path):
    def digest(**source):
        declaration = loaded({"files": [{"path": "/a", "mode": "600", **source}]}, one="x", two="y")
        return declaration.digest_of(Phase.EXTRAS, declaration.cluster.pools[0])

    (tmp_path / "x").write_text("x")
    assert digest(src=str(tmp_path / "x")) == digest(content="x") != digest(content="y")
    assert len({digest(secret="one"), digest(secret="two"), digest(content="x")}) == 3


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"files": [{"path": "etc/a", "content": "a"}]}, "files[0].path: 'etc/a' is not the absolute path"),
        ({"files": [{"path": "/a\nb", "content": "a"}]}, "files[0].path"),
        ({"files": [{"path": "/etc/x/../kubernetes/pki/ca.key", "content": "a"}]}, "kubeadm makes it"),
        ({"files": [{"path": "/etc/containerd/config.toml", "content": "a"}]}, "Use containerd"),
        ({"files": [{"path": "/a"}]}, "files[0]: needs one of content, src and secret"),
        ({"files": [{"path": "/a", "content": "a", "secret": "a"}]}, "files[0]: needs one of"),
        ({"files": [{"path": "/a", "content": "a", "mode": 0o600}]}, "files[0].mode: YAML read it as 384"),
        ({"files": [{"path": "/a", "content": "a"}] * 2}, "files[1].path: /a is given twice"),
        ({"files": [{"path": "/a", "src": "/no/such"}]}, "files[/a].src: /no/such cannot be read"),
        ({"files": [{"path": "/a", "src": "/dev/zero"}]}, "files[/a]: is larger than 1 MiB"),
        ({"sysctl": {"net.ipv4.ip_forward": 0}}, "must be 1 on a node"),
        ({"sysctl": {"vm.a": "1\nvm.b = 2"}}, "sysctl.vm.a"),
        ({"kernel_modules": ["-r"]}, "kernel_modules[0]"),
        ({"packages.extra": ["curl-"]}, "packages.extra[0]"),
        ({"containerd": {"version": 2}}, "containerd.version"),
        ({"containerd": {"debug": {"level": None}}}, "containerd.debug.level: has no value"),
        ({"containerd": "[debug"}, "containerd: is not TOML"),
        ({"ssh.authorized_keys": ["ssh-ed25519 AAAA"]}, "ssh.authorized_keys: is not an SSH public key"),
        ({**HOSTS, WORK + "hosts": [{"name": "a", "ssh": {"authorized_keys": ["k"]}}]}, "is for a pool or the cluster"),
        ({WORK + "bootstrap": "none", WORK + "sysctl": {"vm.a": 1}}, "pools[1].sysctl: would have no effect"),
        ({"hooks.upgrade": {"after": "true", "rerun": True}}, "hooks.upgrade.rerun"),
        ({**JOIN, "encryption.enabled": True}, "encryption: belongs to the owner"),
        (
            {
                "encryption.enabled": True,
                CP + "kubeadm.patches": {"kube-apiserver.json": "--encryption-provider-config=/a"},
            },
            "of your own",
        ),
    ],
)
def test_refusals(changes, said):
    with pytest.raises(InvalidInput, match=re.escape(said)):
        loaded(changes)


def test_all_is_applied_once_and_goes_with_its_key(host, keys):
    before = state(host)
    assert "systemctl restart -- app" in host.apply(extras(**everything(keys)))
    assert (host.read("/etc/motd"), host.path("/etc/motd").stat().st_mode & 0o777, host.read(ODD)) == (
        "ours",
        0o640,
        "",
    )
    assert (host.read("/state/sysctl-vm.swappiness"), host.read(KEYS)) == ("1\n", f"{keys[0]}\n{keys[1]}\n")
    applied = state(host)
    assert not [call for call in host.apply(extras(**everything(keys))) if call.startswith("systemctl")]
    assert state(host) == applied

    assert "systemctl try-restart -- app" in host.apply(extras())
    assert state(host) == before


def test_a_reset_takes_it_all_off_but_not_a_key_that_was_there(host, keys):
    before = state(host)
    host.write(f"{STATE}/machine.json", "claim")
    host.write(f"{STATE}/format", "1")
    host.apply(extras(**everything(keys) | {"ssh": {"authorized_keys": keys[:2]}}), reset.reset_script("claim"))
    assert state(host) == before


def test_a_key_is_rotated_and_the_one_in_use_is_never_removed(host, keys):
    host.apply(extras(keys[:1], ssh={"authorized_keys": keys}))
    assert "stays, as we log in with it" in host.run(extras(keys[:1], ssh={"authorized_keys": keys[1:]})).output
    assert host.read(KEYS).splitlines()[0] == keys[0]

    host.apply(extras(keys[1:2], ssh={"authorized_keys": keys[1:2]}))
    assert host.read(KEYS) == f"{keys[1]}\n"
    host.apply(extras())
    assert host.read(KEYS) == f"{keys[1]}\n"


@pytest.mark.parametrize("seed", range(3))
def test_a_change_that_fails_leaves_nothing(host, keys, seed):
    def some():
        return extras(**dict(choose.sample(sorted(everything(keys).items()), 3)))

    choose = random.Random(seed)
    host.apply(change(("Phase extras", some().text())))
    before = host.files("/etc", "/root", "/state", f"{STATE}/extras/originals", f"{STATE}/phases")
    result = host.run(change(("Phase extras", extras().text()), ("Phase extras", some().text()), ("The hook", "false")))
    assert (result.status, result.errors) == (PUT_BACK, "The hook failed.\n")
    assert host.files("/etc", "/root", "/state", f"{STATE}/extras/originals", f"{STATE}/phases") == before
    assert not host.path(UNDO).exists()


@pytest.mark.parametrize("by", ["the next boot", "the next run"])
def test_a_change_that_is_cut_off_is_taken_back(host, by):
    before = state(host)
    files = extras(files=[{"path": "/etc/motd", "content": "ours"}])
    host.run(
        change(("Phase extras", files.text()), ("The hook", "kill -9 $(< /pid) $PPID")), prologue="echo $$ > /pid\n"
    )
    assert host.read("/etc/motd") == "ours"
    unit = host.read("/etc/systemd/system/sysinit.target.wants/machinist-undo.service")
    host.apply(Script("boot", unit.partition("ExecStart=")[2]) if by == "the next boot" else change())
    assert state(host) == before


def test_only_what_no_phase_has_written_counts_as_changed_by_hand(host):
    def phase(body):
        host.apply(Script("phase", f'{checksums.CHECKSUMS}sums=$(sums_now)\n{body}\nnote_sums "$sums"'))

    assert checksums.changed_by_hand(host) is None
    phase(f"bash <<'END'\n{extras(files=[{'path': p, 'content': 'a'} for p in ('/one', '/two', ODD)]).text()}END")
    assert checksums.changed_by_hand(host) == []
    host.write(ODD, "b")
    host.path("/two").unlink()
    phase("echo c > /one")
    assert checksums.changed_by_hand(host) == [ODD, "/two"]


@pytest.mark.parametrize("seed", range(5))
def test_containerds_keys_are_merged_as_toml_and_leave_no_trace(host, seed):
    def table(depth):
        values = [1, True, 'a "#" [', ["x]", "y"], [{"k": 1}]]
        return {
            key: table(depth - 1) if depth and key < "c" else choose.choice(values)
            for key in choose.sample(["a", "b.b", "c", "d e"], 3)
        }

    choose = random.Random(seed)
    host.offer(NEW)
    host.install("containerd.io", f"kubeadm-{NEW}")
    host.write(CONFIG, 'version = 2\nc = [ # [\n  [1],\n  [2]\n]\n[a] # mine\n"d e" = "]"\nother = 1\n')
    host.apply(runtime.runtime_script(PLAIN, Credentials(), NEW))
    before = host.read(CONFIG)
    for wanted in (table(2), table(2)):
        host.apply(runtime.runtime_script(PLAIN, Credentials(), NEW, wanted))
        assert tomllib.loads(host.read(CONFIG)) == merge(tomllib.loads(before), wanted, joins_lists=False)
    host.apply(runtime.runtime_script(PLAIN, Credentials(), NEW))
    assert host.read(CONFIG) == before


def test_names_of_containerds_other_format_are_refused(host):
    host.offer(NEW)
    host.install("containerd.io", f"kubeadm-{NEW}")
    script = runtime.runtime_script(PLAIN, Credentials(), NEW, {"plugins": {"io.containerd.cri.v1.images": {"a": 1}}})
    assert "the names of format 3" in host.failure(script)
