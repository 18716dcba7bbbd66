"""The backend of the in-memory world, written against the public interface alone."""

from dataclasses import dataclass

from ansible_collections.machinist.k8s.plugins.module_utils.backend import (
    Address,
    Backend,
    Denied,
    Drift,
    Machine,
    Marks,
    Power,
    SshRoute,
    State,
    Unreachable,
)

from tests.histories.api import NODES
from tests.histories.shell import require_drained
from tests.histories.world import ReplyLost


@dataclass(frozen=True)
class NoSettings:
    pass


def backend_of(world):
    class MemoryBackend(Backend):
        name = "memory"
        settings_type = NoSettings
        parallel = 3
        takes_disks = True

        def machines(self):
            return world.read(lambda: [self._machine(vm) for vm in world.vms.values()])

        def find(self, name):
            return world.read(lambda: self._machine(world.vms[name]) if name in world.vms else None)

        def _write(self, verb, name, change):
            try:
                world.write(f"{verb} {name}", change, what=verb.split()[0], machine=name, on=world.vms.get(name))
            except ReplyLost as error:
                raise Unreachable(str(error)) from None

        def _machine(self, vm):
            return Machine(
                name=vm.name,
                marks=Marks.read(vm.labels, self.context.cluster.name),
                state=State.STARTING if vm.booting else State.RUNNING if vm.on else State.STOPPED,
                uid=vm.uid,
                terminal=vm.terminal,
                evacuating=vm.evacuating,
                ephemeral=vm.ephemeral,
                addresses=(Address("InternalIP", vm.address),),
                provider_id=f"memory://{vm.name}",
                instance_type=f"{vm.cpus}cpu",
                zone="north",
                cpus=vm.cpus,
                created=vm.created,
            )

        def create(self, new):
            def make():
                pool = new.spec.pool
                vm = world.new_computer(new.spec.name, labels=new.marks.labels(), image=pool.image, cpus=pool.cpus)
                vm.start()
                world.vms.setdefault(vm.name, vm)

            self._write("create", new.spec.name, make)

        def delete(self, spec, machine):
            """It trusts its caller, so that only the caller's checks keep a namesake safe."""
            if vm := world.vms.get(machine.name):
                require_drained(world, vm)
                self._write("delete", vm.name, lambda: world.vms.pop(vm.name))

        def power(self, spec, machine, power):
            vm = world.vms[machine.name]
            if world.denies_power:
                raise Denied("The backend rejected the credentials.")
            self._write(
                f"power {power}", vm.name, (lambda: setattr(vm, "on", False)) if power is Power.OFF else vm.start
            )

        def evacuate(self, spec, machine):
            vm = world.vms[machine.name]
            if not world.objects[f"{NODES}/{vm.name}"]["spec"].get("unschedulable"):
                world.harm.append(f"{vm.name} left its host without a drain")
            self._write("evacuate", vm.name, lambda: (setattr(vm, "evacuating", False), vm.start()))

        @classmethod
        def drift(cls, spec, machine):
            return [Drift("cpus", True, str(machine.cpus), str(spec.pool.cpus))] * (machine.cpus != spec.pool.cpus)

        def update(self, spec, machine):
            """As one that was written for the first release, it does not say whether the machine restarts."""
            vm = world.vms[machine.name]
            self._write(
                "resize", vm.name, lambda: (setattr(vm, "cpus", spec.pool.cpus), world.resizes_live or vm.start())
            )

        def ssh_route(self, spec, machine):
            return SshRoute(host=machine.internal_ip, direct=True) if machine.ready else None

    return MemoryBackend
