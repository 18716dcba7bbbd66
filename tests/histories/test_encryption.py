"""Encryption at rest. The world itself notices when an API server could not read what etcd holds."""

import json

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, Refused

from tests.histories.scenes import changes, hang, settle, steps, stop_after
from tests.histories.world import PLAIN

OWN = {"cluster_configuration": {"apiServer": {"extraArgs": {"encryption-provider-config": "/etc/kms.yaml"}}}}


@pytest.fixture
def shop(new_history):
    """Declared, and not yet provisioned."""
    return new_history(0)


def fill(shop):
    for number in range(7):
        shop.world.store_through(shop.world.named("shop-cp-0"), f"secrets/db/word-{number}")


def keys_in_etcd(shop, resource="secrets"):
    return {provider for key, provider in shop.world.stored.items() if key.startswith(resource)}


def test_a_new_cluster_encrypts_and_later_control_planes_get_the_key(shop):
    settle(shop)
    result = shop.provision()
    settle(shop, cp=3)
    (key,) = keys_in_etcd(shop)
    assert (key != PLAIN, keys_in_etcd(shop, "configmaps"), shop.world.harm) == (True, {PLAIN}, [])
    assert key[1] not in json.dumps([result, shop.world.objects])


def test_a_provider_of_the_users_own_takes_the_place_of_ours(shop):
    shop.declaration["kubeadm"] = OWN
    settle(shop)
    assert (shop.world.named("shop-cp-0").disk.key_file, steps(shop)) == ("", [])
    with pytest.raises(Refused, match="no key of ours"):
        shop.rotate_key()


def test_a_provider_of_the_users_own_is_refused_while_ours_holds_secrets(shop):
    settle(shop)
    shop.declaration["kubeadm"] = OWN
    with pytest.raises(InvalidInput, match="could not read"):
        shop.provision()


def test_a_living_cluster_keeps_its_state_until_it_is_told(shop):
    shop.declaration["encryption"] = {"enabled": False}
    settle(shop, cp=3)
    fill(shop)
    del shop.declaration["encryption"]
    assert steps(shop) == []

    shop.declaration["encryption"] = {"enabled": True}
    (step,) = shop.provision(confirm="")["steps"]
    assert step["reason"].startswith("encryption off -> secrets; each API server restarts once")
    assert (PLAIN in keys_in_etcd(shop), len(shop.world.restarts)) == (False, 3)
    shop.declaration["kubernetes_version"] = "1.31.7"
    shop.pool("cp")["count"] = 4
    shop.rerun(shop.provision)

    shop.declaration["encryption"] = {"enabled": False}
    shop.rerun(shop.provision)
    assert keys_in_etcd(shop) == {PLAIN}


def test_a_rotation_leaves_one_new_key_and_restarts_nothing(shop):
    settle(shop, cp=3)
    fill(shop)
    (old,) = keys_in_etcd(shop)
    shop.rerun(shop.rotate_key)
    (new,) = keys_in_etcd(shop)
    assert new != old
    assert [c.disk.keys for c in shop.world.computers if c.disk.keys] == [{"secrets": [new, PLAIN]}] * 3
    assert shop.world.restarts == []


def test_provision_finishes_a_rotation_that_was_killed_also_for_a_new_control_plane(shop):
    settle(shop, cp=2)
    fill(shop)
    (old,) = keys_in_etcd(shop)
    stop_after(shop, "encryption on shop-cp-0")
    shop.attempt(shop.rotate_key)
    shop.pool("cp")["count"] = 3
    shop.rerun(shop.provision)
    assert len(keys_in_etcd(shop) - {old, PLAIN}) == len(keys_in_etcd(shop)) == 1


def test_the_old_key_stays_while_etcd_holds_anything_under_it(shop):
    settle(shop)
    fill(shop)
    (old,) = keys_in_etcd(shop)
    shop.world.after_write = lambda: shop.world.stored.update({"secrets/db/word-0": old})
    with pytest.raises(MachinistError, match="etcd still holds the secrets db/word-0"):
        shop.rotate_key()
    assert shop.world.harm == []


def test_no_key_changes_unless_every_control_plane_can_get_it(shop):
    settle(shop, cp=3)
    hang(shop, "shop-cp-2")
    with pytest.raises(Refused, match="shop-cp-2 is not well"):
        shop.rotate_key()
    assert changes(shop) == []


def test_no_key_changes_if_a_plan_has_left_a_control_plane_out(shop):
    shop.declaration["encryption"] = {"enabled": False}
    settle(shop, cp=3)
    shop.declaration["encryption"], shop.pool("cp")["count"] = {"enabled": True}, 2
    with pytest.raises(MachinistError, match="not the machines that the plan gives the key to"):
        shop.call("node_bootstrap")
    assert shop.world.harm == []


def test_a_file_of_keys_that_somebody_has_changed_is_left_alone(shop):
    settle(shop)
    disk = shop.world.named("shop-cp-0").disk
    document = json.loads(disk.key_file)
    document["resources"][0]["providers"].append({"aescbc": {"keys": [{"name": "theirs", "secret": "c2VjcmV0"}]}})
    disk.key_file = json.dumps(document)
    with pytest.raises(MachinistError, match="is left alone"):
        shop.rotate_key()
    assert "theirs" in disk.key_file
