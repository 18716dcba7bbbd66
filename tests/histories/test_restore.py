"""Backup, restore and defragment. The world itself notices a second cluster, and etcd's data being destroyed."""

import shutil
from pathlib import Path

import pyrage
import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, Refused

from tests.histories.api import store
from tests.histories.history import FAULTS
from tests.histories.scenes import changes, destroyed, hang, machines, node, settle, steps, stop_after
from tests.histories.shop import POINTS, VERSIONS

IDENTITY = pyrage.x25519.Identity.generate()
CREDENTIALS = {"backup_identity": str(IDENTITY)}
LATEST, SURVIVOR = {"archive": "latest"}, {"from_survivor": True}
WORDS = "/api/v1/namespaces/app/configmaps/"


@pytest.fixture
def new_shop(new_history, tmp_path):
    def declared():
        shutil.rmtree(tmp_path / "backups", ignore_errors=True)
        shop = new_history(0)
        shop.declaration["backup"] = {"to": str(tmp_path / "backups"), "recipients": [str(IDENTITY.to_public())]}
        return shop

    return declared


@pytest.fixture
def shop(new_shop):
    return new_shop()


def back_up(shop):
    store(shop.world, f"{WORDS}before", {})
    shop.wait(60)
    result = shop.approve("cluster_backup")
    store(shop.world, f"{WORDS}after", {})
    shop.wait(3600)
    shop.world.log.clear()
    return result


def words(shop):
    return sorted(path.removeprefix(WORDS) for path in shop.world.objects if path.startswith(WORDS))


def archives(shop):
    return [each["before"] for each in shop.call("cluster_backup_info")["archives"]]


def restoring(shop, **options):
    def restore():
        return shop.call("cluster_restore", credentials=CREDENTIALS, confirm="shop", **options)

    return restore


def lose(shop, *names):
    for name in names:
        del shop.world.vms[name]
    shop.wait()


def all_is_gone(shop):
    settle(shop)
    back_up(shop)
    lose(shop, "shop-cp-0")
    return LATEST, ["before"]


def back_in_time(shop):
    """One worker has come since, one has gone, and the key has changed."""
    settle(shop, cp=2, work=2)
    back_up(shop)
    shop.rotate_key()
    settle(shop, work=3)
    shop.approve("node_remove", names=["shop-work-0"])
    shop.pool("work")["count"] = 2
    return LATEST, ["before"]


def quorum_is_lost(shop):
    settle(shop, cp=3)
    back_up(shop)
    lose(shop, "shop-cp-0")
    hang(shop, "shop-cp-1")
    return SURVIVOR, ["after", "before"]


def finish(shop, restore):
    """The restore leaves a machine that it has switched off to provision."""
    shop.wait(120)
    restore()
    assert destroyed(shop) == []
    if any(not computer.on for computer in shop.world.computers):
        shop.provision()
    shop.rerun()
    assert all(c.era == shop.world.era for c in shop.world.computers if c.kubelet), shop.story()


@pytest.mark.parametrize("scene", [all_is_gone, back_in_time, quorum_is_lost])
def test_it_needs_confirmation_and_stays_within_the_plan_until_the_data_is_back(shop, scene):
    options, _ = scene(shop)
    shop.world.log.clear()
    plan = shop.call("cluster_restore", check=True, credentials=CREDENTIALS, **options)
    with pytest.raises(Refused, match=r"back to 6[0-9] min ago|rebuilds etcd from shop-cp-2 alone"):
        shop.call("cluster_restore", credentials=CREDENTIALS, **options)
    assert changes(shop) == []
    stop_after(shop, "unfence")
    shop.attempt(
        lambda: shop.audited(plan, "cluster_restore", credentials=CREDENTIALS, confirm=plan["digest"], **options)
    )
    assert changes(shop)[-1].startswith("unfence")


def test_a_digest_carries_the_whole_restore_and_the_workers_stay_as_they_are(shop):
    all_is_gone(shop)
    before = node(shop, "shop-work-0")["metadata"]["uid"], shop.world.named("shop-work-0").boot_id
    digest = shop.call("cluster_restore", check=True, credentials=CREDENTIALS, **LATEST)["digest"]
    shop.call("cluster_restore", credentials=CREDENTIALS, confirm=digest, **LATEST)
    shop.rerun()
    assert (node(shop, "shop-work-0")["metadata"]["uid"], shop.world.named("shop-work-0").boot_id) == before
    assert machines(shop) == ["shop-cp-1", "shop-work-0"]


def test_a_blank_namesake_of_the_old_control_plane_registers_anew(shop):
    settle(shop)
    back_up(shop)
    labels, old = shop.world.named("shop-cp-0").labels, node(shop, "shop-cp-0")["metadata"]["uid"]
    shop.world.vms["shop-cp-0"] = shop.world.new_computer("shop-cp-0", image="one", labels=labels)
    finish(shop, restoring(shop, **LATEST))
    assert node(shop, "shop-cp-0")["metadata"]["uid"] != old


