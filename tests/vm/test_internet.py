"""A guest with `internet`, in a network namespace whose whole outside world is one more address of its own."""

import functools
import os
import shutil
import socketserver
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab.subnet import ip
from tests.vm.cluster import OLD

pytestmark = pytest.mark.slow

GUEST, OUTSIDE = "story-box-0", "192.0.2.7"


class Resolver(socketserver.BaseRequestHandler):
    """Every name has the outside address, and no other record."""

    def handle(self):
        query, sender = self.request
        question = query[12 : query.index(0, 12) + 5]
        asks_address = question.endswith(b"\0\1\0\1")
        answer = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + bytes(map(int, OUTSIDE.split(".")))
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, asks_address, 0, 0, 0, 0])
        sender.sendto(header + question + answer * asks_address, self.client_address)


@pytest.fixture
def resolver_on_loopback(tmp_path, monkeypatch):
    """As with systemd-resolved. Only passt sees this resolv.conf."""
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.53\n")
    inner = f'mount --bind {tmp_path}/resolv.conf /etc/resolv.conf && exec {shutil.which("passt")} "$@"'
    (tmp_path / "passt").write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{inner}' sh \"$@\"\n")
    (tmp_path / "passt").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with socketserver.UDPServer(("127.0.0.53", 53), Resolver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.skipif(not shutil.which("passt"), reason="needs passt")
def test_a_guest_reaches_the_outside_and_not_the_controllers_loopback(cluster, resolver_on_loopback, tmp_path):
    ip("tuntap", "add", "dev", "tap0", "mode", "tap")
    ip("address", "add", f"{OUTSIDE}/24", "dev", "tap0")
    ip("link", "set", "tap0", "up")
    ip("route", "add", "default", "via", "192.0.2.1")
    (tmp_path / "answer").write_text("reached")
    server = ThreadingHTTPServer(("", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cluster.declaration = {"name": "story", "bootstrap": "none", "kubernetes_version": OLD, "qemu": {"internet": True}}
    cluster.declaration["pools"] = [{"name": "box", "cpus": 1, "memory": "768MiB"}]

    assert "loopback" not in cluster.play("provision")
    cluster.play("bootstrap_check", "-e", "machinist_check_timeout=900")

    def fetch(address):
        return cluster.ssh(GUEST, f"curl -sm 10 http://{address}:{server.server_port}/answer || echo kept out")

    assert [fetch(address) for address in (OUTSIDE, "outside.test", "10.0.2.2")] == [*["reached"] * 2, "kept out"]
    server.shutdown()
