"""A company's network on one loopback port: a proxy, and behind it apt repositories and a registry under a private CA.

The proxy forwards nothing. It answers for every name itself, so these names can be reached through it alone.
The repositories are signed and laid out like pkgs.k8s.io, but their programs are short scripts.
"""

import base64
import contextlib
import datetime
import email.utils
import hashlib
import json
import ssl
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

PROXY_LOGIN = "alice:p@ss w'rd/$%"
REGISTRY_USER, REGISTRY_PASSWORD = "robot", "a\"b\\c'$d&e"
HOSTS = ("packages.test", "mirror.test")
CNI_PLUGINS = ("bridge", "host-local", "loopback", "portmap")


def certificate(name, issuer=None, hosts=()):
    """(certificate, key): a CA, or with `hosts` a server's. `issuer` is such a pair."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer[0].subject if issuer else subject, subject, key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(now - day).not_valid_after(now + day)
    builder = builder.add_extension(x509.BasicConstraints(not hosts, None), True)
    if hosts:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts]), False)
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key


def pem(pair):
    return pair[0].public_bytes(Encoding.PEM).decode()


def program(name, version):
    """A script that answers as that program of Kubernetes does. The kubelet otherwise just keeps running."""
    return {
        "kubeadm": f'#!/bin/bash\n[ "$1" = config ] && echo "${{7:-registry.k8s.io}}/pause:3.10" || echo v{version}\n',
        "kubelet": f'#!/bin/bash\n[ "$1" = --version ] && echo Kubernetes v{version} || exec sleep infinity\n',
        "kubectl": f"#!/bin/bash\necho Client Version: v{version}\necho Kustomize Version: v5.7.1\n",
    }[name]


class CompanyNetwork:
    """`requests` holds the URL of everything that was asked for."""

    def __init__(self, folder):
        self.folder, self.requests, self.content = folder, [], {}
        authority = certificate("Company CA")
        server = certificate(HOSTS[0], authority, HOSTS)
        self.ca = pem(authority)
        key = server[1].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        (folder / "server.pem").write_text(pem(server) + key)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(folder / "server.pem")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Proxy)
        self._server.network = self
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def add_packages(self, *versions):
        """Those of one minor, at https://packages.test/core:/stable:/vMINOR/deb/."""
        packages = [_kubernetes_package(name, v) for v in versions for name in ("kubeadm", "kubelet", "kubectl")]
        packages.append(("kubernetes-cni", "1.7.1", {f"opt/cni/bin/{name}": "#!/bin/sh\n" for name in CNI_PLUGINS}))
        files = apt_files([debian_package(self.folder, *package) for package in packages])
        files["InRelease"], files["Release.key"] = sign(files.pop("Release").decode())
        base = f"https://packages.test/core:/stable:/v{versions[0].rpartition('.')[0]}/deb"
        self.content |= {f"{base}/{path}": (data, "application/octet-stream") for path, data in files.items()}

    def add_image(self, name, archive):
        """An OCI archive as mirror.test/NAME:1, for those who log in."""
        base = f"https://mirror.test/v2/{name}"
        with tarfile.open(archive) as tar:
            blobs = {f"sha256:{Path(m.name).name}": tar.extractfile(m).read() for m in tar if "blobs/" in m.name}
            manifest = json.load(tar.extractfile("index.json"))["manifests"][0]
        self.content |= {f"{base}/blobs/{digest}": (data, "application/octet-stream") for digest, data in blobs.items()}
        for reference in ("1", manifest["digest"]):
            self.content[f"{base}/manifests/{reference}"] = (blobs[manifest["digest"]], manifest["mediaType"])


