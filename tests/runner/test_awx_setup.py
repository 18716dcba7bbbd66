"""playbooks/awx_setup.yml against a stand-in for AWX's API."""

import json
import re

import pytest

from tests.lab.awx import Awx
from tests.lab.awx_job import CREDENTIAL_TYPES, run_job, survey

SETTINGS = {"machinist_awx_scm_url": "https://git.example/machinist.git", "machinist_awx_image": "registry.example/ee"}
JOBS = ("plan", "apply", "provision", "upgrade", "status", "check", "remediate", "teardown", "changes", "settled")
JOBS += ("reboot", "renew_certificates", "rotate_encryption_key", "backup", "restore", "defragment")
JOBS += ("discover", "adopt", "release")


@pytest.fixture
def awx():
    with Awx() as server:
        yield server


def controller(awx, token=None):
    return {"CONTROLLER_HOST": awx.url, "CONTROLLER_OAUTH_TOKEN": token or awx.token, "no_proxy": "127.0.0.1"}


def set_up(awx, token=None, **settings):
    job = run_job("playbooks/awx_setup.yml", {**SETTINGS, **settings}, environment=controller(awx, token))
    assert not job.leaks([token or awx.token])
    return job


def test_everything_is_registered_once_and_only_what_differs_is_written_again(awx):
    key = awx.add("credentials", name="Key & co")
    set_up(awx, machinist_awx_credentials=[key["name"]]).succeeded()

    types = awx.named("credential_types")
    assert all(wanted.items() <= types[wanted["name"]].items() for wanted in CREDENTIAL_TYPES.values())
    templates, nodes = awx.named("job_templates"), awx.named("workflow_job_template_nodes", "identifier")
    surveyed = {name: awx.surveys.get(one["id"], {"spec": []}) for name, one in templates.items()}
    for job in JOBS:
        assert [question["variable"] for question in surveyed[f"machinist {job}"]["spec"]] == list(survey(job))
        assert templates[f"machinist {job}"]["summary_fields"]["credentials"] == [{"id": key["id"]}]
    assert awx.surveys[awx.named("workflow_job_templates")["machinist"]["id"]] == surveyed["machinist plan"]
    (approval,) = awx.objects["workflow_approval_templates"]
    assert {name: (node["unified_job_template"], node["success_nodes"]) for name, node in nodes.items()} == {
        "plan": (templates["machinist plan"]["id"], [nodes["changes"]["id"]]),
        "changes": (templates["machinist changes"]["id"], [nodes["approve"]["id"]]),
        "settled": (templates["machinist settled"]["id"], []),
        "approve": (approval, [nodes["apply"]["id"]]),
        "apply": (templates["machinist apply"]["id"], []),
    }
    assert nodes["changes"]["failure_nodes"] == [nodes["settled"]["id"]]

    awx.writes.clear()
    login = awx.add("credentials", name="Our registry")
    private = {"machinist_awx_image_credential": login["name"], "machinist_awx_image_pull": "always"}
    set_up(
        awx, machinist_awx_credentials=[key["name"]], machinist_awx_image="registry.example/ee:2", **private
    ).succeeded()

    image = awx.named("execution_environments")["machinist"]
    assert (image["image"], image["credential"], image["pull"]) == ("registry.example/ee:2", login["id"], "always")
    assert awx.writes == [("PATCH", f"/api/v2/execution_environments/{image['id']}/")]


def test_a_wrong_token_or_name_is_reported_before_any_change(awx):
    set_up(awx, token="an-expired-token").failed_with("401", "Authentication credentials")
    set_up(awx, machinist_awx_credentials=["Missing"]).failed_with("named Missing")
    assert awx.writes == []


def test_the_extras_are_made_once_and_the_approver_is_shown_the_plan(awx):
    login, slack = awx.add("credentials", name="KubeVirt"), {"channels": ["#ops"], "token": "xoxb-a-secret"}
    settings = {
        "machinist_awx_declaration": "shop.yml",
        "machinist_awx_confirm_by_workflow": True,
        "machinist_awx_schedules": {"remediate": "FREQ=MINUTELY;INTERVAL=15", "workflow": "FREQ=DAILY;INTERVAL=1"},
        "machinist_awx_notifications": [
            {"name": "Ops", "notification_type": "slack", "notification_configuration": slack}
        ],
        "machinist_awx_inventory_file": "shop.machinist.yml",
        "machinist_awx_inventory_credential": login["name"],
    }
    assert not set_up(awx, **settings).succeeded().leaks([slack["token"]])

    templates, workflow = awx.named("job_templates"), awx.named("workflow_job_templates")["machinist"]
    scheduled = {one["unified_job_template"] for one in awx.objects["schedules"].values()}
    assert scheduled == {templates["machinist remediate"]["id"], workflow["id"]}
    ops = [awx.named("notification_templates")["Ops"]["id"]]
    assert (
        templates["machinist remediate"]["notification_templates_error"]
        == workflow["notification_templates_approvals"]
        == ops
    )
    assert "notification_templates_error" not in templates["machinist changes"]
    assert awx.named("inventory_sources")["machinist"]["credential"] == login["id"]
    assert awx.named("projects")["machinist"]["scm_update_on_launch"]
    assert not templates["machinist teardown"]["survey_enabled"]
    asked = [question["variable"] for question in awx.surveys[templates["machinist provision"]["id"]]["spec"]]
    assert asked == ["machinist_deep", "machinist_pool_names", "machinist_machine_names"]
    from_git = {"machinist_declaration_file": "shop.yml"}
    assert json.loads(templates["machinist teardown"]["extra_vars"]) == {**from_git, "machinist_confirm": ""}

    # As the first release left the workflow, and with a variable of the user's.
    nodes = awx.named("workflow_job_template_nodes", "identifier")
    nodes["plan"]["success_nodes"].append(nodes["approve"]["id"])
    templates["machinist plan"]["extra_vars"] = "machinist_declaration_file: shop.yml\nsite: north"
    awx.writes.clear()
    set_up(awx, **settings).succeeded()
    assert (len(awx.writes), nodes["plan"]["success_nodes"]) == (1, [nodes["changes"]["id"]])

    def plan(count):
        cluster = {"name": "shop", "bootstrap": "none", "pools": [{"name": "box", "count": count}]}
        variables = {**survey("plan"), **from_git, "awx_workflow_job_id": 7}
        files = {"shop.yml": {"machinist_cluster": cluster}}
        job = run_job("playbooks/awx/plan.yml", variables, files=files, environment=controller(awx)).succeeded()
        assert not job.leaks([awx.token])
        return [run_job(f"playbooks/awx/{name}.yml", job.artifacts).ok for name in ("changes", "settled")]

    assert (plan(1), plan(0)) == ([True, False], [False, True])
    (approval,) = awx.objects["workflow_approval_templates"].values()
    assert re.search(r"\ncreate +shop-box-0 .*\nDigest: ", approval["description"], re.DOTALL)
