"""The metal backend against the stand-in. What all backends share is in the conformance suite."""

import base64
import gzip
import json
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._host.cloud_init import RUNCMD_UNIT
from ansible_collections.machinist.k8s.plugins.module_utils._model.credentials import Credentials
from ansible_collections.machinist.k8s.plugins.module_utils.backend import (
    Context,
    Denied,
    InvalidInput,
    MachineSpec,
    MachinistError,
    Marks,
    NewMachine,
    Power,
    Refused,
    State,
    Unreachable,
)

from tests.lab.metal import KEYS, OTHER_PROJECT, TOKEN, MetalApi, signature
from tests.lab.metal_hardware import BMC_PASSWORD

NAME = "shop-work-0"
PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA test"
OUR_TAGS = ["machinist.k8s/cluster=shop", "machinist.k8s/pool=work"]


@pytest.fixture
def api():
    with MetalApi(machines=3) as server:
        yield server


class Shop:
    """The backend, with the first machine of a cluster."""

    def __init__(self, api, credentials=None, pool=None, **settings):
        pools = [{"name": "work", "image": "ubuntu-24.04", **(pool or {})}]
        declaration = {"name": "shop", "backend": "metal", "bootstrap": "none", "pools": pools}
        cluster = REGISTRY.parse({**declaration, "metal": api.settings(**settings)})
        context = Context(cluster, Credentials(**api.credentials() if credentials is None else credentials), Progress())
        self.api = api
        self.spec = MachineSpec(NAME, cluster.pools[0])
        self.backend = REGISTRY.find("metal")(self.spec.settings, context)

    def create(self, user_data="#cloud-config\nusers: [{name: metal}]\n"):
        self.backend.create(NewMachine(self.spec, Marks("shop", "work"), user_data, [PUBLIC_KEY]))

    def running(self):
        self.create()
        self.api.settle()
        return self.find()

    def find(self):
        return self.backend.find(NAME)

    def states(self):
        """The state now and after each step that the hardware has left."""
        (hardware,) = self.api.allocated(NAME)
        seen = [self.find().state]
        while hardware.steps:
            hardware.step()
            seen.append(self.find().state)
        return seen


def test_the_stand_in_signs_like_metal_api():
    expected = "d0e98cc022a1625c5431d6488413b47f2641d76db2f6be441b248bfbaff69fe6"
    assert signature("example-key", "2026-01-02T03:04:05Z", "POST", "abcdefghijklmnopqrstuvwx") == expected


def test_the_stand_in_notices_a_misspelt_key(api):
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
    api.answer("POST", "/metal/v1/machine/find", headers, '{"allocation_projekt": "x"}')
    assert "allocation_projekt" in api.violations.pop()


def test_a_machine_tells_what_a_cloud_controller_is_asked(api):
    shop = Shop(api, networks=["storage", "private-1", "internet"], default_external_network="internet")
    machine = shop.running()
    (hardware,) = api.allocated()
    _, private, internet = (network["ips"][0] for network in hardware.allocation["networks"])
    assert machine.provider_id == f"metal://fra-equ01/{hardware.id}"
    assert (machine.instance_type, machine.zone, machine.region) == ("c1-small", "fra-equ01", "fra")
    addresses = [(entry.type, entry.address) for entry in machine.addresses]
    assert addresses == [("Hostname", NAME), ("InternalIP", private), ("ExternalIP", internet)]
    assert shop.backend.ssh_route(shop.spec, machine).host == private
    assert BMC_PASSWORD not in repr(machine)

    outside = Shop(api, networks=["private-1", "internet"], default_external_network="internet", connect_to="external")
    assert outside.backend.ssh_route(outside.spec, machine).host == internet
    assert outside.backend.api_addresses(machine) == [f"{internet}:6443"]
    assert [entry.type for entry in Shop(api).find().addresses] == ["Hostname", "InternalIP"]


def test_settings_reach_the_allocation(api):
    shop = Shop(api, tags={"team": "a"}, dns_servers=["127.0.0.53"], ntp_servers=["ntp.example"], filesystem_layout="x")
    shop.create()
    (hardware,) = api.allocated()
    assert hardware.allocation["user_data"] == ""
    assert hardware.allocation["ssh_pub_keys"] == [PUBLIC_KEY]
    assert {"team=a", *OUR_TAGS} <= set(hardware.tags)