def debian_package(folder, name, version, tree):
    """Its file, in `folder`. `tree` has texts, or the paths of programs."""
    control = f"Package: {name}\nVersion: {version}-1.1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    control += "Depends: kubernetes-cni\n" * (name == "kubelet")
    control += "Conflicts: containerd\nReplaces: containerd\n" * (name == "containerd.io")
    package = folder / f"{name}_{version}-1.1_all.deb"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for path, content in {**tree, "DEBIAN/control": control}.items():
            (file := Path(scratch, "root", path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())
            file.chmod(0o755 if isinstance(content, Path) or content.startswith("#!") else 0o644)
        command = ["dpkg-deb", "--root-owner-group", "-Znone", "--build", Path(scratch, "root"), package]
        subprocess.run(command, check=True, capture_output=True)
    return package


def apt_files(packages, *, suite=""):
    """An unsigned repository, by path: a flat one, or with `suite` one whose component is `stable`."""
    files, index = {}, ""
    for number, package in enumerate(packages):
        path = f"all/{number}.deb"
        data = files[path] = package.read_bytes()
        control = subprocess.check_output(["dpkg-deb", "--field", package], text=True)
        index += f"{control}Filename: {path}\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n\n"
    base, name = (f"dists/{suite}/", "stable/binary-all/Packages") if suite else ("", "Packages")
    listed = files[base + name] = index.encode()
    release = f"Date: {email.utils.formatdate(1e9, usegmt=True)}\n"
    release += f"Suite: {suite}\nArchitectures: all amd64 arm64\nComponents: stable\n" * bool(suite)
    release += f"SHA256:\n {hashlib.sha256(listed).hexdigest()} {len(listed)} {name}\n"
    return {**files, f"{base}Release": release.encode()}


def _kubernetes_package(name, version):
    tree = {f"usr/bin/{name}": program(name, version)}
    if name == "kubelet":
        tree["usr/lib/systemd/system/kubelet.service"] = (
            "[Service]\nExecStart=/usr/bin/kubelet\n[Install]\nWantedBy=multi-user.target\n"
        )
        # As debhelper's scripts do after an upgrade.
        tree["DEBIAN/postinst"] = "#!/bin/sh\nsystemctl try-restart kubelet.service || true\n"
    if name == "kubeadm":
        tree["usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"] = "[Service]\nEnvironment=PACKAGED=1\n"
    return name, version, tree


def sign(text):
    """The signed text, and the new key's public part."""
    with tempfile.TemporaryDirectory() as home:

        def gpg(*arguments, data=None):
            command = ["gpg", "--homedir", home, "--batch", "--armor", "--passphrase", "", *arguments]
            return subprocess.run(command, input=data, check=True, capture_output=True).stdout

        try:
            gpg("--quick-generate-key", "packages.test", "ed25519", "sign", "never")
            return gpg("--clearsign", data=text.encode()), gpg("--export")
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=False)


def _basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class _Proxy(_Handler):
    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != _basic(PROXY_LOGIN):
            self.reply(407, headers={"Proxy-Authenticate": "Basic"})
        elif self.path.partition(":")[0] not in HOSTS:
            self.reply(403)
        else:
            self.send_response(200)
            self.end_headers()
            self.close_connection = True
            with contextlib.suppress(OSError), self.server.network.tls.wrap_socket(self.connection, True) as tunnel:
                _Origin(tunnel, self.client_address, self.server)


class _Origin(_Handler):
    def do_GET(self):
        host, network = self.headers["Host"], self.server.network
        url = f"https://{host}{self.path.partition('?')[0].replace('%3a', ':')}"
        network.requests.append(url)
        if host == "mirror.test" and self.headers["Authorization"] != _basic(f"{REGISTRY_USER}:{REGISTRY_PASSWORD}"):
            self.reply(401, headers={"WWW-Authenticate": 'Basic realm="mirror"'})
        elif url in network.content:
            body, kind = network.content[url]
            digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
            self.reply(200, body, {"Content-Type": kind, "Docker-Content-Digest": digest})
        else:
            self.reply(404)

    def do_HEAD(self):
        self.do_GET()
