"""The modules on metal, in what the conformance suite cannot ask of every backend."""

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._host.ssh.keys import ensure_key

from tests.conformance.subjects.metal import Metal
from tests.lab.metal import MetalApi
from tests.lab.metal_hardware import BMC_PASSWORD
from tests.lab.modules import fail, succeed


@pytest.fixture
def api():
    with MetalApi(machines=2) as server:
        yield server


@pytest.fixture
def shop(api, tmp_path):
    ensure_key(tmp_path / "key")
    return {"cluster": Metal(api, tmp_path / "key").declaration("shop", 1), "credentials": api.credentials()}


def test_either_form_of_provider_id_is_answered_until_and_after_the_free(api, shop):
    shop["cluster"]["pools"][0]["cloud_init"] = {"runcmd": ["echo hello"]}
    succeed("machine_create", **shop)
    (hardware,) = api.allocated()
    assert yaml.safe_load(hardware.cloud_config())["write_files"][-1]["content"] == b"#!/bin/sh\necho hello\n"
    assert len(hardware.allocation["ssh_pub_keys"]) == 1

    def answers():
        forms = (f"metal://fra-equ01/{hardware.id}", f"metal://{hardware.id}")
        return [machine for form in forms for machine in succeed("machine_info", provider_id=form, **shop)["machines"]]

    new, old = answers()
    assert new == old
    facts = [new[key] for key in ("name", "exists", "shutdown", "instance_type", "zone", "region")]
    assert facts == ["shop-work-0", True, False, "c1-small", "fra-equ01", "fra"]
    assert BMC_PASSWORD not in str(new)

    succeed("machine_delete", confirm="shop", **shop)
    assert [machine["exists"] for machine in answers()] == [False, False]
    api.add_tenant("next", on=hardware)
    assert [machine["exists"] for machine in answers()] == [False, False]


def test_a_crash_loop_ends_the_wait_with_its_cause(api, shop):
    api.paused = True
    succeed("machine_create", wait=False, **shop)
    api.allocated()[0].event("Crashed", "no disk found")
    assert "no disk found" in fail("machine_create", **shop)
