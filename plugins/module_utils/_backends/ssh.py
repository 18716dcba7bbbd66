"""Hosts that the user already has. Creating one claims it with a record; deleting one resets it."""

from __future__ import annotations

import contextlib
import json
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base.errors import Denied, InvalidInput, Refused, Unreachable
from .._base.waiting import NotYet, wait_for
from .._host.reset import NOTE_FOUND, reset_script
from .._host.script import STATE, Script
from .._host.shell import Login, Shell, output_of
from .._host.ssh.keys import keys_in_use
from .._model.machine import CLUSTER_LABEL, Address, Machine, Marks, Power, State
from .._model.route import SshRoute
from .._model.rules import refuse_fields
from .._model.spec import Bootstrap, ClusterSpec, MachineSpec, PoolSpec
from .._model.stored import Damaged, load_json, read_fields, require_known_format
from .._model.values import with_api_port
from .base import Backend, NewMachine

RECORD_FORMAT = 1
RECORD = f"{STATE}/machine.json"

_READ = """
cat /proc/sys/kernel/random/boot_id
if [ -e "$RECORD" ]; then cat "$RECORD"; [ -s "$RECORD" ] || echo empty; exit; fi
for sign in /etc/kubernetes/kubelet.conf /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/manifests/*.yaml \\
    /var/lib/etcd/member /var/lib/rancher/k3s/agent /var/lib/rancher/rke2/agent /var/lib/k0s/kubelet.conf \\
    /var/snap/microk8s/current; do
  if [ -e "$sign" ]; then echo "$sign"; exit; fi
done
for sign in /var/lib/etcd/* /var/lib/etcd/.[!.]*; do
  if [ -e "$sign" ] && [ "${sign##*/}" != lost+found ]; then echo "$sign"; exit; fi
done
"""
# A link cannot replace a file, so of two runs that claim at once only one wins.
_CLAIM = """
install -d -m 700 "$STATE"
[ -z "$MAKES_NODE" ] || [ -e "$RECORD" ] || note_found
printf '%s\\n' "$CONTENT" > "$RECORD.$$"
sync "$RECORD.$$"
ln "$RECORD.$$" "$RECORD" 2>/dev/null || true
rm -f "$RECORD.$$"
"""
_REBOOT = """setsid -f bash -c 'sleep 2; systemctl reboot' </dev/null >/dev/null 2>&1"""


@dataclass(frozen=True)
class SshSettings:
    """All its settings are those of logging in, under `ssh`."""


@dataclass(frozen=True, kw_only=True)
class _Claim:
    format: int
    name: str
    uid: str
    created: float
    labels: Mapping[str, str]
    unknown: Mapping[str, Any]


def claim_text(name: str, uid: str, marks: Marks) -> str:
    claim = {"format": RECORD_FORMAT, "name": name, "uid": uid, "created": time.time(), "labels": marks.labels()}
    return json.dumps(claim)


