"""hosts_from through ansible-playbook, on real sshd."""

import yaml

from tests.lab import playbooks
from tests.lab.sshd import SshHost

RECORD = "/var/lib/machinist/machine.json"
PASSWORD = "it's {{ a }} $(secret)"


def test_a_group_becomes_a_pool(tmp_path):
    with SshHost(tmp_path, "a") as a, SshHost(tmp_path, "b") as b:
        b.add_user("ops", password=PASSWORD, sudo="password", keys=[])
        (tmp_path / "password").write_text(PASSWORD)
        hosts = {
            "Web_1.dc.example": {"lab_port": a.port, "ansible_user": "root"},
            "db.dc.example": {
                "lab_port": b.port,
                "machinist_node_name": "store",
                "ansible_user": "ops",
                "ansible_password": "{{ lookup('file', 'password') }}",
                "ansible_become_password": "{{ ansible_password }}",
                "ansible_ssh_extra_args": f"-o ProxyJump=root@127.0.0.1:{a.port}",
            },
            "broken": {"ansible_user": "{{ nowhere }}"},
        }
        shared = {
            "ansible_host": "127.0.0.1",
            "ansible_port": "{{ lab_port }}",
            "ansible_ssh_private_key_file": str(a.key_file),
            "ansible_ssh_common_args": f"-F /dev/null -o UserKnownHostsFile={a.known_hosts}",
        }
        groups = {"odd": {"hosts": {"broken": hosts.pop("broken")}}, "rack": {"hosts": hosts, "vars": shared}}
        playbooks.write(tmp_path / "hosts.yml", groups)
        text = "{name: shop, backend: ssh, bootstrap: none, pools: [{name: old, hosts_from: %s}]}"

        def refused(group, message):
            task = {"machinist.k8s.cluster_plan": {"cluster": text % group}, "register": "plan"}
            return {**task, "failed_when": f"{message!r} not in plan.msg | default('')"}

        play = playbooks.local_play(
            refused("rak", "the inventory has no group"),
            refused("odd", "ansible_user: cannot be worked out"),
            {"machinist.k8s.machine_create": {"cluster": text % "rack"}},
        )
        playbooks.write(tmp_path / "play.yml", [play])
        output = playbooks.run("ansible-playbook", "-vvv", "-i", "hosts.yml", "play.yml", folder=tmp_path)

        assert '"name": "web-1"' in a.read(RECORD)
        assert '"name": "store"' in b.read(RECORD)
        assert "Accepted password for ops" in b.log()
        assert "Accepted publickey" not in b.log()
        assert a.logins() > b.logins(), "each login to b passes through a"
        assert "$(secret)" not in output


def test_ansibles_own_settings_and_a_key_as_text_lead_to_the_host(tmp_path):
    with SshHost(tmp_path, "gate") as gate, SshHost(tmp_path, "a") as a:
        lines = ["Host inner", "HostName 127.0.0.1", f"ProxyJump root@127.0.0.1:{gate.port}"]
        (tmp_path / "ssh_config").write_text("\n".join([*lines, "Host *", f"UserKnownHostsFile {a.known_hosts}"]))
        variables = {"ansible_user": "root", "ansible_private_key": a.key_file.read_text()}
        playbooks.write(tmp_path / "hosts.yml", {"rack": {"hosts": {"inner": variables}}})
        cluster = {
            "name": "shop",
            "backend": "ssh",
            "bootstrap": "none",
            "pools": [{"name": "a", "hosts_from": "rack"}],
        }
        retyped = {**cluster, "pools": [{"name": "a", "labels": {True: "x"}}]}
        play = playbooks.local_play(
            {"machinist.k8s.machine_create": {"cluster": cluster}},
            {
                "machinist.k8s.cluster_plan": {"cluster": retyped},
                "register": "plan",
                "failed_when": "'has a key that YAML read as True' not in plan.msg | default('')",
            },
        )
        (tmp_path / "play.yml").write_text(yaml.safe_dump([play]))
        settings = {"ANSIBLE_SSH_ARGS": "-F ssh_config", "ANSIBLE_REMOTE_PORT": a.port}
        output = playbooks.run("ansible-playbook", "-vvv", "-i", "hosts.yml", "play.yml", folder=tmp_path, **settings)
        assert '"name": "inner"' in a.read(RECORD)
        assert gate.logins()
        assert "PRIVATE KEY" not in output
