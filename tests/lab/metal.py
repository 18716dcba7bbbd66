"""A stand-in for metal-api v1 that checks the HMAC, and each request and reply against the swagger.

It has the real one's faults: allocating is not idempotent, free checks no owner, `succeeded` stays false, power
commands are only queued, and the BMC's report lags. Time passes by requests: each one moves all hardware a step on.
"""

import base64
import contextlib
import functools
import hmac
import itertools
import json
import os
import re
import socket
import sys
import threading
import traceback
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema
import pytest

from tests.lab.metal_hardware import Clock, Hardware

PREFIX = "/metal"
PROJECT, OTHER_PROJECT = "00000000-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"
PARTITION = "fra-equ01"
SIZES = ("c1-small", "c1-large")
IMAGES = {"ubuntu-24.04": "ubuntu-24.04.20260101", "debian-12": "debian-12.0.20260101"}
PRIVATE_NETWORKS = {"private-1": PROJECT, "private-2": OTHER_PROJECT}
EXTERNAL_NETWORKS = ("internet", "storage")
KEYS = {"Metal-View": "the-view-key", "Metal-Edit": "the-edit-key", "Metal-Admin": "the-admin-key"}
TOKEN = "the.bearer.token"

_ROUTES = {
    ("POST", "/allocate"): "allocate",
    ("POST", "/find"): "find",
    ("POST", "/ipmi/find"): "ipmi_find",
    ("GET", "/{id}"): "get",
    ("DELETE", "/{id}/free"): "free",
    **{("POST", f"/{{id}}/power/{command}"): command for command in ("on", "off", "reset", "cycle")},
}


class Refusal(Exception):
    def __init__(self, status, message, *, bare=False):
        self.status = status
        self.body = message if bare else {"statuscode": status, "message": message}


@functools.cache
def _swagger():
    folder = os.environ.get("MACHINIST_SCHEMAS")
    if not folder:
        pytest.skip("set MACHINIST_SCHEMAS to a folder with metal-api.json")
    swagger = json.loads((Path(folder) / "metal-api.json").read_text())
    for definition in swagger["definitions"].values():
        # The real server passes over a misspelt key, which is just why a client must never send one.
        definition.setdefault("additionalProperties", False)
    return swagger