class SshBackend(Backend[SshSettings]):
    name = "ssh"
    settings_type = SshSettings
    takes_hosts = True
    default_user = ""
    default_remediation = "restart"
    parallel = 200

    @classmethod
    def validate(cls, pool: PoolSpec, cluster: ClusterSpec) -> None:
        refuse_fields(pool, ("cpus", "memory", "disk", "image", "image_checksum", "cloud_init", "user_data"))
        if pool.bootstrap is Bootstrap.CLOUD_INIT:
            raise InvalidInput(f"{pool.path}.bootstrap", "an existing host takes no user data.", hint="Use ssh.")

    def where(self) -> str:
        return "the given hosts"

    def machines(self) -> Sequence[Machine]:
        return ()

    def unread(self, spec: MachineSpec) -> Machine:
        addresses = [Address("Hostname", spec.name)]
        if spec.host and spec.host.node_ip:
            addresses.insert(0, Address("InternalIP", spec.host.node_ip))
        # A cloud's controller gives the Node an ID of its own, and can do nothing with ours.
        provider_id = f"ssh://{spec.name}" * (self.context.cluster.cloud_provider != "external")
        return replace(super().unread(spec), provider_id=provider_id, addresses=tuple(addresses))

    def inspect(self, spec: MachineSpec, machine: Machine) -> Machine | None:
        try:
            with self._shell(spec, machine) as shell:
                return self._read(spec, shell)
        except Unreachable as error:
            return replace(machine, state=State.UNKNOWN, confirmed=False, reason=str(error))

    def create(self, new: NewMachine) -> None:
        spec = new.spec
        variables = {"RECORD": RECORD, "CONTENT": claim_text(spec.name, str(uuid.uuid4()), new.marks)}
        variables |= {"STATE": STATE, "MAKES_NODE": "yes" * spec.pool.makes_nodes}
        with self._shell(spec, self.unread(spec)) as shell:
            if (found := self._read(spec, shell)) is None:
                output_of(shell, Script("claim", NOTE_FOUND + _CLAIM, variables))
                found = self._read(spec, shell)
        if found and found.marks is None:
            raise Refused(f"{spec.name} is not known to be ours: {found.reason}.")

    def delete(self, spec: MachineSpec, machine: Machine) -> None:
        with self._shell(spec, machine) as shell:
            found = self._read(spec, shell)
            if found and found.marks and found.uid == machine.uid:
                script = reset_script(machine.uid, keys_in_use(spec.ssh, self.context.credentials))
                output_of(shell, script, timeout=2 * self.context.cluster.timeouts.seconds("phase"))

    def power(self, spec: MachineSpec, machine: Machine, power: Power) -> None:
        if power is not Power.RESTART:
            hint = "Use its own power switch; state: restarted works."
            raise Refused(f"SSH could never switch {spec.name} on again, so it only restarts it.", hint=hint)
        with self._shell(spec, machine) as shell:
            before = self._read(spec, shell)
            output_of(shell, Script("power", _REBOOT))

        def restarted() -> bool | NotYet:
            try:
                now = self.inspect(spec, machine)
            except Denied as error:  # Logins are refused while it shuts down.
                return NotYet(str(error))
            return bool(now and before and now.confirmed and now.details != before.details) or NotYet()

        timeout = self.context.cluster.timeouts.seconds("boot")
        wait_for(restarted, subject=spec.name, what="the restart", timeout=timeout, progress=self.context.progress)

    def ssh_route(self, spec: MachineSpec, machine: Machine) -> SshRoute:
        return SshRoute(host=spec.host.address if spec.host else spec.name)

    def api_addresses(self, machine: Machine) -> Sequence[str]:
        hosts = (pool.hosts_by_name.get(machine.name) for pool in self.context.cluster.pools)
        return [
            with_api_port(host.address)
            for host in hosts
            if host and not host.ssh.proxy_jump and ":" not in host.address
        ]

    @contextlib.contextmanager
    def _shell(self, spec: MachineSpec, machine: Machine) -> Iterator[Shell]:
        login = Login(
            name=spec.name,
            route=self.ssh_route(spec, machine),
            ssh=spec.ssh,
            credentials=self.context.credentials,
            given=True,
            host_key=machine.host_key,
        )
        if self.context.dialer is None:
            raise Unreachable(f"There is no SSH client to reach {spec.name} with.")
        with contextlib.closing(self.context.dialer.connect(login)) as shell:
            yield shell

    def _read(self, spec: MachineSpec, shell: Shell) -> Machine | None:
        script = Script("read_record", _READ, {"RECORD": RECORD}, writes=False)
        boot_id, _, text = output_of(shell, script).partition("\n")
        if not text:
            return None
        machine = replace(
            self.unread(spec),
            state=State.RUNNING,
            confirmed=True,
            host_key=shell.host_key,
            details={"boot_id": boot_id},
        )
        if text.startswith("/"):
            # With bootstrap: none, what runs on the host is the user's affair.
            etcd = text.startswith("/var/lib/etcd/") and text.strip() != "/var/lib/etcd/member"
            what = "it has data that kubeadm would delete" if etcd else "it is in another cluster"
            return replace(machine, reason=f"{what} ({text.strip()} exists)") if spec.pool.makes_nodes else None
        try:
            claim = read_fields(_Claim, load_json(text))
        except Damaged as error:
            reason = f"its {RECORD} is damaged: {error}. Reset the host, and remove that file"
            return replace(machine, confirmed=False, reason=reason)
        require_known_format(claim.format, RECORD_FORMAT, f"{RECORD} on {spec.name}")
        marks = Marks.read(claim.labels, self.context.cluster.name)
        if marks is None or claim.name != spec.name:
            reason = f"it is {claim.name} of cluster {claim.labels.get(CLUSTER_LABEL)}"
            return replace(machine, uid=claim.uid, reason=reason)
        return replace(machine.with_marks(marks), uid=claim.uid, created=claim.created)
