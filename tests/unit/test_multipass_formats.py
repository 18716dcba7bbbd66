"""What the multipass backend reads and writes: declarations, user data, records and Multipass's JSON."""

import json
import os
from pathlib import Path

import pytest
import yaml
from ansible_collections.machinist.k8s.plugins.module_utils._backends.multipass.client import Client
from ansible_collections.machinist.k8s.plugins.module_utils._backends.multipass.record import Record
from ansible_collections.machinist.k8s.plugins.module_utils._backends.multipass.user_data import dump_durably, made_safe
from ansible_collections.machinist.k8s.plugins.module_utils._backends.registry import REGISTRY
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, Refused, Unreachable
from ansible_collections.machinist.k8s.plugins.module_utils._model.machine import Marks
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.lab.multipass_guest import Instance, rewrite, written_files

PIECES = [*"019.:-_ex ~#&!|'\"[{=\\\n\t\xa0é", "yes", "null", "0644", "<<", "2020-01-01"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
VALUES = st.recursive(
    TEXT | st.integers() | st.booleans() | st.none() | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture
def samples():
    if not os.environ.get("MACHINIST_SCHEMAS"):
        pytest.skip("set MACHINIST_SCHEMAS to the folder that holds multipass/ with samples of its output")
    return Path(os.environ["MACHINIST_SCHEMAS"]) / "multipass"


def client_that_prints(tmp_path, text):
    (tmp_path / "output").write_text(text)
    (tmp_path / "multipass").write_text('#!/bin/sh\nexec cat "${0%/*}/output"\n')
    (tmp_path / "multipass").chmod(0o755)
    return Client(str(tmp_path / "multipass"))


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.dictionaries(TEXT, VALUES, max_size=3))
def test_any_cloud_config_survives_being_written_again(config):
    assert yaml.safe_load(rewrite(dump_durably(config))) == config


def test_the_stand_in_loses_quotes():
    assert yaml.safe_load(rewrite('mode: "0644"')) == {"mode": 0o644}


def test_a_file_that_multipass_would_damage_travels_as_base64():
    safe = made_safe({"write_files": [{"path": "/a", "content": "a\u2028b"}]}, "cloud_init")
    assert json.dumps(safe, ensure_ascii=False).isascii()
    assert written_files(safe) == {"/a": "a\u2028b"}


def test_a_record_is_read_back_only_for_its_own_vm_and_format():
    marks = Marks("shop", "work", built={"user_data": "0a"})
    record = Record.new("shop-work-0", marks)
    assert Record.among(["/srv", record.mark_target], "shop-work-0").marks("shop") == marks
    assert Record.parse(record.text(), "shop-work-1") is None
    assert Record.parse("name=shop-work-0", "shop-work-0") is None
    with pytest.raises(Refused, match="format 2"):
        Record({**record.values, "format": "2"}).marks("shop")


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ({"image": "--bridged"}, r"pools\[0\].image"),
        ({"image_checksum": "sha256:" + "0" * 64}, "image_checksum"),
        ({"user_data": "#!/bin/sh\ntrue"}, "user_data: must begin with"),
        ({"user_data": "#cloud-config\n- a"}, "must be a YAML mapping"),
        (
            {"user_data": "#cloud-config\na: [s3cret"},
            r"is not valid YAML at line 3: did not find expected .{10}\.$",
        ),
        ({"cloud_init": {"runcmd": ["a\rb"]}}, "cloud_init.runcmd: has a control character"),
        ({"cloud_init": {"write_files": "a"}}, "write_files: must be a list"),
        ({"multipass": {"mounts": [{"source": "a", "target": "//home/ubuntu/"}]}}, "reserved"),
        ({"multipass": {"mounts": [{"source": "a", "target": "/mnt/.machinist/a"}]}}, "reserved"),
        ({"multipass": {"mounts": [{"source": "a", "target": "b"}]}}, "absolute path"),
        ({"multipass": {"mounts": [{"source": "a", "target": "/b"}, {"source": "c", "target": "/b/"}]}}, "twice"),
        ({"multipass": {"networks": ["--help"]}}, "networks"),
    ],
)
def test_what_multipass_cannot_do_is_refused(pool, message):
    with pytest.raises(InvalidInput, match=message):
        REGISTRY.parse({"name": "a", "backend": "multipass", "bootstrap": "none", "pools": [{"name": "b", **pool}]})


def test_a_name_must_begin_with_a_letter():
    with pytest.raises(InvalidInput, match="begin with a letter"):
        REGISTRY.parse({"name": "1a", "backend": "multipass", "bootstrap": "none", "pools": [{"name": "b"}]})


def test_the_example_is_valid():
    example = yaml.safe_load((Path(__file__).parents[2] / "examples/multipass.yml").read_text())
    assert {pool.backend for pool in REGISTRY.parse(example["machinist_cluster"]).pools} == {"multipass"}


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"list": [{"name": "a"}]}'])
def test_output_that_cannot_be_read_is_not_an_empty_list(tmp_path, text):
    with pytest.raises(Unreachable):
        client_that_prints(tmp_path, text).instances()


@pytest.mark.parametrize(("version", "zone"), [("1.16", ""), ("1.17dev", "zone1")])
def test_real_listings_are_read(samples, tmp_path, version, zone):
    client = client_that_prints(tmp_path, (samples / f"{version}-list-running-stopped.json").read_text())
    running, stopped = sorted(client.instances().values(), key=lambda instance: instance.state)
    assert (running.running, running.ipv4, running.zone, stopped.running) == (True, ("10.21.124.56",), zone, False)


def test_the_stand_in_prints_the_shapes_of_multipass(samples):
    running = Instance("a", 1, "Running", ipv4=["127.0.0.2"], mounts={"source": "/a"})
    stopped = Instance("b", 2, "Stopped")
    listed = json.loads((samples / "1.16-list-running-stopped.json").read_text())["list"]
    info = json.loads((samples / "1.16-info-running-stopped.json").read_text())["info"]
    assert shape([running.list_entry(), stopped.list_entry()]) == shape(listed)
    assert shape([running.info_entry(True), stopped.info_entry(True)]) == shape(list(info.values()))
