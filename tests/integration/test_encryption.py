"""Our file of keys at each turn, as the real kube-apiserver reads it, and what the real etcd then holds."""

import base64
import random

from ansible_collections.machinist.k8s.plugins.module_utils._host import etcd
from ansible_collections.machinist.k8s.plugins.module_utils._host.encryption import new_key, new_secret
from ansible_collections.machinist.k8s.plugins.module_utils._model.encryption import FLAG, PLAIN, Keys, Turn

from tests.lab.apiserver import ApiServer
from tests.lab.etcd import LocalShell

SECRETS = "/api/v1/namespaces/default/secrets"


def test_secrets_are_written_with_the_first_key_and_etcd_shows_which(tmp_path, monkeypatch):
    monkeypatch.setattr(etcd, "PAGE_SIZE", 2)
    old, new = new_key(), new_key()
    known = Keys({"secrets": old}, {old: new_secret(), new: new_secret()})
    (tmp_path / "keys.json").write_text(known.after(Turn.WRITE, new, ["secrets"], known).encode())
    with ApiServer(tmp_path, arguments=[f"--{FLAG}={tmp_path / 'keys.json'}"]) as server:
        word = base64.b64encode(b"swordfish" * 1000).decode()
        for name in "abcde":
            server.client.create(SECRETS, {"metadata": {"name": name}, "data": {"word": word}})
        for name in ("ca.crt", "healthcheck-client.crt", "healthcheck-client.key"):
            (tmp_path / name).touch()
        store = etcd.Etcd(LocalShell(), server.etcd_url, str(tmp_path))
        stored, plain = (dict(store.beginnings(f"/registry/{kind}/")) for kind in ("secrets", "namespaces"))
    assert list(stored) == [f"/registry/secrets/default/{name}" for name in "abcde"]
    assert all(len(v) == 72 and v.startswith(f"k8s:enc:secretbox:v1:{new}:".encode()) for v in stored.values())
    assert plain["/registry/namespaces/default"].startswith(b"k8s\0")


def test_a_file_reads_back_as_it_was_written_and_keeps_every_key_until_the_last_turn():
    choose, keys = random.Random(0), Keys()
    for _ in range(300):
        wanted = choose.sample(["secrets", "configmaps"], choose.randint(0, 2))
        key = new_key() if wanted else PLAIN
        known = Keys(keys.writers, {**keys.secrets, **({key: new_secret()} if wanted else {})})
        for turn in list(Turn)[: choose.randint(1, 3)]:
            before, keys = keys, Keys.decode(keys.after(turn, key, wanted, known).encode())
            assert turn is Turn.DROP or keys.secrets.items() >= before.secrets.items()
            assert turn is not Turn.READ or keys.encrypted == before.encrypted
            assert turn is Turn.READ or keys.encrypted == sorted(wanted)