def test_a_removal_that_had_begun_at_the_backup_does_not_act_again(shop):
    settle(shop, work=2)
    shop.pool("work")["count"] = 1
    stop_after(shop, "PATCH /api/v1/nodes/shop-work-1")
    shop.attempt(shop.provision)
    shop.wait(600)
    back_up(shop)
    shop.pool("work")["count"] = 2
    finish(shop, restoring(shop, **LATEST))
    assert machines(shop) == ["shop-cp-0", "shop-work-0", "shop-work-1"]


def test_settings_that_machines_got_after_the_backup_follow_the_declaration(shop):
    settle(shop)
    back_up(shop)
    shop.pool("work")["kubeadm"] = {"kubelet_args": {"v": 2}}
    shop.provision()
    del shop.pool("work")["kubeadm"]
    finish(shop, restoring(shop, **LATEST))


def test_no_other_run_acts_on_a_restore_that_has_begun_and_its_archive_stays_the_same(shop):
    back_in_time(shop)
    stop_after(shop, "fence on shop-cp-1")
    shop.attempt(restoring(shop, **LATEST))
    shop.world.log.clear()
    for run in (shop.provision, shop.remediate):
        with pytest.raises(Refused, match="A restore has begun on shop-cp-0"):
            run()
    (first,) = Path(shop.declaration["backup"]["to"]).glob("*Z-????????.tar.age")
    first.with_name(first.name.replace("shop-2", "shop-3")).write_bytes(b"a later one")
    assert changes(shop) == []
    finish(shop, restoring(shop, **LATEST))
    assert archives(shop) == ["", "rotation", "restore", ""]


def test_the_survivor_that_has_come_furthest_gives_the_data(shop):
    settle(shop, cp=5)
    lose(shop, "shop-cp-0", "shop-cp-1", "shop-cp-2")
    shop.world.named("shop-cp-4").disk.position += 1
    with pytest.raises(MachinistError, match="run restore with machinist_from_survivor"):
        shop.provision()
    with pytest.raises(MachinistError, match="run restore with machinist_from_survivor"):
        shop.remediate()
    assert changes(shop) == []
    plan = shop.call("cluster_restore", check=True, **SURVIVOR)
    assert plan["needs_confirmation"] == ["rebuilds etcd from shop-cp-4 alone"]


def test_a_quorum_that_is_there_or_only_off_is_not_rebuilt(shop):
    settle(shop, cp=3)
    assert not restoring(shop, **SURVIVOR)()["changed"]
    for name in ("shop-cp-0", "shop-cp-1", "shop-cp-2"):
        shop.world.named(name).api_server_crashed = True
    with pytest.raises(Refused, match="has a leader"):
        restoring(shop, **SURVIVOR)()
    shop.world.named("shop-cp-0").on = shop.world.named("shop-cp-1").on = False
    with pytest.raises(Refused, match="shop-cp-0, shop-cp-1 is only off"):
        restoring(shop, **SURVIVOR)()
    assert changes(shop) == []


def test_a_control_plane_that_was_switched_off_never_starts_and_goes_only_when_confirmed(shop):
    quorum_is_lost(shop)
    result = restoring(shop, **SURVIVOR)()
    assert "leaves to provision: remove shop-cp-1" in result["warnings"][-1]
    assert len(shop.world.members) == 3
    shop.attempt(shop.remediate)
    with pytest.raises(Refused, match="must not run"):
        shop.call("machine_power", state="on")
    with pytest.raises(Refused, match="destroys the old etcd data on shop-cp-1"):
        shop.provision(confirm="")
    for computer in shop.world.computers:
        computer.api_server_crashed = True
    assert steps(shop) == [("wait", "")]
    assert (shop.world.named("shop-cp-1").on, shop.world.harm) == (False, [])


def test_a_given_host_that_does_not_answer_stops_it_until_it_is_forgotten(shop):
    shop.pool("cp")["count"] = 1
    shop.list_hosts("rack-a")
    shop.pool("rack")["role"] = "control_plane"
    shop.provision()
    back_up(shop)
    hang(shop, "rack-a")
    with pytest.raises(Refused, match=r"rack-a may still run etcd.*machinist_forget"):
        restoring(shop, **LATEST)()
    pool = shop.declaration["pools"].pop()
    with pytest.raises(Refused, match="rack-a was a member of etcd, is not declared"):
        restoring(shop, **LATEST)()
    assert changes(shop) == []
    shop.declaration["pools"].append(pool)
    shop.world.named("rack-a").on = False
    restoring(shop, forget=["rack-a"], **LATEST)()
    assert (words(shop), node(shop, "rack-a"), shop.world.harm) == (["before"], None, [])


def test_a_control_plane_that_comes_in_the_middle_stops_it(shop):
    back_in_time(shop)
    labels = shop.world.named("shop-cp-0").labels
    late = (3, lambda: shop.world.vms.update({"shop-cp-7": shop.world.new_computer("shop-cp-7", labels=labels)}))
    shop.attempt(restoring(shop, **LATEST), meanwhile=late)
    assert "shop-cp-7 has come since the plan was made" in shop.world.log[-1]


def another_ca(shop):
    shop.world.named("shop-work-0").disk.authority = "theirs"