@pytest.mark.parametrize("key", ["cloud_init", "user_data"])
def test_files_and_commands_reach_the_server_as_ignition(api, key):
    packed = base64.b64encode(gzip.compress(b"\xff")).decode()
    files = [{"path": "/a", "content": "é", "permissions": "0600", "owner": "metal:adm"}]
    files += [{"path": "/b", "content": packed, "encoding": "gz+b64"}]
    text = "#cloud-config\n" + yaml.safe_dump({"write_files": files, "runcmd": ["echo 'a: $b'", ["touch", "a b"]]})
    outside = {"networks": ["private-1", "internet"], "default_external_network": "internet", "connect_to": "external"}
    Shop(api, pool={key: text}, **outside).create()
    installed = yaml.safe_load(api.allocated()[0].cloud_config())
    got = {file.pop("path"): file for file in installed["write_files"]}
    assert got["/a"] == {"content": "é".encode(), "permissions": "0600", "owner": "metal:adm", "append": False}
    assert (got["/b"]["content"], got["/b"]["permissions"]) == (b"\xff", "0644")
    assert (got["/etc/hosts.allow"]["content"], got["/etc/hosts.allow"]["append"]) == (b"\nsshd: ALL\n", True)
    assert got["/usr/local/sbin/machinist-runcmd"]["content"] == b"#!/bin/sh\necho 'a: $b'\ntouch 'a b'\n"
    assert installed["runcmd"][0][-1] == RUNCMD_UNIT


def test_ignition_is_passed_on_unchanged(api):
    ignition = json.dumps({"ignition": {"version": "2.3.0"}})
    Shop(api, pool={"user_data": ignition}).create(ignition)
    assert base64.b64decode(api.allocated()[0].allocation["user_data"]).decode() == ignition


def test_a_guest_follows_its_machine():
    seen = []

    class Guests:
        def start(self, name, user_data, *, cpus, memory):
            seen.append(("start", name, yaml.safe_load(user_data)["users"][0]["ssh_authorized_keys"]))
            return "127.0.0.9"

        def stop(self, name):
            seen.append(("stop", name))

        def destroy(self, name):
            seen.append(("destroy", name))

    with MetalApi(Guests(), machines=1) as api:
        shop = Shop(api)
        machine = shop.running()
        shop.backend.power(shop.spec, machine, Power.RESTART)
        api.settle()
        shop.backend.delete(shop.spec, machine)
    assert machine.internal_ip == "127.0.0.9"
    assert seen == [("start", NAME, [PUBLIC_KEY]), ("stop", NAME), ("start", NAME, [PUBLIC_KEY]), ("destroy", NAME)]


def test_it_runs_only_once_it_has_phoned_home_for_us(api):
    api.paused = True
    api.hardware[0].log.insert(1, api.hardware[0].log[-1])
    shop = Shop(api)
    shop.create()
    api.hardware[0].log.pop(0)  # The last tenant's call is now the newest event.
    assert shop.backend.ssh_route(shop.spec, shop.find()) is None
    assert shop.states() == [State.STARTING] * 3 + [State.RUNNING]


def test_power_is_judged_by_the_newest_evidence(api):
    api.paused = True
    shop = Shop(api)
    shop.backend.power(shop.spec, shop.running(), Power.RESTART)
    assert shop.states() == [State.STARTING] * 4 + [State.RUNNING] * 2

    shop.backend.power(shop.spec, shop.find(), Power.OFF)
    assert shop.states() == [State.STOPPING] * 3 + [State.STOPPED]

    shop.backend.power(shop.spec, shop.find(), Power.RESTART)
    assert shop.states() == [State.STOPPED] * 2 + [State.RUNNING] * 2
    assert shop.find().details["power"] == "OFF"


def test_silence_is_unknown_and_a_crash_loop_is_terminal(api):
    api.paused = True
    shop = Shop(api)
    api.hardware[0].event("Crashed", "under the last tenant")
    api.hardware[0].event("Waiting")
    shop.create()
    assert not shop.find().terminal
    api.hardware[0].event("Crashed", "no disk")
    assert shop.find().terminal
    assert "no disk" in shop.find().reason
    api.settle()
    api.hardware[0].liveliness = "Unknown"
    assert (shop.find().state, shop.find().terminal) == (State.UNKNOWN, False)


