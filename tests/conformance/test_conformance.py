"""What every backend must do, seen through the modules and checked on the system behind it."""

import json
import secrets

import pytest

from tests.lab import modules


class Cluster:
    """Calls modules with one cluster's declaration."""

    def __init__(self, subject, name, count):
        self.name = name
        self.options = {"cluster": subject.declaration(name, count), "credentials": subject.credentials()}
        self.names = subject.machine_names(name, count)

    def call(self, module, **options):
        return modules.call(module, **{**self.options, **options})

    def changes(self, module, **options):
        return modules.succeed(module, **{**self.options, **options})["changed"]

    def refusal(self, module, **options):
        return modules.fail(module, **{**self.options, **options})

    def machines(self, **options):
        result = modules.succeed("machine_info", **{**self.options, **options})
        assert not result["changed"]
        return result["machines"]

    def existing(self, **options):
        return [machine["name"] for machine in self.machines(**options) if machine["exists"]]

    def machine(self, name, **options):
        (machine,) = self.machines(names=[name], **options)
        return machine

    def destroy(self, **options):
        return self.changes("machine_delete", confirm=self.name, **options)


@pytest.fixture
def declare(subject):
    """Declares a cluster with a name of its own, and destroys it after the test."""
    clusters = []

    def declare(count=1, name=None):
        clusters.append(Cluster(subject, name or f"t{secrets.token_hex(4)}", count))
        return clusters[-1]

    yield declare
    results = [cluster.call("machine_delete", confirm=cluster.name) for cluster in clusters]
    if failures := [result["msg"] for result in results if result.get("failed")]:
        assert not subject.inventory(), failures


def created(cluster):
    assert cluster.changes("machine_create")
    return cluster


def test_create_again_delete_again(subject, declare):
    cluster = declare(2)
    first, second = cluster.names
    empty = subject.inventory()
    assert cluster.existing() == []

    assert cluster.changes("machine_create")
    full = subject.inventory()
    assert full > empty
    machines = cluster.machines()
    assert [(m["name"], m["pool"], m["state"]) for m in machines] == [(n, "work", "running") for n in cluster.names]
    for machine in machines:
        assert machine["exists"] and machine["ready"]
        assert not (machine["shutdown"] or machine["terminal"] or machine["drift"])
        assert machine["addresses"]
        assert {address["type"] for address in machine["addresses"]} <= {"InternalIP", "ExternalIP", "Hostname"}
    assert len({machine["provider_id"] for machine in machines} - {"", None}) == 2

    assert not cluster.changes("machine_create")
    assert subject.inventory() == full

    assert cluster.refusal("machine_delete")
    assert cluster.refusal("machine_delete", confirm="another-cluster")
    assert not cluster.changes("machine_delete", names=[])
    assert subject.inventory() == full

    assert cluster.changes("machine_delete", names=[first])
    assert empty < subject.inventory() < full
    assert cluster.existing() == [second]
    assert not cluster.changes("machine_delete", names=[first])

    assert cluster.destroy()
    assert subject.inventory() == empty
    assert not cluster.destroy()
    assert cluster.existing() == []


def test_check_mode_predicts_and_changes_nothing(subject, declare):
    cluster = declare()
    (name,) = cluster.names
    empty = subject.inventory()
    assert cluster.changes("machine_create", check=True)
    assert not cluster.destroy(check=True)
    assert subject.inventory() == empty

    created(cluster)
    full, boot = subject.inventory(), subject.current_boot(name)
    assert not cluster.changes("machine_create", check=True)
    assert cluster.destroy(check=True)
    if subject.has_power:
        assert cluster.changes("machine_power", names=[name], state="off", check=True)
    if subject.has_restart:
        assert cluster.changes("machine_power", names=[name], state="restarted", check=True)
    assert (subject.inventory(), subject.current_boot(name)) == (full, boot)
    assert cluster.machine(name)["ready"]


def test_find_by_name_and_provider_id(declare):
    cluster = created(declare(2))
    name = cluster.names[1]
    provider_id = cluster.machine(name)["provider_id"]
    assert cluster.existing(names=[name]) == cluster.existing(provider_id=provider_id) == [name]
    assert cluster.machines(names=[]) == []

    cluster.changes("machine_delete", names=[name])
    assert cluster.machine(name)["exists"] is False
    assert [machine["exists"] for machine in cluster.machines(provider_id=provider_id)] == [False]


def test_power_off_and_on(subject, declare):
    if not subject.has_power:
        pytest.skip("this backend cannot switch a machine off and on")
    cluster = created(declare(2))
    name, sibling = cluster.names
    provider_id = cluster.machine(name)["provider_id"]
    assert not cluster.changes("machine_power", names=[name], state="on")

    for switch_on in ({"module": "machine_power", "names": [name], "state": "on"}, {"module": "machine_create"}):
        assert cluster.changes("machine_power", names=[name], state="off")
        assert not subject.current_boot(name)
        machine = cluster.machine(name)
        assert (machine["exists"], machine["shutdown"], machine["ready"]) == (True, True, False)
        assert cluster.machine(sibling)["ready"]
        assert not cluster.changes("machine_power", names=[name], state="off")

        assert cluster.changes(**switch_on)
        assert subject.current_boot(name) != ""
        machine = cluster.machine(name)
        assert (machine["ready"], machine["shutdown"], machine["provider_id"]) == (True, False, provider_id)


