import pytest
from ansible.errors import AnsibleFilterError
from ansible_collections.machinist.k8s.plugins.filter.parse_provider_id import FilterModule
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY

parse = FilterModule().filters()["parse_provider_id"]


@pytest.mark.parametrize(
    ("provider_id", "parts"),
    [
        ("qemu://shop/shop-cp-0", {"backend": "qemu", "id": "shop-cp-0", "name": "shop-cp-0", "cluster": "shop"}),
        ("ssh://gpu-a", {"backend": "ssh", "id": "gpu-a", "name": "gpu-a"}),
        ("kubevirt://a", {"backend": "kubevirt", "id": "a", "name": "a"}),
        ("multipass://a\n", {"backend": "multipass", "id": "a", "name": "a"}),
        ("metal://fra-1/00-ab", {"backend": "metal", "id": "00-ab", "partition": "fra-1"}),
        ("metal://00-ab", {"backend": "metal", "id": "00-ab"}),
    ],
)
def test_each_form_is_split(provider_id, parts):
    assert parse(provider_id) == {"name": "", "cluster": "", "partition": "", **parts}


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "not a provider ID"),
        ("shop-cp-0", "not a provider ID"),
        ("kubvirt://a", "Did you mean 'kubevirt'"),
        ("qemu://a", "qemu://CLUSTER/NAME"),
        ("ssh://a/b", "ssh://NAME"),
        ("metal://fra-1/", "form metal://"),
    ],
)
def test_anything_else_is_an_error(value, words):
    with pytest.raises(AnsibleFilterError, match=words):
        parse(value)


def test_both_forms_of_metal_name_one_machine():
    normalize = REGISTRY.find("metal").normalize_provider_id
    assert normalize("metal://fra-1/00-ab") == normalize("metal://00-ab") != normalize("metal://fra-1/00-ac")
    assert normalize("other://00-ab") == "other://00-ab"
