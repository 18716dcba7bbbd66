"""One login to one machine, and the phases that run during it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from .._base.errors import InvalidInput, MachinistError, Stale
from .._base.waiting import NotYet, wait_for
from .._host.kubeadm import BUSY_API_TRIES, met_a_busy_api
from .._host.kubeadm_config import NodeInputs
from .._host.packages import packages_script
from .._host.probe import Probe, log_of, probe
from .._host.script import WARNING, Script
from .._host.shell import Result, ScriptFailed, Shell
from .._host.staging import packages_folder, stage_files
from .._model.node import standard_labels
from .._model.phases import Condition, Phase, Reason
from .._model.values import Version
from .._model.world import FoundMachine
from .._plan.operation import Operation
from .._run.context import RunContext
from .phase_scripts import PhaseScripts


class Visit:
    """`conditions` follow the phases as they run."""

    def __init__(self, context: RunContext, found: FoundMachine, shell: Shell, failure: Reason) -> None:
        self.context, self.session, self.found, self.shell = context, context.session, found, shell
        self.name, self.pool = found.name, found.spec.pool
        self.scripts = PhaseScripts(self.session, found.spec, failure)
        self._failure = failure
        self._timeout = self.session.fleet.timeout("phase", self.pool)
        self.probe = self.look()
        self.conditions = dict(self.probe.conditions)

    def look(self) -> Probe:
        """Waits for a phase that an earlier run left running."""

        def idle() -> Probe | NotYet:
            seen = probe(self.shell)
            return NotYet("it is still running") if seen.busy else seen

        return wait_for(
            idle,
            subject=self.name,
            what="an earlier run's phase",
            timeout=self._timeout,
            progress=self.session.progress,
        )

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        try:
            with timed(self.context, self.name, name):
                yield
        except MachinistError:
            self.conditions[name] = Condition(self._failure)
            raise

    def is_due(self, script: Script) -> bool:
        if script.name in self.pool.skip_phases:
            self.conditions[script.name] = Condition(Reason.SKIP)
            return False
        return not (
            script.job and self.conditions.get(script.name, Condition(Reason.WAITING)).is_done(script.job.digest)
        )

    def run(self, script: Script) -> None:
        """A job goes on when the connection drops, so we connect again and wait for it."""
        if not self.is_due(script):
            return
        with self.phase(script.name):
            self.session.begin(self.name, f"phase {script.name}")
            result = self._await(script)
            # What is left of an init or a join must be looked at before another.
            for _ in range(0 if script.name == Phase.KUBEADM else BUSY_API_TRIES - 1):
                if result.status and met_a_busy_api(result.output + result.errors):
                    self.session.begin(self.name, f"the API answered kubeadm too late; phase {script.name} again")
                    result = self._await(script)
            if result.status:
                raise ScriptFailed(script.name, result)
        for line in result.output.splitlines():
            if line.startswith(WARNING):
                self.context.warn(self.name, line.removeprefix(WARNING))
        self.conditions[script.name] = Condition(digest=script.job.digest if script.job else "")

    def _await(self, script: Script) -> Result:
        news = partial(self._last_line, script.name)
        with self.session.progress.reminding(self.name, f"phase {script.name} is still running", news):
            return wait_for(
                lambda: self.shell.run(script, timeout=self._timeout),
                subject=self.name,
                what=f"phase {script.name}",
                timeout=self._timeout,
                progress=self.session.progress,
            )

    def _last_line(self, phase: str) -> str:
        with contextlib.suppress(MachinistError):
            lines = log_of(self.shell, phase).splitlines() or [""]
            return "".join(filter(str.isprintable, lines[-1]))
        return ""

    def add_extras(self) -> None:
        if self.pool.has_extras or Phase.EXTRAS in self.conditions:
            self.run(self.scripts.extras())

    def install(self, *, kubeadm: Version, kubelet: Version | None) -> None:
        """The phase packages. Without `kubelet`, only kubeadm and the images change."""
        packages, versions = self.pool.packages, (kubeadm, kubelet)
        script = self.scripts.job(
            packages_script(packages, kubeadm=kubeadm, kubelet=kubelet, source=packages.source), versions
        )
        if not self.is_due(script):
            return
        with self.phase(Phase.PACKAGES):
            folders = (
                [self._folder(version) if version else None for version in versions]
                if self._needs_files(versions)
                else [None, None]
            )
            if folders[0]:
                self.session.begin(self.name, f"sending the files of {kubeadm}")
                with self.session.progress.reminding(self.name, "the files are still being sent"):
                    stage_files(
                        self.shell,
                        kubeadm_folder=folders[0],
                        kubelet_folder=folders[1],
                        control_plane=self.pool.is_control_plane,
                        timeout=self._timeout,
                    )
                script = self.scripts.job(
                    packages_script(packages, kubeadm=kubeadm, kubelet=kubelet, source="files"), versions
                )
        self.run(script)
        if folders[0]:
            self.probe = self.look()

    def _needs_files(self, versions: tuple[Version, Version | None]) -> bool:
        untouched = Phase.PACKAGES not in self.conditions
        from_image = untouched and {str(version) for version in versions} == {
            self.probe.image.get("kubernetes_version")
        }
        return self.pool.packages.source == "files" or (self.pool.packages.source == "auto" and not from_image)

    def _folder(self, version: Version) -> Path | None:
        if self.pool.packages.directory:
            return packages_folder(self.pool.packages, version)
        return self.session.fleet.backend(self.pool).packages_folder(self.found.spec, version)

    @property
    def address(self) -> str:
        """The one at which other nodes reach this one."""
        host, own = self.found.spec.host, self.probe.addresses
        node_cidr = self.session.cluster.network.node_cidr
        if self.probe.intent == "adopt" and (node := self.context.planned.nodes.get(self.name)) and node.address in own:
            return node.address
        if host and host.node_ip:
            field, choices = f"{self.pool.path}.hosts", [host.node_ip]
        elif node_cidr:
            field, choices = "network.node_cidr", [address for address in own if IPv4Address(address) in node_cidr]
        else:
            routed = [address for address, link in own.items() if link == self.probe.default_interface]
            field, choices = (
                "network.node_cidr",
                [self.found.machine.internal_ip, host.address if host else "", *routed, *own],
            )
        vip = self.session.cluster.kube_vip
        for address in choices:
            if address in own and not (vip and address == vip.address):
                return address
        raise InvalidInput(field, f"{self.name} has no such IPv4 address; it has {', '.join(own) or 'none'}.")

    def inputs(self, address: str = "") -> NodeInputs:
        return NodeInputs(
            cluster=self.context.cluster,
            spec=self.found.spec,
            address=address or self.address,
            provider_id=self.found.machine.provider_id,
            labels=standard_labels(self.found.machine, self.context.cluster),
            slow=self.session.fleet.backend(self.pool).slowness() > 1,
            encrypts=self.probe.encrypts,
            image=self.probe.image,
        )


@contextlib.contextmanager
def timed(context: RunContext, machine: str, phase: str) -> Iterator[None]:
    """An error keeps its kind, and learns its phase."""
    started = time.monotonic()
    try:
        yield
    except MachinistError as error:
        error.details.setdefault("phase", str(phase))
        raise
    finally:
        context.timings[machine][str(phase)] += time.monotonic() - started


@contextlib.contextmanager
def visit(context: RunContext, operation: Operation, failure: Reason, *, patient: bool = True) -> Iterator[Visit]:
    """To the operation's machine, which must still be that one. Unless `patient`, it must let us in at once."""
    logins, found = context.session.logins, context.found(operation)
    node = context.planned.nodes.get(found.name)
    with contextlib.ExitStack() as stack:
        with timed(context, found.name, "ssh"):
            found, shell = logins.reach(found, node, patient=patient)
            stack.callback(shell.close)
            opened = Visit(context, context.recognise(operation, found), shell, failure)
            if found.spec.host and not (found.machine.uid and found.machine.uid in opened.probe.claim):
                raise Stale(f"{found.name} does not have the claim that the plan was made for.")
        yield opened