def test_a_listing_is_one_request_and_keeps_to_the_project(api):
    api.add_tenant(NAME, project=OTHER_PROJECT, tags=OUR_TAGS)
    api.add_tenant("shop-work-1")
    api.add_tenant("unrelated")
    everything = [one.record(ipmi=True) for one in api.hardware]
    api.next("ipmi_find", lambda act: (200, everything))
    assert [(machine.name, machine.marks) for machine in Shop(api).backend.machines()] == [("shop-work-1", None)]
    assert len(api.calls) == 1


def test_an_older_server_is_understood(api):
    shop = Shop(api)
    shop.running()
    record = api.allocated()[0].record(ipmi=True)
    del record["allocation"]["networks"][0]["nattypev2"]
    record["allocation"]["created"] = record["allocation"]["created"].replace("Z", "123Z")
    api.next("ipmi_find", lambda act: (200, [record]))
    assert shop.find().ready


@pytest.mark.parametrize("reply", [None, (504, b"Gateway Timeout")])
def test_a_lost_reply_never_allocates_twice(api, reply):
    api.next("allocate", lambda act: act() and reply)
    Shop(api).create()
    assert len(api.allocated()) == api.count("allocate") == 1


def test_an_allocation_that_lands_late_is_waited_for(api):
    def land_after_two_looks(allocate):
        api.next("ipmi_find", lambda act: act())
        api.next("ipmi_find", lambda act: allocate() and act())

    api.next("allocate", land_after_two_looks)
    Shop(api).create()
    assert len(api.allocated()) == api.count("allocate") == 1


def test_a_lost_request_is_left_to_the_next_run(api):
    api.next("allocate", lambda act: None)
    with pytest.raises(Unreachable, match="Run again"):
        Shop(api, request_timeout=2).create()
    assert api.count("allocate") == 1


def test_a_busy_partition_is_tried_again(api):
    api.refuse_next("allocate", 422, "too many parallel machine allocations taking place, try again later")
    api.refuse_next("allocate", 409, "Conflict cannot update machine (x): the entity was changed")
    Shop(api).create()
    assert len(api.allocated()) == 1


def test_a_request_that_is_turned_away_with_429_is_repeated(api):
    for _ in range(2):
        api.refuse_next("allocate", 429, "slow down")
    Shop(api).create()
    assert (api.count("allocate"), len(api.allocated())) == (3, 1)


def test_the_later_of_two_runs_gives_its_machine_back(api):
    api.next("allocate", lambda act: api.add_tenant(NAME, tags=OUR_TAGS) and act())
    Shop(api).create()
    assert api.allocated() == [api.hardware[0]]
    assert ("free", api.hardware[1].id) in api.calls


def test_runs_at_the_same_time_leave_one_machine(api):
    with ThreadPoolExecutor() as pool:
        list(pool.map(Shop.create, [Shop(api) for _ in range(3)]))
    assert len(api.allocated()) == 1


def test_a_name_allocated_twice_is_reported_and_freed_without_the_stranger(api):
    stranger = api.add_tenant(NAME)
    ours = [api.add_tenant(NAME, tags=OUR_TAGS) for _ in range(2)]
    shop = Shop(api)
    (machine,) = shop.backend.machines()
    assert machine.state is State.UNKNOWN
    assert all(one.id in machine.reason for one in ours)
    shop.backend.delete(shop.spec, machine)
    assert api.allocated() == [stranger]


@pytest.mark.parametrize("tenant", [{}, {"tags": OUR_TAGS}, {"tags": OUR_TAGS, "project": OTHER_PROJECT}])
def test_hardware_that_changed_owner_is_neither_freed_nor_powered(api, tenant):
    shop = Shop(api)
    machine = shop.running()
    (hardware,) = api.allocated()
    hardware.free()
    api.add_tenant(NAME, on=hardware, **tenant)
    shop.backend.delete(shop.spec, machine)
    with pytest.raises(Refused, match="no longer"):
        shop.backend.power(shop.spec, machine, Power.OFF)
    assert api.count("free") == api.count("off") == 0


