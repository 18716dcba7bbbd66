"""A stand-in for the part of AWX's API that playbooks/awx_setup.yml uses. It runs no job."""

import itertools
import json
import re
import secrets
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import jinja2

REPOSITORY = Path(__file__).parents[2]
QUESTION_TYPES = ("text", "textarea", "password", "multiplechoice", "multiselect", "integer", "float")
FIELD_KEYS = {"id", "label", "type", "help_text", "multiline", "secret", "default", "choices", "format"}
# The fields that no two objects of a kind share. All of them are required.
UNIQUE = {
    "credential_types": ("name", "kind"),
    "execution_environments": ("name",),
    "inventories": ("name", "organization"),
    "projects": ("name", "organization"),
    "job_templates": ("name", "project"),
    "workflow_job_templates": ("name", "organization"),
    "workflow_job_template_nodes": ("identifier", "workflow_job_template"),
    "workflow_approval_templates": (),
    "schedules": ("name", "unified_job_template"),
    "inventory_sources": ("name", "inventory"),
    "notification_templates": ("name", "organization"),
}
REFERENCES = {
    "organization": "organizations",
    "project": "projects",
    "inventory": "inventories",
    "execution_environment": "execution_environments",
    "workflow_job_template": "workflow_job_templates",
    "source_project": "projects",
}


class Rejected(Exception):
    pass


def require(holds, problem):
    if not holds:
        raise Rejected(problem)


def inject(credential_type, inputs, file):
    """The environment that AWX makes of a credential, whose file it writes to `file`."""
    fields = {field["id"]: inputs.get(field["id"], "") for field in credential_type["inputs"]["fields"]}
    injectors = credential_type["injectors"]

    def render(template):
        tower = {"tower": SimpleNamespace(filename=str(file))} if "file" in injectors else {}
        return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(**fields, **tower)

    if "file" in injectors and file:
        file.write_text(render(injectors["file"]["template"]))
    return {name: render(template) for name, template in injectors["env"].items()}


class Awx:
    """Use as a context manager. `objects` are by kind and ID; `writes` lists each request that was no GET."""

    def __init__(self):
        self.token = secrets.token_hex(15)
        self.objects = defaultdict(dict)
        self.surveys = {}
        self.writes = []
        self._ids = itertools.count(1)
        self.add("organizations", name="Default")

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.awx = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def add(self, kind, /, **fields):
        number = next(self._ids)
        self.objects[kind][number] = {"id": number, "summary_fields": {"credentials": []}, **fields}
        return self.objects[kind][number]

    def named(self, kind, key="name"):
        return {found[key]: found for found in self.objects[kind].values()}

    def answer(self, method, path, query, body):
        kind, number, relation = [*path.removeprefix("/api/v2/").split("/"), "", ""][:3]
        if method != "GET":
            self.writes.append((method, path))
        if not number and method == "GET":
            results = [found for found in self.objects[kind].values() if all(_matches(found, *pair) for pair in query)]
            return 200, {"count": len(results), "next": None, "results": results}
        if not number:
            self._validate(kind, body)
            node = {"unified_job_template": None, "success_nodes": [], "failure_nodes": []}
            given = {"projects": {"status": "pending"}, "workflow_job_template_nodes": node}.get(kind, {})
            return 201, self.add(kind, **{**given, **_as_shown(body)})
        if kind == "workflow_jobs":
            nodes = self.objects["workflow_job_template_nodes"].values()
            return 200, {"results": [node for node in nodes if all(_matches(node, *pair) for pair in query)]}
        found = self.objects[kind][int(number)]
        if relation:
            return self._related(found, relation, method, body)
        if method == "PATCH":
            self._validate(kind, {**found, **body})
            found.update(_as_shown(body))
        elif kind == "projects":
            # Its first update ends only for one who waits for it.
            found["status"] = {"pending": "running"}.get(found["status"], "successful")
        return 200, found

    def _related(self, found, relation, method, body):
        if relation == "survey_spec" and method == "GET":
            return 200, self.surveys.get(found["id"], {})
        if relation == "survey_spec":
            require({"name", "description"} <= body.keys() and body["spec"], "A survey needs a name and questions.")
            for question in body["spec"]:
                require(question["type"] in QUESTION_TYPES and question["question_name"], "Bad question.")
                require(isinstance(question["required"], bool) and question["variable"], "Bad question.")
            self.surveys[found["id"]] = body
            return 200, None
        if relation == "create_approval_template":
            approval = self.add("workflow_approval_templates", **body)
            found["unified_job_template"] = approval["id"]
            return 201, approval
        if method == "GET":
            return 200, {"results": [{"id": number} for number in found.get(relation, ())]}
        require(isinstance(body["id"], int), '"id" field must be an integer.')
        if relation == "credentials":
            require({"id": body["id"]} not in found["summary_fields"]["credentials"], "It has one of that type.")
            found["summary_fields"]["credentials"].append({"id": self.objects["credentials"][body["id"]]["id"]})
        elif body.get("disassociate"):
            found[relation].remove(body["id"])
        else:
            found.setdefault(relation, []).append(body["id"])
        return 204, None

    def _validate(self, kind, fields):
        identity = [fields[key] for key in UNIQUE[kind]]
        others = (other for other in self.objects[kind].values() if other["id"] != fields.get("id"))
        require(all([other[key] for key in UNIQUE[kind]] != identity for other in others), "It already exists.")
        for field in REFERENCES.keys() & fields.keys():
            require(fields[field] in self.objects[REFERENCES[field]], f"{field}: no such object.")
        if fields.get("unified_job_template"):
            known = (self.objects[f"{some}_templates"] for some in ("job", "workflow_job", "workflow_approval"))
            require(
                any(fields["unified_job_template"] in each for each in known), "unified_job_template: no such object."
            )
        if kind == "schedules":
            require(
                re.fullmatch(r"DTSTART\S+ RRULE:(?=.*FREQ=)(?=.*INTERVAL=)\S+", fields["rrule"]), "rrule: not valid."
            )
        if kind == "credential_types":
            require(fields["kind"] in ("cloud", "net"), "kind: must be cloud or net.")
            require(all(field.keys() <= FIELD_KEYS for field in fields["inputs"]["fields"]), "inputs: unknown key.")
            inject(fields, {}, None)
        if kind == "job_templates":
            fetched = self.objects["projects"][fields["project"]]["status"] == "successful"
            require(fetched and (REPOSITORY / fields["playbook"]).is_file(), "Playbook not found for project.")


def _as_shown(fields):
    """A notification's secrets are never shown again."""
    if "notification_configuration" not in fields:
        return fields
    given = fields["notification_configuration"].items()
    shown = {key: "$encrypted$" if key in ("token", "password") else value for key, value in given}
    return {**fields, "notification_configuration": shown}


def _matches(found, key, value):
    if key == "page_size":
        return True
    field, _, lookup = key.partition("__")
    return str(found.get(field)) in (value.split(",") if lookup == "in" else [value])


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        awx, url = self.server.awx, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            if self.headers["Authorization"] != f"Bearer {awx.token}":
                status, answer = 401, {"detail": "Authentication credentials were not provided."}
            else:
                status, answer = awx.answer(self.command, url.path, parse_qsl(url.query), body)
        except (Rejected, KeyError, jinja2.TemplateError) as error:
            status, answer = 400, {"detail": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(b"" if answer is None else json.dumps(answer).encode())

    do_GET = do_POST = do_PATCH = serve  # noqa: N815

    def log_message(self, *arguments):
        pass
