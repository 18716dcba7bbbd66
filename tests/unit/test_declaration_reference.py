"""The schema and the reference tables are current, and the schema agrees with the parser."""

import json
import re

import jsonschema
import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput
from ansible_collections.machinist.k8s.plugins.plugin_utils._hosts_from import Inventory, resolve_hosts

from tests.conformance.subjects.foreign import COLLECTIONS
from tools import declaration_reference as reference

ROOT = reference.DOCS.parent
VALIDATOR = jsonschema.Draft7Validator(json.loads(reference.SCHEMA.read_text()))
POOL = {"name": "cp", "role": "control_plane"}
CLUSTER = {"name": "shop", "kubernetes_version": "1.34.3", "pools": [POOL]}


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("!unsafe", Loader.construct_scalar)


def published():
    texts = {str(path.relative_to(ROOT)): path.read_text() for path in sorted(ROOT.glob("examples/**/*.yml"))}
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]):
        for index, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)):
            texts[f"{page.relative_to(ROOT)}:{index}"] = block
    return [pytest.param(text, id=name) for name, text in texts.items() if "machinist_cluster:" in text]


def declarations(part):
    """Also those in the variables of a play."""
    if isinstance(part, dict) and "machinist_cluster" in part:
        yield part["machinist_cluster"]
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from declarations(child)


def parse(cluster):
    groups = {pool["hosts_from"]: [f"host{i}"] for i, pool in enumerate(cluster["pools"]) if "hosts_from" in pool}
    return REGISTRY.parse(resolve_hosts({"cluster": cluster}, Inventory(groups, lambda _: {}))["cluster"])


def test_generated_files_are_current():
    stale = [path.name for path, content in reference.contents().items() if path.read_text() != content]
    assert not stale, "Run: python -m tools.declaration_reference"
    jsonschema.Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize(("backend", "section"), reference.backends().items())
def test_a_backends_page_has_each_of_its_settings(backend, section):
    rows = re.findall(r"^\| (`.*?) \|", (reference.DOCS / f"backends/{backend}.md").read_text(), re.MULTILINE)
    assert section.settings.keys() <= set(re.findall(r"`(\w+)`", " ".join(rows)))


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("roles/*/README.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}
            broken += [f"{page.name}: {path}#{anchor}"] * (not target.exists() or anchor not in anchors)
    assert not broken


@pytest.mark.parametrize("text", published())
def test_schema_and_parser_accept_what_we_publish(text, monkeypatch):
    monkeypatch.setenv("MACHINIST_COLLECTION_PATHS", str(COLLECTIONS))
    found = list(declarations(list(yaml.load_all(text, Loader))))
    assert found
    for cluster in found:
        if not cluster.keys() & {"name", "pools"}:
            cluster = {**CLUSTER, **cluster}  # An excerpt.
        VALIDATOR.validate({"machinist_cluster": cluster})
        if not re.search(r"(?<!\$)\{\{", json.dumps(cluster)) or "!unsafe" in text:
            assert parse(cluster).name == cluster["name"]


@pytest.mark.parametrize(
    ("cluster", "pool"),
    [
        ({"nmae": "x"}, {}),
        ({"name": "Shop_1"}, {}),
        ({"kubernetes_version": 1.3}, {}),
        ({"backend": "cloud"}, {}),
        ({"qemu": {"internte": True}}, {}),
        ({}, {"qemu": {"internet": "perhaps"}}),
        ({}, {"count": None}),
        ({}, {"count": 5001}),
        ({}, {"memory": 4096}),
        ({}, {"skip_phases": ["kubeadm"]}),
        ({}, {"backend": "ssh", "hosts": [{"address": "a.example"}]}),
        ({}, {"backend": "ssh", "hosts": [{"name": "a", "metal": {"nothing": 1}}]}),
    ],
)
def test_schema_and_parser_reject_the_same_mistakes(cluster, pool):
    assert VALIDATOR.is_valid({"machinist_cluster": CLUSTER}) and parse(CLUSTER)
    wrong = {**CLUSTER, **cluster, "pools": [{**POOL, **pool}]}
    assert not VALIDATOR.is_valid({"machinist_cluster": wrong})
    with pytest.raises(InvalidInput):
        parse(wrong)


def test_the_schema_allows_jinja_for_a_value():
    pool = {**POOL, "count": "{{ n }}", "labels": {"tier": "{{ tier }}"}}
    VALIDATOR.validate({"machinist_cluster": {**CLUSTER, "qemu": "{{ settings }}", "pools": [pool, "{{ other }}"]}})