@pytest.mark.parametrize("reply", [None, (409, {"statuscode": 409, "message": "Conflict cannot update machine"})])
def test_a_free_is_not_repeated_on_the_next_tenant(api, reply):
    shop = Shop(api)
    machine = shop.running()
    (hardware,) = api.allocated()
    api.next("free", lambda act: act() and api.add_tenant("next", on=hardware) and reply)
    shop.backend.delete(shop.spec, machine)
    assert api.count("free") == 1
    assert api.allocated("next") == [hardware]


def test_a_free_that_did_not_happen_is_an_error(api):
    shop = Shop(api)
    machine = shop.running()
    api.next("free", lambda act: None)
    with pytest.raises(Unreachable):
        shop.backend.delete(shop.spec, machine)
    api.hardware[0].state = "LOCKED"
    with pytest.raises(MachinistError, match=r"is locked.*Unlock"):
        shop.backend.delete(shop.spec, machine)
    del api.hardware[0]
    shop.backend.delete(shop.spec, machine)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": "huge"}, "Check metal.size"),
        ({"partition": "mars-1"}, "Check metal.partition"),
        ({"networks": ["internet"]}, "exactly one private network"),
        ({"pool": {"image": "plan9-4"}}, "Check the pool's image"),
        ({"project": "nobody"}, "Check metal.project"),
    ],
)
def test_a_refusal_names_the_setting(api, change, words):
    with pytest.raises(MachinistError, match=words):
        Shop(api, **change).create()
    assert api.count("allocate") == 1


def test_no_capacity_fails_at_once(api):
    for hardware in api.hardware:
        hardware.state = "RESERVED"
    with pytest.raises(MachinistError, match=r"no machine available.*after their wipe"):
        Shop(api).create()


@pytest.mark.parametrize(
    ("credentials", "role"),
    [({"metal_token": TOKEN + "\n"}, "edit"), ({"metal_hmac_key": KEYS["Metal-Admin"]}, "admin")],
)
def test_other_credentials_work_and_debugging_shows_none(api, credentials, role, monkeypatch, capfd):
    monkeypatch.setenv("DEBUG", "1")
    assert Shop(api, credentials, hmac_role=role).running().ready
    assert "Authorization" not in "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("credentials", "role", "error", "words"),
    [
        ({"metal_hmac_key": KEYS["Metal-Admin"]}, "edit", Denied, "Wrong HMAC.*metal.hmac_role, edit"),
        ({"metal_hmac_key": KEYS["Metal-View"]}, "view", Denied, "takes the edit role"),
        ({"metal_token": "old"}, "edit", Denied, "may have expired"),
        ({"metal_token": "a\nb"}, "edit", InvalidInput, "metal_token"),
        ({}, "edit", InvalidInput, "MACHINIST_METAL_HMAC_KEY"),
        ({"metal_token": TOKEN, "metal_hmac_key": "x"}, "edit", InvalidInput, "exactly one"),
    ],
)
def test_wrong_credentials_say_what_to_change(api, credentials, role, error, words):
    with pytest.raises(error, match=words):
        Shop(api, credentials, hmac_role=role).create()
    assert not api.allocated()


def test_a_slow_clock_is_named(api):
    api.clock_ahead = 60
    with pytest.raises(Denied, match="clock"):
        Shop(api).find()


def test_a_wrong_url_is_never_taken_for_no_machines(api, monkeypatch):
    with pytest.raises(InvalidInput, match="path prefix"):
        Shop(api, url=api.url.removesuffix("/metal")).find()
    api.next("ipmi_find", lambda act: (200, b"<html>Log in</html>"))
    with pytest.raises(Unreachable, match="not one of metal-api"):
        Shop(api).find()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unreachable, match="refused"):
            Shop(api, url=nowhere).find()
        monkeypatch.setenv("HTTPS_PROXY", nowhere)
        monkeypatch.setenv("http_proxy", nowhere)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert Shop(api, url=api.url + "/v1/").find() is None


def test_the_certificate_is_checked(tmp_path):
    certificate, key = tmp_path / "server.crt", tmp_path / "server.key"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=metal -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MetalApi(machines=1, tls=tls) as api:
        with pytest.raises(Denied, match=r"metal\.ca_file"):
            Shop(api).find()
        with pytest.raises(InvalidInput, match=r"metal\.ca_file"):
            Shop(api, ca_file=str(key)).find()
        assert Shop(api, ca_file=str(certificate)).running().ready
