"""From inventory variables to a pool's hosts."""

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.plugin_utils._hosts_from import Inventory, resolve_hosts
from ansible_collections.machinist.k8s.plugins.plugin_utils._ssh_arguments import ssh_settings

CLUSTER = {"name": "shop", "backend": "ssh", "bootstrap": "none", "pools": [{"name": "old", "hosts_from": "rack"}]}


def resolved(hosts, cluster=CLUSTER, **arguments):
    return resolve_hosts({"cluster": cluster, **arguments}, Inventory({"rack": list(hosts)}, hosts.__getitem__))


def hosts_of(hosts, cluster=CLUSTER):
    return REGISTRY.parse(resolved(hosts, cluster)["cluster"]).pools[0].hosts


@pytest.mark.parametrize(
    ("name", "variables", "machine"),
    [
        ("web1", {}, "web1"),
        ("Web_1.dc.example", {}, "web-1"),
        ("192.0.2.7", {}, "ip-192-0-2-7"),
        ("2001:db8::7", {}, "ip-2001-db8--7"),
        ("web1.dc.example", {"machinist_node_name": "web1-dc"}, "web1-dc"),
    ],
)
def test_names(name, variables, machine):
    assert [(host.name, host.address) for host in hosts_of({name: variables})] == [(machine, name)]


def test_variables_of_a_host_win_over_the_declaration():
    own = {"ansible_host": "192.0.2.1", "ansible_user": "ops", "ansible_port": 2222, "machinist_node_ip": "192.0.2.9"}
    a, b = hosts_of({"a": own, "b": {"ansible_user": ""}}, {**CLUSTER, "ssh": {"user": "admin", "proxy_jump": "gate"}})
    assert (a.address, a.node_ip, a.ssh.user, a.ssh.port) == ("192.0.2.1", "192.0.2.9", "ops", 2222)
    assert (b.ssh.user, a.ssh.proxy_jump, b.ssh.proxy_jump) == ("admin", "gate", "gate")


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ("-C -o ControlMaster=auto", {}),
        ("-J me@gate:22,inner", {"proxy_jump": "me@gate:22,inner"}),
        ("-oProxyJump=gate -o proxyjump=other", {"proxy_jump": "gate"}),
        ("-o 'ProxyJump gate' -AF conf", {"proxy_jump": "gate", "config_file": "conf"}),
        ('-o ProxyCommand="ssh -W %h:%p -q -p 2200 me@gate"', {"proxy_jump": "me@gate:2200"}),
        (
            "-o ProxyCommand='ssh -F /dev/null -W %h:%p me@a.example@gate -i key'",
            {"proxy_jump": "me@a.example@gate", "proxy_key_file": "key"},
        ),
        ("-o ProxyJump=none -o StrictHostKeyChecking=no", {"host_key_checking": "accept_new"}),
    ],
)
def test_ssh_arguments(arguments, settings):
    assert ssh_settings(arguments, "field") == settings


@pytest.mark.parametrize(
    ("hosts", "pool", "message"),
    [
        ({}, {"hosts_from": "rak"}, "no group 'rak'. Did you mean 'rack'"),
        ({"a": {}}, {"hosts": ["b"]}, "stands beside hosts"),
        ({"a.east": {}, "a.west": {}}, {}, "a.east and a.west would both be the machine a. Set machinist_node_name"),
        ({"a b": {}}, {}, r"hostvars\['a b'\].machinist_node_name: 'a b' is not a DNS label"),
        ({"a": {"ansible_port": "ssh"}}, {}, r"hostvars\['a'\].ssh.port: must be a whole number"),
        ({"a": {"ansible_connection": "local"}}, {}, "ansible_connection: is local"),
        ({"a": {"ansible_ssh_common_args": "-o 'ProxyCommand=nc %h %p'"}}, {}, "Use ProxyJump"),
        ({"a": {"ansible_ssh_extra_args": "-o 'open"}}, {}, "cannot be split"),
    ],
)
def test_mistakes_are_named(hosts, pool, message):
    with pytest.raises(InvalidInput, match=message):
        resolved(hosts, {**CLUSTER, "pools": [{**CLUSTER["pools"][0], **pool}]})


def test_yaml_text_keeps_the_key():
    text = "\ufeffmachinist_cluster:\r\n  pools:\r\n  - {name: old, hosts_from: rack}\r\n"
    (pool,) = resolved({"a": {}}, text)["cluster"]["pools"]
    assert (pool["hosts_from"], [host["name"] for host in pool["hosts"]]) == ("rack", ["a"])


@pytest.mark.parametrize("cluster", [{"pools": "hosts_from"}, {"pools": [7]}, None])
def test_what_is_malformed_is_left_for_the_module(cluster):
    assert resolved({}, cluster) == {"cluster": cluster}


def test_passwords_go_to_the_credentials_alone():
    hosts = {"a.example": {"ansible_password": "open", "ansible_become_password": "sesame"}, "b": {}}
    arguments = resolved(hosts, credentials={"metal_token": "t", "hosts": {"a": {"sudo_password": "given"}}})
    assert arguments["credentials"] == {
        "metal_token": "t",
        "hosts": {"a": {"ssh_password": "open", "sudo_password": "given"}},
    }
    assert "open" not in str(arguments["cluster"])
