"""A guest with `internet`, in a network namespace whose whole outside world is one more address of its own."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab.subnet import ip
from tests.vm.cluster import OLD

pytestmark = pytest.mark.slow

GUEST, OUTSIDE = "story-box-0", "192.0.2.7"


@pytest.mark.skipif(not shutil.which("passt"), reason="needs passt")
def test_a_guest_reaches_the_outside_and_not_the_controllers_loopback(cluster, tmp_path):
    ip("tuntap", "add", "dev", "tap0", "mode", "tap")
    ip("address", "add", f"{OUTSIDE}/24", "dev", "tap0")
    ip("link", "set", "tap0", "up")
    ip("route", "add", "default", "via", "192.0.2.1")
    (tmp_path / "answer").write_text("reached")
    server = ThreadingHTTPServer(("", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cluster.declaration = {"name": "story", "bootstrap": "none", "kubernetes_version": OLD, "qemu": {"internet": True}}
    cluster.declaration["pools"] = [{"name": "box", "cpus": 1, "memory": "768MiB"}]

    assert "passt did not start" not in cluster.play("provision")
    cluster.play("bootstrap_check", "-e", "machinist_check_timeout=900")

    def fetch(address):
        return cluster.ssh(GUEST, f"curl -sm 10 http://{address}:{server.server_port}/answer || echo kept out")

    assert [fetch(address) for address in (OUTSIDE, "10.0.2.2")] == ["reached", "kept out"]
    server.shutdown()