def another_minor(shop):
    shop.declaration["kubernetes_version"] = VERSIONS[2]


def newer_kubelet(shop):
    shop.world.named("shop-work-0").disk.kubelet = VERSIONS[2]


def full_disk(shop):
    shop.world.named("shop-cp-0").disk.free = 100 << 20


def cut_off(shop):
    (file,) = Path(shop.declaration["backup"]["to"]).iterdir()
    file.write_bytes(file.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (another_ca, "is of another cluster than shop-work-0: the CA differs"),
        (another_minor, "kubernetes_version: is 1.32.2, and .* is of 1.31.0"),
        (newer_kubelet, "kubelet of shop-work-0 is of 1.32.2"),
        (full_disk, "The disk of shop-cp-0 is too full"),
        (cut_off, "is damaged or cut off"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_stops(shop, spoil, words):
    settle(shop)
    back_up(shop)
    spoil(shop)
    with pytest.raises((Refused, InvalidInput), match=words):
        restoring(shop, **LATEST)()
    assert changes(shop) == []


def test_only_a_whole_archive_counts_against_keep(shop):
    settle(shop)
    shop.declaration["backup"]["keep"] = 2
    made = [back_up(shop) for _ in range(3)]
    assert [result["pruned"] for result in made] == [[], [], [made[0]["archive"]]]
    shop.world.cuts_snapshots = True
    with pytest.raises(MachinistError, match="No archive was kept"):
        shop.approve("cluster_backup")
    assert sorted(map(str, Path(shop.declaration["backup"]["to"]).iterdir())) == [r["archive"] for r in made[1:]]


def test_an_upgrade_takes_one_safety_copy_that_is_never_the_latest_and_prunes_nothing(shop):
    settle(shop, cp=2)
    shop.declaration["backup"]["keep"] = 1
    regular = back_up(shop)["archive"]
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    assert steps(shop, "node_upgrade")[0] == ("back_up", "")
    shop.pass_pauses(shop.approve("node_upgrade", pauses=POINTS))
    shop.rerun()
    assert archives(shop) == ["", "upgrade"]
    assert [each["location"] for each in shop.call("cluster_backup_info", archive="latest")["archives"]] == [regular]


def test_without_a_way_to_encrypt_an_upgrade_does_not_begin(shop):
    settle(shop)
    del shop.declaration["backup"]["recipients"]
    shop.declaration["kubernetes_version"] = VERSIONS[1]
    with pytest.raises(InvalidInput, match=r"backup\.recipients: are needed"):
        shop.upgrade()
    assert changes(shop) == []


def test_members_are_defragmented_in_turn_and_the_leader_last(shop):
    settle(shop, cp=3)
    servers = [shop.world.named(f"shop-cp-{number}") for number in range(3)]
    servers[0].disk.database = servers[2].disk.database = 100 << 20
    assert shop.approve("etcd_defragment")["changed"]
    assert shop.world.defragmented == [servers[2], servers[0]]
    assert not shop.approve("etcd_defragment")["changed"]
    hang(shop, "shop-cp-1")
    with pytest.raises(Refused, match="shop-cp-1 is not well"):
        shop.approve("etcd_defragment")


def test_a_full_etcd_is_reported_gives_no_backup_and_is_freed_without_the_lease(shop):
    settle(shop)
    shop.world.named("shop-cp-0").disk.database, shop.world.full = 2 << 30, [shop.world.members[0].id]
    with pytest.raises(MachinistError, match="alarm NOSPACE, and takes no writes") as failure:
        shop.call("bootstrap_check")
    assert failure.value.details["etcd"] == [
        {"name": "shop-cp-0", "size": 2 << 30, "in_use": 4 << 20, "quota": 2 << 30, "alarms": ["NOSPACE"]}
    ]
    with pytest.raises(Refused, match="Run defragment"):
        shop.approve("cluster_backup")
    shop.approve("etcd_defragment")
    assert [line.split()[0] for line in shop.world.log] == ["etcd_compact", "etcd_defragment", "etcd_disarm"]
    assert shop.call("bootstrap_check")["etcd"][0]["alarms"] == []


@pytest.mark.parametrize("scene", [all_is_gone, back_in_time, quorum_is_lost])
def test_a_kill_before_and_after_every_write(new_shop, scene):
    undisturbed = new_shop()
    options, _ = scene(undisturbed)
    writes = undisturbed.attempt(restoring(undisturbed, **options))
    assert writes >= 20
    for number in range(1, writes + 1):
        for fault in FAULTS[:3] if number % 2 else (*FAULTS[:2], *FAULTS[3:]):
            shop = new_shop()
            options, wanted = scene(shop)
            shop.world.log.clear()
            had = {
                computer: computer.disk.data
                for computer in shop.world.computers
                if computer.disk.data and computer.works
            }
            shop.attempt(restoring(shop, **options), (number, fault), kubeadm_fails=fault == "dropped")
            finish(shop, restoring(shop, **options))
            assert words(shop) == wanted, shop.story()
            assert all(data in computer.disk.aside for computer, data in had.items()), shop.story()