def _without_nulls(value):
    """Go writes null for what is unset, which swagger 2 cannot express."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def signature(key, date, method, salt):
    return hmac.new(key.encode(), (date + method + salt).encode(), "sha256").hexdigest()


class MetalApi:
    """A context manager. Leaving it fails if a request or a reply broke the swagger.

    calls: (operation, hardware ID) of each request that was let in. paused: hardware makes no progress.
    """

    def __init__(self, guests=None, *, machines=8, tls=None):
        self._swagger = _swagger()
        self.lock = threading.RLock()
        clock = Clock()
        self.hardware = [
            Hardware(PARTITION, size, f"rack-{number % 3}", clock, guests)
            for size in SIZES
            for number in range(machines)
        ]
        self.calls = []
        self.violations = []
        self.paused = False
        self.clock_ahead = 0
        self._faults = {}
        self._down = False
        self._addresses = (f"127.77.{number // 250}.{number % 250 + 1}" for number in itertools.count())
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}{PREFIX}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations

    def settings(self, **more):
        """The `metal` section of a declaration. A pool also needs `image: ubuntu-24.04`."""
        place = {"url": self.url, "project": PROJECT, "partition": PARTITION}
        return {**place, "size": SIZES[0], "networks": ["private-1"], **more}

    def credentials(self):
        return {"metal_hmac_key": KEYS["Metal-Edit"]}

    def allocated(self, hostname=None):
        with self.lock:
            return [one for one in self.hardware if one.allocation and hostname in (None, one.allocation["hostname"])]

    def count(self, operation):
        return sum(name == operation for name, _ in self.calls)

    def settle(self):
        with self.lock:
            for one in self.hardware:
                while one.steps:
                    one.step()

    def add_tenant(self, hostname, *, project=PROJECT, tags=(), on=None):
        """Allocate behind the product's back, on that hardware if it is given."""
        network = next(name for name, owner in PRIVATE_NETWORKS.items() if owner == project)
        request = {
            "hostname": hostname,
            "projectid": project,
            "partitionid": PARTITION,
            "sizeid": SIZES[0],
            "imageid": "debian-12",
            "networks": [{"networkid": network}],
            "ssh_pub_keys": [],
            "tags": list(tags),
        }
        with self.lock:
            hardware = self._allocate({**request, "uuid": on.id if on else ""})
            self.settle()
        return hardware

    def next(self, operation, fault):
        """Let `fault(act)` answer the next such request: `act()` does it and gives the reply; None hangs up."""
        self._faults.setdefault(operation, []).append(fault)

    def lose_next_reply(self, operation="allocate"):
        self.next(operation, lambda act: act() and None)

    def refuse_next(self, operation, status, message):
        self.next(operation, lambda act: (status, Refusal(status, message).body))

    @contextlib.contextmanager
    def outage(self):
        """As behind an ingress whose metal-api is down."""
        self._down = True
        try:
            yield
        finally:
            self._down = False

    def answer(self, method, path, headers, data):
        if self._down:
            return 503, b"<html>Service Unavailable</html>"
        if not path.startswith(f"{PREFIX}/v1/machine/"):
            return 404, b"404: Page Not Found"
        path = path.removeprefix(f"{PREFIX}/v1/machine")
        hardware_id = "" if (method, path) in _ROUTES else path.split("/")[1]
        template = path.replace(hardware_id, "{id}", 1) if hardware_id else path
        operation = _ROUTES.get((method, template))
        if operation is None or (method == "POST" and headers["Content-Type"] != "application/json"):
            self.violations.append(f"unexpected request {method} {path}")
            return 405, b"405: Method Not Allowed"
        described = self._swagger["paths"][f"/v1/machine{template}"][method.lower()]
        body = json.loads(data or "{}")
        for parameter in described["parameters"]:
            if parameter["in"] == "body":
                self._check(body, parameter["schema"], f"request {operation}")

        def act():
            try:
                status, reply = 200, self._act(operation, hardware_id, body)
            except Refusal as refusal:
                status, reply = refusal.status, refusal.body
            schema = described["responses"]["200" if status == 200 else "default"]["schema"]
            self._check(_without_nulls(reply), schema, f"reply {operation}")
            return status, json.dumps(reply).encode()

        with self.lock:
            try:
                self._authorize(method, headers, changes=operation not in ("find", "ipmi_find", "get"))
            except Refusal as refusal:
                return refusal.status, refusal.body
            self.calls.append((operation, hardware_id))
            for one in () if self.paused else self.hardware:
                one.step()
            faults = self._faults.get(operation)
            return faults.pop(0)(act) if faults else act()

    def _check(self, value, schema, what):
        validator = jsonschema.Draft4Validator({**schema, "definitions": self._swagger["definitions"]})
        self.violations += [f"{what}: {error.json_path}: {error.message}" for error in validator.iter_errors(value)]

    def _authorize(self, method, headers, *, changes):
        kind, _, proof = headers.get("Authorization", "").partition(" ")
        if kind == "Bearer":
            if proof != TOKEN:
                raise Refusal(403, "failed to verify token")
            return
        if kind not in KEYS:
            raise Refusal(403, "tenant  not allowed", bare=True)
        date = headers.get("X-Date", "")
        age = (datetime.now(UTC) - datetime.strptime(date, "%Y-%m-%dT%H:%M:%S%z")).total_seconds() + self.clock_ahead
        if age > (90 if kind == "Metal-Admin" else 30):
            raise Refusal(403, f"the timestamp in your header is too old: {date}")
        if proof != signature(KEYS[kind], date, method, headers.get("X-Data-Salt", "")):
            raise Refusal(403, "Wrong HMAC found")
        if changes and kind == "Metal-View":
            raise Refusal(403, "you are not member in one of [k8s_kaas-edit maas-all-all-edit]")

    def _act(self, operation, hardware_id, body):
        if operation == "allocate":
            return self._allocate(body).record()
        if operation in ("find", "ipmi_find"):
            return [one.record(ipmi=operation == "ipmi_find") for one in self.hardware if _matches(one, body)]
        hardware = self._hardware(hardware_id)
        if operation == "free":
            if hardware.state == "LOCKED":
                raise Refusal(422, "machine is locked")
            hardware.free()
        elif operation != "get":
            hardware.power(operation)
        return hardware.record()

    def _hardware(self, hardware_id):
        for one in self.hardware:
            if one.id == hardware_id:
                return one
        raise Refusal(404, f'NotFound no machine with id "{hardware_id}" found')

    def _allocate(self, request):
        if not request.get("networks"):
            raise Refusal(400, "network ids cannot be nil")
        if request["imageid"] not in IMAGES:
            raise Refusal(400, f"NotFound no image for id:{request['imageid']} found")
        if request["sizeid"] not in SIZES:
            raise Refusal(400, f"size:{request['sizeid']} not found")
        if request["partitionid"] != PARTITION:
            raise Refusal(400, f"partition:{request['partitionid']} not found")
        if request["projectid"] not in PRIVATE_NETWORKS.values():
            raise Refusal(404, f"NotFound project {request['projectid']} not found")
        for key in request["ssh_pub_keys"]:
            if not re.fullmatch(r"(ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+( .*)?\n?", key):
                raise Refusal(422, f"invalid public SSH key: {key}")
        base64.b64decode(request.get("user_data", ""), validate=True)
        networks = [self._network(entry["networkid"], request["projectid"]) for entry in request["networks"]]
        if not any(network["private"] for network in networks):
            raise Refusal(422, "unable to gather networks:no private network given")
        if request.get("uuid"):
            hardware = self._hardware(request["uuid"])
            if hardware.allocation:
                raise Refusal(422, "machine is already allocated")
        else:
            hardware = next((one for one in self.hardware if one.is_waiting and one.size == request["sizeid"]), None)
            if hardware is None:
                raise Refusal(422, "no machine available")
        hardware.allocate(request, IMAGES[request["imageid"]], networks)
        return hardware

    def _network(self, name, project):
        private = PRIVATE_NETWORKS.get(name) == project
        if not private and name not in EXTERNAL_NETWORKS:
            raise Refusal(404, f'NotFound no network with id "{name}" found')
        return {
            "networkid": name,
            "networktype": "privateprimaryunshared" if private else "external",
            "networktypev2": "child" if private else "external",
            "projectid": project if private else "",
            "private": private,
            "ips": [next(self._addresses)],
            "prefixes": ["127.77.0.0/16"],
            "destinationprefixes": [],
            "asn": 0,
            "vrf": 0,
            "nat": False,
            "nattypev2": "",
            "underlay": False,
        }


def _matches(hardware, query):
    facts = {f"allocation_{key}": value for key, value in (hardware.allocation or {}).items()}
    facts |= {"id": hardware.id, "partition_id": hardware.partition, "sizeid": hardware.size}
    wanted = {key: value for key, value in query.items() if key != "tags"}
    return all(facts.get(key) == value for key, value in wanted.items()) and {*query.get("tags", ())} <= {
        *hardware.tags
    }


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # A client that has left is no fault of ours.
            self.api.violations.append(traceback.format_exc())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.api.answer(self.command, self.path, self.headers, data)
        if answer is None:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, reply = answer
        body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = _serve  # noqa: N815

    def log_message(self, *_):
        pass
