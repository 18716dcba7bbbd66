"""Only our own entries of a kubeconfig are added, changed and removed."""

import random

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, Refused
from ansible_collections.machinist.k8s.plugins.module_utils._kube.kubeconfig_file import (
    Access,
    Entries,
    remove_ours,
    write_ours,
)


def access(ca, server="https://one:6443"):
    cluster = {"server": server, "certificate-authority-data": ca}
    return Access(cluster, {"token": f"of {ca}"}, {"machine": "cp-0", "uid": f"uid of {ca}", "expires": 1})


def as_kubeadm_writes(name, ca):
    context = {"cluster": name, "user": "kubernetes-admin"}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": dict(access(ca).cluster)}],
        "users": [{"name": "kubernetes-admin", "user": {"token": "theirs"}}],
        "contexts": [{"name": f"kubernetes-admin@{name}", "context": context}],
        "current-context": f"kubernetes-admin@{name}",
    }


@pytest.mark.parametrize("seed", range(20))
def test_whatever_clusters_come_and_go_the_users_entries_stay(tmp_path, seed):
    choose, file, present = random.Random(seed), tmp_path / "config", {}
    theirs = as_kubeadm_writes(choose.choice(["shop", "other"]), choose.choice(["shop", "other"]))
    (tmp_path / "real").write_text(yaml.safe_dump(theirs))
    file.symlink_to(tmp_path / "real")
    for step in range(12):
        name = choose.choice(["shop", "lab"])
        if choose.random() < 0.6:
            present[name] = access(name, f"https://{step}")
            write_ours(file, name, present[name])
        else:
            assert remove_ours(file, name, name, {}) == bool(present.pop(name, None))
        for name, wanted in present.items():
            found = Entries.read(file, name).ours_for(name)
            assert (found.cluster, found.user) == (wanted.cluster, wanted.user)
    for name in present:
        remove_ours(file, name, name, {})
    assert yaml.safe_load(file.read_text()) == theirs
    assert file.is_symlink()


def test_a_file_of_the_first_release_is_ours_and_what_was_added_to_it_is_not(tmp_path):
    file, document = tmp_path / "config", as_kubeadm_writes("shop", "ca")
    document["extensions"] = [{"name": "machinist.k8s", "extension": {"format": 1, **access("ca").source}}]
    document["contexts"][0]["context"]["namespace"] = "web"
    document["contexts"].append({"name": "mine", "context": {"cluster": "mine", "user": "kubernetes-admin"}})
    file.write_text(yaml.safe_dump(document))
    assert Entries.read(file, "shop").ours_for("ca").source["uid"] == "uid of ca"
    assert not remove_ours(file, "shop", "another ca", {"cp-0": "another uid"})
    write_ours(file, "shop", access("ca", "https://two"))
    written = yaml.safe_load(file.read_text())
    assert (len(written["contexts"]), written["contexts"][1]["context"]["namespace"]) == (2, "web")
    assert remove_ours(file, "shop", "", {"cp-0": "uid of ca"})
    left = yaml.safe_load(file.read_text())
    assert [[entry["name"] for entry in left[key]] for key in ("clusters", "users", "contexts")] == [
        [],
        ["kubernetes-admin"],
        ["mine"],
    ]


def test_a_file_with_nothing_else_goes_with_its_key(tmp_path):
    write_ours(tmp_path / "shop.kubeconfig", "shop", Access(access("ca").cluster, {"exec": {}}, {}), "the key")
    modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {"shop.kubeconfig": 0o600, ".shop-key.shop.kubeconfig": 0o600}
    assert remove_ours(tmp_path / "shop.kubeconfig", "shop", "ca", {})
    assert not list(tmp_path.iterdir())


def test_a_namesakes_entries_and_a_later_format_are_refused(tmp_path):
    write_ours(file := tmp_path / "config", "shop", access("ca"))
    with pytest.raises(InvalidInput, match="its CA differs"):
        Entries.read(file, "shop").ours_for("another")
    file.write_text(file.read_text().replace("format: 2", "format: 3"))
    with pytest.raises(Refused, match="has format 3"):
        Entries.read(file, "shop")


@pytest.mark.parametrize("text", ["a: [", "- a", "a: b", "{kind: Config, clusters: [{}]}", "{kind: Config, users: 1}"])
def test_what_is_no_kubeconfig_is_left_alone(tmp_path, text):
    (file := tmp_path / "config").write_text(text)
    with pytest.raises(InvalidInput, match="is no kubeconfig"):
        write_ours(file, "shop", access("ca"))
    assert file.read_text() == text
