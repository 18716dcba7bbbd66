"""Documents ONE_MACHINE and BUILD of module_utils/_commands/options.py. List it before the fragment cluster."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  cluster:
    description:
      - For the machines of a cluster, its declaration, as a mapping or as YAML text. The examples of
        M(machinist.k8s.cluster_apply) show whole ones.
    type: raw
    required: false
  name:
    description:
      - In place of O(cluster), one machine that stands alone, on O(backend). No cluster counts it as its own.
    type: str
    version_added: 0.2.0
  backend:
    description: With O(name), one of V(qemu), V(ssh), V(kubevirt), V(multipass) and V(metal), or the
      C(namespace.collection.name) of another collection's.
    type: str
  address:
    description: With O(backend=ssh), where the host is. By default its name.
    type: str
  ssh:
    description:
      - How to log in, with any of C(user), C(port), C(private_key_file), C(proxy_jump), C(config_file),
        C(known_hosts_file) and C(host_key_checking).
      - A new machine admits the key in C(private_key_file), or else your only one. On V(qemu) one is made for it.
    type: dict
  qemu:
    description: Such as C(internet) and C(accelerator); docs/backends/qemu.md has all.
    type: dict
  kubevirt:
    description: Such as C(namespace), C(kubeconfig), C(context), C(storage_class) and C(networks);
      docs/backends/kubevirt.md has all. The kubeconfig may also be in E(MACHINIST_KUBEVIRT_KUBECONFIG).
    type: dict
  multipass:
    description: Such as C(mounts) and C(networks); docs/backends/multipass.md has all.
    type: dict
  metal:
    description: C(url), C(project), C(partition), C(size) and C(networks) are required; docs/backends/metal.md has the
      rest. The key is C(metal_hmac_key) or C(metal_token) of O(credentials).
    type: dict
  settings:
    description: Those of a backend from another collection.
    type: dict
  timeouts:
    description: C(boot) and C(delete), in seconds or as in V(10m).
    type: dict
"""

    BUILD = r"""
options:
  cpus:
    description: With O(name), its virtual processors.
    type: raw
  memory:
    description: With O(name), its memory, as in V(4GiB).
    type: raw
  disk:
    description: With O(name), the size of its disk, as in V(30GiB). On KubeVirt it makes the disk persistent.
    type: raw
  disks:
    description: With O(name), a list of further blank disks, each with a C(name) and a C(size).
    type: raw
  image:
    description: With O(name), what it boots. That is a file or URL on QEMU, a container image, URL or C(pvc://NAME) on
      KubeVirt, an alias on Multipass, and an image's ID on metal-stack.
    type: raw
  image_checksum:
    description: For an image URL on QEMU, as C(sha256:HEX).
    type: raw
  cloud_init:
    description: With O(name), cloud-config that is merged with ours, as a mapping or as text.
    type: raw
  user_data:
    description: With O(name), user data that is used in place of ours.
    type: raw
"""