def test_restart(subject, declare):
    if not subject.has_restart:
        pytest.skip("this backend cannot restart a machine")
    cluster = created(declare())
    (name,) = cluster.names
    boot = subject.current_boot(name)
    assert cluster.changes("machine_power", names=[name], state="restarted")
    assert cluster.machine(name)["ready"]
    assert boot is None or subject.current_boot(name) not in (boot, "")


def test_drift_is_shown_and_not_acted_on(subject, declare):
    if not subject.has_drift:
        pytest.skip("nothing that is declared of this backend's machines can drift")
    cluster = created(declare())
    (name,) = cluster.names
    drifted = subject.declaration(cluster.name, 1, drifted=True)
    full = subject.inventory()
    assert cluster.machine(name, cluster=drifted)["drift"]
    assert not cluster.machine(name)["drift"]
    plans = [cluster.call("cluster_plan", cluster=declared) for declared in (cluster.options["cluster"], drifted)]
    assert plans[0]["digest"] != plans[1]["digest"]
    assert subject.inventory() == full


def test_a_strangers_machine_of_the_same_name_is_left_alone(subject, declare):
    cluster = declare()
    (name,) = cluster.names
    subject.add_stranger(name)
    theirs, boot = subject.inventory(), subject.current_boot(name)
    assert name in cluster.refusal("machine_create")
    assert name in cluster.refusal("machine_create", check=True)
    for module, options in (
        ("machine_power", {"names": [name], "state": "restarted"}),
        ("machine_delete", {"names": [name]}),
        ("machine_delete", {"confirm": cluster.name}),
    ):
        assert not cluster.call(module, **options).get("changed")
    assert (subject.inventory(), subject.current_boot(name)) == (theirs, boot)


def test_a_cluster_whose_name_begins_with_ours_is_left_alone(subject, declare):
    ours = declare()
    # Its machine, OURS-work-work-0, begins like one of our pool.
    longer = created(declare(name=f"{ours.name}-work"))
    theirs = subject.inventory()
    assert ours.existing() == []
    assert not ours.destroy()
    assert not ours.call("machine_delete", names=longer.names).get("changed")

    created(ours)
    assert (ours.existing(), longer.existing()) == (ours.names, longer.names)
    assert ours.destroy()
    assert subject.inventory() == theirs
    assert longer.machine(longer.names[0])["ready"]


def test_an_outage_is_never_taken_for_no_machines(subject, declare):
    outage = subject.outage()
    cluster = created(declare())
    full = subject.inventory()
    with outage:
        info = cluster.call("machine_info")
        assert info.get("failed") or [(m["state"], m["exists"] is False) for m in info["machines"]] == [
            ("unknown", False)
        ]
        assert cluster.refusal("machine_create")
        assert cluster.refusal("machine_delete", confirm=cluster.name)
    assert subject.inventory() == full
    assert not cluster.changes("machine_create")


def test_a_lost_reply_never_makes_a_second_machine(subject, declare):
    cluster = declare()
    empty = subject.inventory()
    subject.lose_next_reply()
    cluster.call("machine_create")
    assert subject.inventory() > empty
    cluster.changes("machine_create")
    assert cluster.existing() == cluster.names
    made = subject.inventory() - empty
    assert cluster.destroy()
    assert subject.inventory() == empty

    created(cluster)
    assert len(made) == len(subject.inventory() - empty)


def test_wrong_credentials_fail_and_show_no_secret(subject, declare):
    cluster = declare()
    declaration, credentials = subject.wrong_credentials(cluster.name)
    wrong = {"cluster": declaration, "credentials": credentials}
    empty = subject.inventory()
    results = [cluster.call(module, **wrong) for module in ("machine_create", "machine_info")]
    results.append(cluster.call("machine_delete", confirm=cluster.name, **wrong))
    assert subject.inventory() == empty
    for result in results:
        assert result.get("failed"), result
        shown = json.dumps({key: value for key, value in result.items() if key != "invocation"})
        assert not [secret for secret in credentials.values() if isinstance(secret, str) and secret in shown]


def test_machines_stand_alone(subject, declare):
    cluster = declare(2)
    declaration, empty = cluster.options["cluster"], subject.inventory()
    (pool,) = declaration["pools"]
    backend, hosts = declaration["backend"], pool.get("hosts", [{}, {}])
    build = {key: value for key, value in pool.items() if key not in ("name", "count", "hosts")}

    def call(module, number=0, **options):
        place = {key: declaration[key] for key in ("backend", "ssh", "timeouts") if key in declaration}
        place |= {"settings" if "." in backend else backend: declaration.get(backend)}
        if host := hosts[number]:
            place |= {"address": host["address"], "ssh": {**declaration["ssh"], **host.get("ssh", {})}}
        name = f"pg{number}{cluster.name}"
        return modules.succeed(module, name=name, credentials=subject.credentials(), **{**place, **options})

    try:
        assert call("machine_create", check=True, **build)["changed"]
        assert not call("machine_info")["machines"][0]["exists"]
        assert [call("machine_create", number, **build)["changed"] for number in (0, 1, 0)] == [True, True, False]
        (machine,) = call("machine_info")["machines"]
        assert (machine["name"], machine["ready"], machine["drift"]) == (f"pg0{cluster.name}", True, [])
        if subject.has_power:
            assert [call("machine_power", state="off")["changed"] for _ in "ab"] == [True, False]
            assert call("machine_info")["machines"][0]["shutdown"]
        assert call("machine_delete")["deleted"] == [machine["name"]]
        assert call("machine_info", 1)["machines"][0]["ready"]
    finally:
        again = [call("machine_delete", number)["changed"] for number in (0, 1)]
    assert again == [False, True]
    assert subject.inventory() == empty
