"""The multipass backend against the stand-in: ownership in every state, cut-off launches, resizing and mounts."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.base import Context, NewMachine
from ansible_collections.machinist.k8s.plugins.module_utils._backends.multipass import client
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import (
    Denied,
    InvalidInput,
    MachinistError,
    Refused,
    TimedOut,
    Unreachable,
)
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks, Power, State
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import MachineSpec

from tests.lab.apiserver import eventually
from tests.lab.multipass import Multipass

GIB = 1024**3
NAME = "shop-work-0"
CHANGES = ("launch", "start", "stop", "delete", "recover", "mount", "umount")


@pytest.fixture
def multipass(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Multipass(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def mounts(tmp_path):
    (tmp_path / "my src").mkdir()
    return [{"source": str(tmp_path / "my src"), "target": "/srv/my src/"}]


class Run:
    """One run of the backend, on the first machine of one pool."""

    def __init__(self, multipass, cluster="shop", pool="work", *, settings=(), top=(), **fields):
        declaration = {
            "name": cluster,
            "backend": "multipass",
            "bootstrap": "none",
            "multipass": {**multipass.settings, **dict(settings)},
            "pools": [{"name": pool, **fields}],
            **dict(top),
        }
        self.cluster = REGISTRY.parse(declaration)
        self.spec = MachineSpec(f"{cluster}-{pool}-0", self.cluster.pools[0])
        self.marks = Marks(cluster, pool, built={"image": "abc123", "user_data": "0123"}, run="r1")
        self.said = []
        context = Context(self.cluster, Credentials(), Progress(self.said.append))
        self.backend = REGISTRY.find("multipass")(self.spec.settings, context)

    def create(self, config=None, name=None):
        spec = MachineSpec(name or self.spec.name, self.spec.pool)
        self.backend.create(NewMachine(spec, self.marks, "#cloud-config\n" + yaml.safe_dump(config or {}), ()))
        return self.backend.find(spec.name)

    def find(self):
        return self.backend.find(self.spec.name)

    def drift(self):
        return {drift.field: drift.in_place for drift in self.backend.drift(self.spec, self.find())}


def impatient(multipass, **options):
    return Run(multipass, top={"timeouts": {"boot": 0}}, **options)


def cut_off(multipass, hold, fault="killed", **options):
    multipass.hold, multipass.next_launch = hold, fault
    with pytest.raises(TimedOut, match="the launch of shop-work-0"):
        impatient(multipass, **options).create()


def release_after(multipass, verb, count):
    """Let the held launch go on once the backend has looked that often."""
    target = len(multipass.commands(verb)) + count

    def watch(arguments):
        if arguments[0] == verb and len(multipass.commands(verb)) == target:
            multipass.release(NAME)

    multipass.before = watch


def lose_local_files(tmp_path):
    shutil.rmtree(tmp_path / "data")
    shutil.rmtree(tmp_path / "marks", ignore_errors=True)


def assert_untouchable(multipass, run, seen):
    """`seen` is what an earlier listing said of the name."""
    multipass.calls.clear()
    before = repr(multipass.instances)
    assert run.backend.inspect(run.spec, run.find()).marks is None
    for act in (
        run.create,
        lambda: run.backend.delete(run.spec, seen),
        lambda: run.backend.power(run.spec, seen, Power.ON),
        lambda: run.backend.update(run.spec, seen),
    ):
        with pytest.raises(Refused, match="not ours"):
            act()
    assert not multipass.commands(*CHANGES, "set")
    assert repr(multipass.instances) == before


def test_a_machine_has_what_was_declared_and_leaves_nothing(multipass, mounts, tmp_path):
    settings = {"mounts": mounts, "networks": ["name=en0,mode=manual"]}
    run = Run(multipass, settings=settings, cpus=3, memory="1750MiB", disk="30GiB", image="22.04")
    run.backend.preflight(run.spec)
    machine = run.create()
    vm = multipass.instances[NAME]
    assert (vm.cpus, vm.memory, vm.disk // GIB, vm.image) == (3, 1750 * 1024**2, 30, "22.04")
    assert vm.networks == ("name=en0,mode=manual",)
    assert (machine.marks, machine.state, machine.provider_id) == (run.marks, State.RUNNING, f"multipass://{NAME}")
    assert machine.details["mounts"] == {"/srv/my src": mounts[0]["source"]}
    assert run.backend.ssh_route(run.spec, machine).host == vm.ipv4[0]
    assert run.drift() == {}
    details = run.backend.inspect(run.spec, machine).details
    assert details["memory"] == {"used": vm.memory // 8, "total": vm.memory * 95 // 100}
    assert details["disk"] == {"used": 2 * GIB, "total": vm.disk * 96 // 100}
    assert run.create() == machine
    assert len(multipass.commands("launch")) == 1
    for _ in range(2):
        run.backend.delete(run.spec, machine)
    assert not multipass.instances
    assert not [*tmp_path.glob("marks/*"), *tmp_path.glob("data/machinist/.multipass/*")]


@pytest.mark.parametrize("state", ["Stopped", "Suspended", "Deleted", "Unknown"])
def test_ours_is_known_and_started_without_any_local_file(multipass, tmp_path, state):
    run = Run(multipass)
    uid = run.create().uid
    multipass.instances[NAME].state = state
    lose_local_files(tmp_path)
    machine = run.find()
    assert (machine.marks, machine.confirmed, multipass.instances[NAME].state) == (run.marks, True, state)
    run.backend.power(run.spec, machine, Power.ON)
    assert (run.find().state, run.find().uid) == (State.RUNNING, uid)


def test_a_soft_deleted_machine_of_ours_does_not_block_its_name(multipass):
    run = Run(multipass)
    first = run.create()
    multipass.instances[NAME].state = "Deleted"
    assert run.create().ready
    multipass.instances[NAME].state = "Deleted"
    multipass.add_stranger("other", "Deleted")
    run.backend.delete(run.spec, run.find())
    assert list(multipass.instances) == ["other"]
    assert run.create().uid != first.uid
    with pytest.raises(Refused, match="rebuilt"):
        run.backend.delete(run.spec, first)


@pytest.mark.parametrize(
    ("state", "mark"), [("Running", True), ("Stopped", True), ("Deleted", True), ("Running", False), ("Stopped", False)]
)
def test_a_namesake_inherits_nothing(multipass, state, mark):
    run = Run(multipass, settings={"mark": mark})
    seen = run.create()
    ours = multipass.instances[NAME]
    # With no mark and no guest to ask, only the odd tenths of our disk tell the two apart.
    disk = ours.disk if mark or state == "Running" else 20 * GIB
    multipass.add_stranger(NAME, state, cpus=ours.cpus, memory=ours.memory, disk=disk)
    assert_untouchable(multipass, run, seen)


@pytest.mark.parametrize(("state", "mark"), [("Running", False), ("Stopped", True), ("Deleted", False)])
def test_another_cluster_with_the_same_machine_name(multipass, state, mark):
    seen = Run(multipass, "shop-eu", "work", settings={"mark": mark}).create()
    multipass.instances["shop-eu-work-0"].state = state
    run = Run(multipass, "shop", "eu-work")
    assert run.find().confirmed
    assert "cluster shop-eu" in run.find().reason
    assert run.backend.leftovers() == []
    assert_untouchable(multipass, run, seen)


def test_a_clone_is_not_ours(multipass):
    run = Run(multipass)
    run.create()
    ours = multipass.instances[NAME]
    multipass.add_stranger("shop-work-1", mounts=ours.mounts).files = ours.files
    assert run.backend.find("shop-work-1").marks is None


def test_machines_of_a_dropped_pool_are_found_and_lookalikes_are_not(multipass, tmp_path):
    Run(multipass, pool="old").create()
    multipass.instances["shop-old-0"].state = "Stopped"
    lose_local_files(tmp_path)
    for name in ("shop-db-1", "shop-work-7", "shopping"):
        multipass.add_stranger(name, "Stopped")
    found = {m.name: (m.marks and m.marks.pool, m.confirmed) for m in Run(multipass).backend.machines()}
    assert found == {"shop-old-0": ("old", True), "shop-db-1": (None, True), "shop-work-7": (None, True)}
    assert not Run(multipass, settings={"mark": False}).backend.find("shop-work-7").confirmed


def test_without_mount_support_the_note_and_then_the_guest_tell(multipass, tmp_path):
    multipass.has_sshfs = False
    run = Run(multipass)
    assert run.create().ready
    assert any("has no mark" in line for line in run.said)
    run.backend.power(run.spec, run.find(), Power.OFF)
    assert (run.find().marks, run.find().state) == (run.marks, State.STOPPED)
    lose_local_files(tmp_path)
    assert run.find().marks is None
    assert "start it with multipass" in run.find().reason
    multipass.instances[NAME].state, multipass.has_sshfs = "Running", True
    assert run.find().state is State.INCOMPLETE
    assert run.create().details["marked"]


@pytest.mark.parametrize(
    ("hold", "fault"), [("preparing", "killed"), ("starting", "timed out"), ("cloud-init", "killed")]
)
def test_a_cut_off_launch_is_finished_by_the_next_run(multipass, mounts, hold, fault):
    cut_off(multipass, hold, fault, settings={"mounts": mounts})
    run = Run(multipass, settings={"mounts": mounts})
    assert [(m.marks, m.state) for m in run.backend.machines()] == [(run.marks, State.INCOMPLETE)]
    assert run.backend.leftovers() == []
    release_after(multipass, "list", 3)
    machine = run.create()
    assert machine.ready
    assert machine.details["marked"]
    assert list(machine.details["mounts"]) == ["/srv/my src"]
    assert (len(multipass.commands("launch")), multipass.instances[NAME].boots) == (1, 1)


def test_a_launch_in_preparation_is_waited_for_without_its_note(multipass, tmp_path):
    cut_off(multipass, "preparing")
    lose_local_files(tmp_path)
    release_after(multipass, "list", 3)
    assert Run(multipass).create().ready
    assert len(multipass.commands("launch")) == 1


def test_a_launch_in_preparation_can_be_deleted(multipass):
    cut_off(multipass, "preparing")
    run = Run(multipass)
    machine = run.find()
    release_after(multipass, "list", 2)
    run.backend.delete(run.spec, machine)
    assert not multipass.instances


@pytest.mark.parametrize("state", ["Stopped", "Unknown"])
def test_a_first_boot_that_ended_early_is_started_again(multipass, state):
    cut_off(multipass, "starting", "timed out")
    multipass.instances[NAME].state = state
    assert impatient(multipass).create().ready
    assert len(multipass.commands("launch")) == 1


def test_a_launch_that_fails_says_why_and_leaves_nothing(multipass):
    run = Run(multipass, image="9.99")
    with pytest.raises(MachinistError, match="Unable to find an image matching"):
        run.create()
    assert (run.backend.machines(), run.backend.leftovers()) == ([], [])


def test_a_launch_waits_until_the_one_before_has_an_address(multipass):
    run, launches, looked = Run(multipass), [], threading.Event()
    multipass.hold = "starting"

    def watch(arguments):
        if arguments[0] == "launch":
            launches.append([vm.state for vm in multipass.instances.values()])
        elif arguments[0] == "list" and launches and len(multipass.commands("list")) > 2:
            looked.set()

    multipass.before = watch
    with ThreadPoolExecutor() as pool:
        created = pool.map(lambda number: run.create(name=f"shop-work-{number}"), range(2))
        assert looked.wait(120)
        multipass.release(next(iter(multipass.instances)))
        assert all(machine.ready for machine in created)
    assert launches == [[], ["Running"]]


def test_resizing_restarts_and_only_a_smaller_disk_needs_a_new_machine(multipass):
    Run(multipass, settings={"mark": False}).create()
    assert Run(multipass, disk="10GiB").drift() == {"disk": False}
    run = Run(multipass, cpus=4, memory="3GiB", disk="25.5GiB")
    assert run.drift() == {"cpus": True, "memory": True, "disk": True}
    run.backend.update(run.spec, run.find())
    vm = multipass.instances[NAME]
    assert (vm.cpus, vm.memory, vm.disk // GIB, vm.state, vm.boots) == (4, 3 * GIB, 26, "Running", 2)
    vm.state = "Stopped"
    assert (run.find().marks, run.drift()) == (run.marks, {})


def test_mounts_change_without_a_restart(multipass, mounts, tmp_path):
    Run(multipass, settings={"mounts": mounts}).create()
    run = Run(multipass, settings={"mounts": [{"source": str(tmp_path), "target": "/data"}]})
    assert run.drift() == {"mounts": True}
    run.backend.update(run.spec, run.find())
    assert (run.find().details["mounts"], run.find().details["marked"]) == ({"/data": str(tmp_path)}, True)
    assert multipass.instances[NAME].boots == 1


def test_a_broken_guest_is_listed_restarted_and_deleted(multipass):
    run = Run(multipass)
    run.create()
    multipass.instances[NAME].broken = True
    machine = run.backend.inspect(run.spec, run.find())
    run.backend.power(run.spec, machine, Power.RESTART)
    assert multipass.instances[NAME].boots == 2
    run.backend.delete(run.spec, machine)
    assert not multipass.instances


def test_only_a_management_address_of_its_own_is_used(multipass):
    Run(multipass).create()
    run = Run(multipass, role="control_plane", bootstrap="ssh", top={"kubernetes_version": "1.34.3"})
    taken = multipass.add_stranger("other").ipv4
    for ipv4, reason in [([], "does not know"), (["10.244.0.1"], "network.pod_cidr"), (taken, "to other too")]:
        multipass.instances[NAME].ipv4 = ipv4
        machine = run.find()
        assert run.backend.ssh_route(run.spec, machine) is None
        assert reason in machine.reason


def test_a_pinned_host_key_and_a_note_end_with_their_machine(multipass, tmp_path):
    run = Run(multipass)
    run.backend.remember_host_key(run.create(), "ssh-ed25519 AAAA")
    assert run.find().host_key == "ssh-ed25519 AAAA"
    multipass.instances.clear()
    assert run.create().host_key == ""
    multipass.instances.clear()
    assert run.backend.leftovers() == [f"the local note on {NAME}"]
    run.backend.clean_up()
    assert run.backend.leftovers() == []
    assert not (tmp_path / "marks").exists()


def test_a_vm_that_is_purged_while_it_is_read_is_simply_gone(multipass):
    multipass.add_stranger(NAME)
    multipass.before = lambda arguments: arguments[0] == "info" and multipass.instances.clear()
    assert Run(multipass).backend.machines() == []


@pytest.mark.parametrize(("message", "error"), [(Multipass.DOWN, Unreachable), (Multipass.DENIED, Denied)])
def test_no_answer_is_never_no_machines(multipass, message, error):
    run = Run(multipass)
    machine = run.create()
    multipass.failure = message
    for act in (
        run.backend.machines,
        run.create,
        lambda: run.backend.preflight(run.spec),
        lambda: run.backend.delete(run.spec, machine),
    ):
        with pytest.raises(error, match=message):
            act()


def test_preflight_names_what_is_missing(multipass, tmp_path):
    def preflight(**options):
        run = Run(multipass, **options)
        run.backend.preflight(run.spec)

    with pytest.raises(InvalidInput, match=r"mounts\[0\].source"):
        preflight(settings={"mounts": [{"source": str(tmp_path / "none"), "target": "/a"}]})
    with pytest.raises(InvalidInput, match="is not a file"):
        preflight(image=str(tmp_path / "none.img"))
    with pytest.raises(MachinistError, match="Install Multipass"):
        preflight(settings={"command": str(tmp_path / "none")})
    multipass.version = "1.13.1+mac"
    with pytest.raises(Refused, match="too old"):
        preflight()


def test_the_stand_in_drives_guests(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    guests = Mock(**{"start.return_value": "127.0.0.9"})
    with Multipass(tmp_path, guests) as multipass:
        run = Run(multipass, cpus=3)
        machine = run.create({"hostname": "007"})
        run.backend.power(run.spec, machine, Power.OFF)
        run.backend.delete(run.spec, machine)
    assert machine.internal_ip == "127.0.0.9"
    assert [(call[0], call.args[0]) for call in guests.mock_calls] == [
        (verb, NAME) for verb in ("start", "stop", "destroy")
    ]
    assert yaml.safe_load(guests.start.call_args.args[1])["hostname"] == "007"
    assert guests.start.call_args.kwargs == {"cpus": 3, "memory": 2 * GIB}


def test_user_data_reaches_the_guest_as_it_was_written(multipass):
    config = {
        "write_files": [{"path": "/a", "permissions": "0644", "content": "1.30"}],
        "runcmd": [["echo", "yes", "12:30", "s3cret"], "true"],
    }
    Run(multipass).create(config)
    got = multipass.instances[NAME].config
    assert (got["write_files"][1:], got["runcmd"]) == (config["write_files"], config["runcmd"])
    assert got["manage_etc_hosts"] == "localhost"
    assert "s3cret" not in repr(multipass.calls)


def test_the_default_ranges_leave_room_for_its_subnet_and_an_overlap_fails_at_once(multipass):
    multipass.subnet, top = "10.97", {"kubernetes_version": "1.34.3"}
    node = {"role": "control_plane", "bootstrap": "ssh"}
    with pytest.raises(InvalidInput, match=r"network\.service_cidr: holds 10\.97\.0\.2"):
        Run(multipass, top={**top, "network": {"service_cidr": "10.96.0.0/12"}}, **node).create()
    assert Run(multipass, top=top, **node).create().internal_ip == "10.97.0.2"


def test_a_query_outlasts_a_mount_of_ours_that_holds_the_daemon(multipass, monkeypatch):
    run = Run(multipass)
    multipass.mount_seconds = 5
    with ThreadPoolExecutor(1) as background:
        creation = background.submit(run.create)
        eventually(lambda: multipass.commands("mount"), "the mount")
        monkeypatch.setattr(client, "QUERY_SECONDS", 2)
        assert run.find().marks
        assert creation.result().ready
