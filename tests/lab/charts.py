"""Small Helm charts, and a server for them that is a repository and an OCI registry."""

import base64
import hashlib
import io
import json
import ssl
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SETTINGS = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {version: "{{ .Chart.Version }}", values: {{ toJson .Values | quote }}}
"""
_OCI = "application/vnd.oci.image.manifest.v1+json"


def package(folder, name="app", version="1.0.0", files=()):
    """Its release has a ConfigMap with its version and values. `files` are by their path in the chart."""
    texts = {"Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: {version}\n", "templates/settings.yaml": SETTINGS}
    path = folder / f"{name}-{version}.tgz"
    with tarfile.open(path, "w:gz") as archive:
        for file, text in {**texts, **dict(files)}.items():
            member = tarfile.TarInfo(f"{name}/{file}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return str(path)


class ChartServer(ThreadingHTTPServer):
    """Serves app-1.0.0.tgz to `login`, with the API server's certificate. Use as a context manager."""

    def __init__(self, apiserver, archive, login):
        super().__init__(("127.0.0.1", 0), _Charts)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(apiserver.folder / "server.crt", apiserver.folder / "server.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.host, self.login = f"127.0.0.1:{self.server_port}", f"Basic {base64.b64encode(login.encode()).decode()}"
        chart = {"apiVersion": "v2", "name": "app", "version": "1.0.0"}
        index = {"apiVersion": "v1", "entries": {"app": [{**chart, "urls": ["app-1.0.0.tgz"]}]}}
        self.files = {"/index.yaml": json.dumps(index).encode(), "/app-1.0.0.tgz": archive, "/v2/": b"{}"}
        manifest = {
            "schemaVersion": 2,
            "config": self._blob("blobs", "application/vnd.cncf.helm.config.v1+json", json.dumps(chart).encode()),
            "layers": [self._blob("blobs", "application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive)],
        }
        self.files["/v2/charts/app/manifests/1.0.0"] = json.dumps(manifest).encode()
        self._blob("manifests", _OCI, json.dumps(manifest).encode())
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def _blob(self, folder, kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.files[f"/v2/charts/app/{folder}/{digest}"] = data
        return {"mediaType": kind, "digest": digest, "size": len(data)}

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Charts(BaseHTTPRequestHandler):
    def do_HEAD(self):
        data, admitted = self.server.files.get(self.path), self.headers["Authorization"] == self.server.login
        self.send_response(401 if not admitted else 404 if data is None else 200)
        data = data if admitted and data else b""
        self.send_header("WWW-Authenticate", 'Basic realm="charts"')
        self.send_header("Content-Type", _OCI if "/manifests/" in self.path else "application/octet-stream")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(data).hexdigest()}")
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass
