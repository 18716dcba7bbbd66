"""The backend of the in-memory world, written against the public interface alone."""

from dataclasses import dataclass

from ansible_collections.machinist.k8s.plugins.module_utils.backend import (
    Address,
    Backend,
    Drift,
    Machine,
    Marks,
    Power,
    SshRoute,
    State,
)

from tests.histories.api import NODES


@dataclass(frozen=True)
class NoSettings:
    pass


def backend_of(world):
    class MemoryBackend(Backend):
        name = "memory"
        settings_type = NoSettings
        parallel = 1

        def machines(self):
            world.read()
            return [self._machine(vm) for vm in world.vms.values()]

        def _machine(self, vm):
            return Machine(
                name=vm.name,
                marks=Marks.read(vm.labels, self.context.cluster.name),
                state=State.RUNNING if vm.on else State.STOPPED,
                uid=vm.uid,
                terminal=vm.terminal,
                evacuating=vm.evacuating,
                addresses=(Address("InternalIP", vm.address),),
                provider_id=f"memory://{vm.name}",
                cpus=vm.cpus,
                created=vm.created,
            )

        def create(self, new):
            def make():
                pool = new.spec.pool
                vm = world.new_computer(new.spec.name, labels=new.marks.labels(), image=pool.image, cpus=pool.cpus)
                if world.vms.setdefault(vm.name, vm) is not vm:
                    world.harm.append(f"{vm.name} was created twice")

            world.write(f"create {new.spec.name}", make)

        def delete(self, spec, machine):
            vm = world.vms[machine.name]
            node = world.objects.get(f"{NODES}/{vm.name}")
            if (
                node
                and vm.works
                and vm.disk.joined
                and not node["spec"].get("unschedulable")
                and not world.tearing_down
            ):
                world.harm.append(f"{vm.name} was deleted without a drain")
            world.write(f"delete {vm.name}", lambda: world.vms.pop(vm.name), on=vm)

        def power(self, spec, machine, power):
            vm = world.vms[machine.name]
            state = {"on": power is not Power.OFF and not vm.terminal, "hung": False, "boot": vm.boot + 1}
            world.write(f"power {power} {vm.name}", lambda: vars(vm).update(state), on=vm)

        def evacuate(self, spec, machine):
            vm = world.vms[machine.name]
            if not world.objects[f"{NODES}/{vm.name}"]["spec"].get("unschedulable"):
                world.harm.append(f"{vm.name} left its host without a drain")
            world.write(f"evacuate {vm.name}", lambda: vars(vm).update(evacuating=False, boot=vm.boot + 1), on=vm)

        @classmethod
        def drift(cls, spec, machine):
            return [Drift("cpus", True, str(machine.cpus), str(spec.pool.cpus))] * (machine.cpus != spec.pool.cpus)

        def update(self, spec, machine):
            vm = world.vms[machine.name]
            world.write(
                f"resize {vm.name}", lambda: vars(vm).update(cpus=spec.pool.cpus, on=True, boot=vm.boot + 1), on=vm
            )

        def ssh_route(self, spec, machine):
            return SshRoute(host=machine.internal_ip, direct=True) if machine.ready else None

    return MemoryBackend
