"""Downloads and the cache, against a web server on loopback."""

import base64
import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from ansible_collections.machinist.k8s.plugins.module_utils._base.errors import InvalidInput, MachinistError, TimedOut
from ansible_collections.machinist.k8s.plugins.module_utils._base.progress import Progress
from ansible_collections.machinist.k8s.plugins.module_utils._image import binaries, cache, download, programs
from ansible_collections.machinist.k8s.plugins.module_utils._image.architectures import architecture_named

QUIET = Progress()


def checksum(content, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        content = self.server.files.get(self.path)
        if isinstance(content, str):
            self.send_response(302)
            self.send_header("Location", content)
        else:
            self.send_response(404 if content is None else 200)
        self.end_headers()
        if isinstance(content, bytes):
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    """`files` maps a path to its content, or to a text that it redirects to."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_many_callers_share_one_download(web, algorithm):
    web.files.update({"/latest": "/disk", "/disk": b"disk"})
    with ThreadPoolExecutor() as pool:
        (path,) = set(
            pool.map(lambda _: download.fetch(f"{web.url}/latest", checksum(b"disk", algorithm), QUIET), "abc")
        )
    assert path.read_bytes() == b"disk"
    assert [path for path, _ in web.requests] == ["/latest", "/disk"]


def test_wrong_content_is_refused_and_not_kept(web):
    web.files["/disk"] = b"other"
    with pytest.raises(MachinistError, match=checksum(b"other")):
        download.fetch(f"{web.url}/disk", checksum(b"disk"), QUIET)
    web.files["/disk"] = b"disk"
    assert download.fetch(f"{web.url}/disk", checksum(b"disk"), QUIET).read_bytes() == b"disk"


@pytest.mark.parametrize("text", ["", "md5:" + "0" * 32, "sha256:abc", "sha256:../" + "0" * 61])
def test_a_bad_checksum_is_refused_before_any_request(web, text):
    with pytest.raises(InvalidInput, match="checksum"):
        download.fetch(f"{web.url}/disk", text, QUIET)
    assert not web.requests


def test_credentials_reach_their_server_only(web):
    web.files["/disk?signature=hush"] = f"{web.url}/elsewhere"
    lines = []
    with pytest.raises(MachinistError, match="404") as failure:
        url = web.url.replace("//", "//me:hush@") + "/disk?signature=hush"
        download.fetch(url, checksum(b""), Progress(lines.append))
    sent = [headers["Authorization"] for _, headers in web.requests]
    assert sent == ["Basic " + base64.b64encode(b"me:hush").decode(), None]
    assert "hush" not in f"{failure.value} {lines}"


def test_proxy_variables_are_followed(web, monkeypatch):
    web.files.update({f"{web.url}/disk": b"proxied", "/disk": b"direct"})
    monkeypatch.setenv("http_proxy", web.url)
    assert download.fetch_text(f"{web.url}/disk", QUIET) == "proxied"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert download.fetch_text(f"{web.url}/disk", QUIET) == "direct"


@pytest.mark.parametrize(("limit", "message"), [("DEADLINE_SECONDS", "Waited"), ("MAX_BYTES", "larger than")])
def test_a_download_has_limits(web, monkeypatch, limit, message):
    web.files["/disk"] = b"disk"
    monkeypatch.setattr(download, limit, 0)
    with pytest.raises(MachinistError, match=message):
        download.fetch(f"{web.url}/disk", checksum(b"disk"), QUIET)


def test_a_killed_build_leaves_nothing_finished_and_is_cleaned_up(tmp_path):
    folder = tmp_path / "image"
    script = f"""
import os, pathlib, {cache.__name__} as cache
def fill(draft):
    (draft / "half").touch()
    os.kill(os.getpid(), 9)
cache.build_once(pathlib.Path({str(folder)!r}), fill, cache.Progress())
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert not folder.exists()
    cache.build_once(folder, lambda draft: (draft / "whole").touch(), QUIET)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [folder / "whole"]


def test_a_program_fails_with_its_output_or_at_the_deadline():
    with pytest.raises(MachinistError, match=r"status 3 during the work of it:\nno room"):
        command = ["sh", "-c", "echo no room >&2; exit 3"]
        programs.run_program(command, subject="it", what="the work", timeout=60, progress=QUIET)
    with pytest.raises(TimedOut, match="the work"):
        programs.run_program(["sleep", "600"], subject="it", what="the work", timeout=0, progress=QUIET)


@pytest.fixture
def mirrors(web, tmp_path, monkeypatch):
    """A conda channel that has CoreDNS but no Kubernetes, and a release mirror that has 1.36.1."""
    pytest.importorskip("rattler")
    package = io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:bz2") as archive:
        archive.addfile(tarfile.TarInfo("bin/coredns"), io.BytesIO())
    record = {"name": "coredns", "build": "0", "build_number": 0, "depends": [], "subdir": "linux-64"}
    record["sha256"] = hashlib.sha256(package.getvalue()).hexdigest()
    packages = {f"coredns-{version}-0.tar.bz2": {**record, "version": version} for version in ("1.12.0", "1.8.4")}
    web.files["/conda/linux-64/repodata.json"] = json.dumps({"packages": packages}).encode()
    web.files["/conda/linux-64/coredns-1.12.0-0.tar.bz2"] = package.getvalue()
    for name in (*binaries.NODE_PROGRAMS, *binaries.CONTAINER_PROGRAMS):
        path = f"/release/v1.36.1/bin/linux/amd64/{name}"
        web.files.update({path: name.encode(), f"{path}.sha256": hashlib.sha256(name.encode()).hexdigest().encode()})
    monkeypatch.setenv(binaries.CHANNEL_VARIABLE, f"{web.url}/conda")
    monkeypatch.setenv(binaries.MIRROR_VARIABLE, web.url)
    monkeypatch.setenv(binaries.COREDNS_MIRROR_VARIABLE, web.url)


@pytest.mark.usefixtures("mirrors")
def test_a_version_that_conda_lacks_comes_from_the_release_mirror(tmp_path):
    assert binaries.gather_programs("1.36.1", architecture_named("x86_64"), tmp_path, QUIET) == "1.12.0"
    assert (tmp_path / "kube-proxy").read_text() == "kube-proxy"
    assert (tmp_path / "coredns").is_file()


@pytest.mark.usefixtures("mirrors")
def test_a_version_that_exists_nowhere_is_named(tmp_path):
    with pytest.raises(MachinistError, match=r"no Kubernetes 1\.36\.99.*404"):
        binaries.gather_programs("1.36.99", architecture_named("x86_64"), tmp_path, QUIET)


@pytest.mark.usefixtures("mirrors")
def test_coredns_comes_from_its_own_release_where_conda_lacks_it(web, tmp_path):
    release, version = io.BytesIO(), binaries.COREDNS_RELEASE
    with tarfile.open(fileobj=release, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("coredns"), io.BytesIO())
    path = f"/v{version}/coredns_{version}_linux_amd64.tgz"
    web.files[path] = release.getvalue()
    web.files[f"{path}.sha256"] = f"{hashlib.sha256(release.getvalue()).hexdigest()}  coredns.tgz\n".encode()
    web.files["/conda/linux-64/repodata.json"] = b'{"packages": {}}'
    assert binaries.gather_programs("1.36.1", architecture_named("x86_64"), tmp_path, QUIET) == version
    assert (tmp_path / "coredns").is_file()
