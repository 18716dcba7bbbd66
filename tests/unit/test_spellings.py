"""Each example, and one declaration with most keys, means the same in its other usual spellings."""

import json
import random
from pathlib import Path

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._model import fields, values
from ansible_collections.machinist.k8s.plugins.module_utils._model.declaration import Declaration
from ansible_collections.machinist.k8s.plugins.module_utils._model.digest import digest
from ansible_collections.machinist.k8s.plugins.module_utils._model.spec import ClusterSpec
from ansible_collections.machinist.k8s.plugins.module_utils._model.world import ApiState, World
from ansible_collections.machinist.k8s.plugins.module_utils._observe.inputs import parse_cluster
from ansible_collections.machinist.k8s.plugins.module_utils._plan.converge import converge

EXAMPLES = Path(__file__).parents[2] / "examples"
BACKENDS = ("qemu", "kubevirt", "multipass", "metal")
MOST_KEYS = """
name: shop
kubernetes_version: 1.34.3
qemu: {internet: true, stop_timeout: 90}
api_endpoint: api.shop.example:6443
network: {tunnel: true, kube_proxy: true, policies: ignore}
packages: {source: download, containerd: docker}
hooks: {cloud_init: {before: "echo one\\necho two\\n"}}
registries: {docker.io: {mirrors: ["https://mirror.example"], insecure: false}}
limits: {max_delete: 5}
timeouts: {boot: 600, phase: 5400}
drain: {force: true, timeout: 120}
kubeadm: {kubelet_args: {max-pods: "200", rotate-certificates: "true"}}
pools:
  - {name: cp, role: control_plane, count: 3, memory: 4GiB, skip_phases: [host]}
  - name: work
    rollout: {strategy: in_place}
    disks: [{name: data, size: 100GiB}]
    labels: {gpu: "true", rack: "7"}
    annotations: {a.example/b: "false"}
    taints: [{key: gpu, value: big, effect: NoExecute}]
    cloud_init: {packages: [htop]}
"""


def spellings(kind, value):
    """Of one value that holds no others."""
    parsed = kind.parse(value, "")
    match kind:
        case fields.Choice():
            return [value.upper(), value.title(), value.replace("_", "-"), f" {value} "]
        case fields.Boolean():
            return ["true", "Yes", "on", 1] if parsed else ["False", "no", "OFF", 0]
        case fields.Integer():
            return [str(parsed), float(parsed)]
        case values.Size():
            return [f"{parsed >> 20}{unit}" for unit in ("MiB", "Mi", "M", " mb")]
        case values.Duration():
            return [parsed, f"{parsed}s", f"{parsed // 60}m{parsed % 60}s", f"{parsed * 1000}ms"]
        case values.KubernetesVersion():
            return [f"v{parsed}", f" {parsed}\n"]
        case values.Endpoint():
            return [f"https://{parsed}/", parsed.upper(), parsed.removesuffix(":6443")]
        case values.TaintKind():
            return [str(parsed), parsed.manifest()]
        case values.ScriptText():
            return [value.replace("\n", "\r\n"), f"\ufeff{value}"]
        case values.CloudConfig():
            return [f"#cloud-config\n{yaml.safe_dump(value)}"]
        case values.FlagName():
            return [f"--{value}"]
        case values.LabelValue() | values.FlagValue() | values.AnyText() if parsed.isdigit() or parsed in (
            "true",
            "false",
        ):
            return [json.loads(parsed)]
    return []


def respelt(kind, value, chance):
    if isinstance(kind, fields.ListOf):
        items = [respelt(kind.item, item, chance) for item in value]
        is_lone = len(items) == 1 and isinstance(items[0], str) and not isinstance(kind.item, fields.Section)
        return items[0] if is_lone and chance.random() < 0.5 else items
    if isinstance(kind, fields.MapOf | fields.Section) and isinstance(value, dict):
        pairs = chance.sample(list(value.items()), len(value))
        if isinstance(kind, fields.MapOf):
            return {respelt(kind.key, key, chance): respelt(kind.value, item, chance) for key, item in pairs}
        kinds = {name: fields.Section(REGISTRY.find(name).settings_type) for name in BACKENDS}
        kinds |= {name: facts["kind"] for name, facts in kind.settings.items()}
        return {key: respelt(kinds[key], item, chance) for key, item in pairs}
    return value if isinstance(kind, fields.Section) else chance.choice([value, *spellings(kind, value)])


def as_saved(declaration, chance):
    text = yaml.safe_dump(declaration, sort_keys=False, default_flow_style=chance.random() < 0.5)
    wrapped = yaml.safe_dump({"machinist_cluster": declaration}, sort_keys=False)
    windows = "\ufeff---\r\n\r\n# ours\r\n" + text.replace("\n", "\r\n")
    return chance.choice([declaration, json.dumps(declaration), text, wrapped, windows])


def digests(declaration):
    """Of the declaration, and of the plan for a new cluster."""
    cluster = parse_cluster(declaration, REGISTRY)
    places = {pool.name: (pool.backend, "") for pool in cluster.pools}
    world = World(api=ApiState.ABSENT, places=places, listed=dict.fromkeys(places.values(), 1))
    return digest(cluster), converge(Declaration(cluster), world).digest


@pytest.mark.parametrize("name", [*BACKENDS, "ssh", "most keys"])
def test_other_spellings_give_the_same_digest(name):
    text = MOST_KEYS if name == "most keys" else (EXAMPLES / f"{name}.yml").read_text()
    written, chance = yaml.safe_load(text), random.Random(name)
    written = written.get("machinist_cluster", written)
    for pool in written["pools"]:
        if pool.pop("hosts_from", None):
            pool["hosts"] = [f"{pool['name']}.shop.example"]
    others = [as_saved(respelt(fields.Section(ClusterSpec), written, chance), chance) for _ in range(25)]
    assert len(set(map(str, others))) > 20
    assert set(map(digests, others)) == {digests(written)}
    assert digests({**written, "kubernetes_version": "1.33.1"})[1] != digests(written)[1]
